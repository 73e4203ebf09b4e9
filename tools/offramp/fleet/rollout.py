"""A push's path from the operator: bundles, canaries, everyone, confirmations."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import click
from msgspec.structs import replace

from gateway.errors import OfframpError
from gateway.fleet.push import Push, canary, signed_payload, single, unverified_push
from offramp.fleet.change import Change, differences
from offramp.fleet.chunks import found_damaged, found_missing, remove_unused, upload
from offramp.fleet.key import FleetKey
from offramp.fleet.progress import FAILED, PushProgress, progress_of
from offramp.fleet.roster import Peer, Roster
from offramp.watch import printable

CHECK_EVERY_S = 0.02
PROGRESS_EVERY_S = 1
UPLOAD_AGAIN_AFTER_S = 30  # by when a gateway's report of a missing chunk can no longer be an old one
LARGEST_VERSION_STEP = 1_000_000  # beyond a signed version: an unsigned claim must not use up the numbers


def say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def describe(roster: Roster, change: Change) -> None:
    """What the change would do to the layer that the broker holds."""
    current = unverified_push(roster.retained)
    lines = list(differences(current.tables if current else {}, change.tables))
    say(f"{roster.target}, now {f'at version {current.version}' if current else 'with no layer'}:")
    for line in lines or ["no setting changes"]:
        say(f"  {line}")
    for hash, file in change.files.items():
        place = "on the broker already" if hash in roster.index.whole else "to upload"
        say(f"  bundle {hash:.12} is {file.name}, {change.sizes[hash] / 1e6:.1f} MB, {place}")


class Rollout:
    """Sends one push to one target, and waits for its gateways to confirm."""

    def __init__(self, roster: Roster, key: FleetKey, probation_s: float, timeout_s: float) -> None:
        self._roster, self._key, self._probation_s, self._timeout_s = roster, key, probation_s, timeout_s
        self._channel, self._topics, self._target = roster.channel, roster.topics, roster.target
        self._payload = roster.retained
        self._uploaded_s: dict[str, float] = {}

    def change_back(self) -> Change:
        """The layer before the present one. Only what this key signed is signed again."""
        root, target = self._roster.root, self._target
        if not self._payload:
            raise OfframpError(f"{target} has no push on the broker, so there is nothing to roll back")
        current = self._key.signed(self._payload, root, target)
        if current is None:
            raise OfframpError(f"{target}: another key signed the present push; use that key, or push the older file")
        if not current.previous:
            return Change()
        previous = self._key.signed(self._channel.latest.get(self._topics.previous(target), b""), root, target)
        if previous is None or previous.version != current.previous:
            problem = f"the broker has no version {current.previous} signed by this key"
            raise OfframpError(f"{target}: {problem}; push the older file")
        return Change(previous.tables, previous.bundles)

    async def run(self, change: Change, canaries: Sequence[str] = ()) -> None:
        """Raises `OfframpError` unless every gateway that the target reaches has confirmed."""
        roster, target = self._roster, self._target
        push = Push(
            self._next_version(),
            secrets.token_hex(6),
            root=roster.root,
            target=target,
            tables=change.tables,
            bundles=change.sizes,
            probation_s=self._probation_s,
        )
        signed_payload(push, self._key.sign)  # one that is too large is refused before anything is sent
        roster.use(target, change.sizes)
        await roster.save_index()
        await self._upload(
            change, (set(change.files) - roster.index.whole) | found_missing(roster) | found_damaged(roster)
        )
        if canaries:
            await self._try_on(canaries, push, change)
        push = await self._publish(push)
        await self._channel.retain_all((self._topics.push(canary(id)), b"") for id in canaries)
        await remove_unused(roster)

        def everyone() -> dict[str, Push]:
            named = [target.removeprefix(single(""))] if target.startswith(single("")) else roster.members
            return dict.fromkeys(named, push)

        progress = await self._follow(everyone, change)
        if not progress:
            raise OfframpError(f"no gateway is known in {target}; version {push.version} waits on the broker")
        if behind := _report(progress, f"version {push.version}"):
            refused = any(progress[id].stage in FAILED for id in behind)
            advice = "correct it, or run `offramp fleet rollback`" if refused else "it waits on the broker"
            raise OfframpError(printable(f"not confirmed by {', '.join(behind)}; {advice}"))

    def _next_version(self) -> int:
        """One above all that the key, the broker or a gateway remembers. No clock is used."""
        current = self._key.signed(self._payload, self._roster.root, self._target)
        trusted = max(self._key.last_version(), current.version if current else 0)
        version = 1 + max(
            each for each in (trusted, *self._claimed_versions()) if each - trusted < LARGEST_VERSION_STEP
        )
        self._key.note_version(version)
        self._roster.index.version = version
        return version

    def _claimed_versions(self) -> Iterator[int]:
        yield self._roster.index.version
        if current := unverified_push(self._payload):
            yield current.version
        for peer in self._roster.gateways.values():
            report = peer.known.fleet
            for stamps in (report.layers, report.pending, report.refused):
                yield from (stamp.version for stamp in stamps.values())

    async def _upload(self, change: Change, hashes: set[str]) -> None:
        for hash in hashes.intersection(change.files):
            if hash not in self._uploaded_s or time.monotonic() - self._uploaded_s[hash] > UPLOAD_AGAIN_AFTER_S:
                await upload(self._roster, hash, change.files[hash])
                self._uploaded_s[hash] = time.monotonic()

    def _check_not_overtaken(self) -> None:
        """This push's version would be the lower, so it would replace the other on the broker and be refused."""
        if self._roster.retained != self._payload:
            raise OfframpError(f"{self._target}: someone else has pushed to it meanwhile; this push was stopped")

    async def _publish(self, push: Push) -> Push:
        """The layer that it replaces is kept for a rollback, unless every gateway that tried that one refused it."""
        self._check_not_overtaken()
        roster, members = self._roster, self._roster.members.values()
        topic, previous_topic = self._topics.push(self._target), self._topics.previous(self._target)
        current = unverified_push(self._payload)
        stages = {progress_of(peer, current).stage for peer in members} if current else set()
        if current is None:  # if gateways have a layer all the same, a rollback must not take it for an empty one
            layers = [peer.known.fleet.layers.get(self._target) for peer in members]
            previous = max((layer.version for layer in layers if layer), default=0)
        elif "refused" in stages and "confirmed" not in stages:
            previous = current.previous
        else:
            previous = current.version
            roster.use(previous_topic, current.bundles)
            await self._channel.publish(previous_topic, self._payload)
        push = replace(push, previous=previous)
        roster.use(topic, push.bundles)
        roster.use(self._target, {})
        await self._channel.publish(topic, signed_payload(push, self._key.sign))
        return push

    async def _try_on(self, canaries: Sequence[str], push: Push, change: Change) -> None:
        """The target's own layer is not touched, so a gateway that returns meanwhile gets nothing untried."""
        roster, tried = self._roster, {id: replace(push, target=canary(id), stands_for=push.target) for id in canaries}
        say(f"canaries: {', '.join(canaries)}")
        samples_before = sum(roster.gateways[id].known.samples for id in canaries)
        behind = list(canaries)
        try:
            await self._send(tried)
            progress = await self._follow(lambda: tried, change, stop_at_a_refusal=True)
            self._check_not_overtaken()
            behind = _report(progress, "the canary")
        finally:  # after Ctrl-C too
            if behind:
                await self._withdraw(tried)
        if behind:
            refused = [id for id in behind if progress[id].stage in FAILED] or behind
            raise OfframpError(printable(f"stopped at the canary {', '.join(refused)}; no other gateway was sent it"))
        if sum(roster.gateways[id].known.samples for id in canaries) == samples_before:
            say("no canary took a sample during its trial, so only loading was tried", err=True)

    async def _withdraw(self, tried: Mapping[str, Push]) -> None:
        """A canary that refused keeps showing why, and any other returns to the target's layer."""
        roster, version = self._roster, self._next_version()
        refused = [id for id, push in tried.items() if progress_of(roster.gateways[id], push).stage == "refused"]
        withdrawals = {
            id: Push(version, secrets.token_hex(6), root=push.root, target=push.target)
            for id, push in tried.items()
            if id not in refused
        }
        await self._send(withdrawals)
        await self._channel.retain_all((self._topics.push(canary(id)), b"") for id in refused)
        await remove_unused(roster)
        behind = _report(await self._follow(lambda: withdrawals, Change()), "the canary's withdrawal")
        # One that stayed on the broker would be refused for good once its key is no longer trusted.
        await self._channel.retain_all((self._topics.push(canary(id)), b"") for id in withdrawals if id not in behind)

    async def _send(self, pushes: Mapping[str, Push]) -> None:
        sign = self._key.sign
        await self._channel.retain_all(
            (self._topics.push(each.target), signed_payload(each, sign)) for each in pushes.values()
        )

    async def _follow(
        self, pushes: Callable[[], Mapping[str, Push]], change: Change, stop_at_a_refusal: bool = False
    ) -> dict[str, PushProgress]:
        """Until each has confirmed or refused, or nothing moves. One that was offline all along is not waited for."""
        progress: dict[str, PushProgress] = {}
        awaited: set[str] = set()
        moved_s = shown_s = time.monotonic()
        while True:
            for id, push in pushes().items():
                old, new = progress.get(id), progress_of(self._roster.gateways.get(id) or Peer(), push)
                if new != old and not (old and old.stage == "confirmed" and new.stage == "offline"):
                    progress[id], moved_s = new, time.monotonic()
                if new.stage != "offline":
                    awaited.add(id)
            stages = Counter(progress[id].stage for id in awaited)
            patience_s = self._timeout_s + (self._probation_s if stages["on trial"] else 0)
            if set(stages) <= {"confirmed", *FAILED} or (stop_at_a_refusal and FAILED & set(stages)):
                return progress
            if time.monotonic() - moved_s > patience_s:
                return progress
            if moved_s >= shown_s and time.monotonic() - shown_s > PROGRESS_EVERY_S:
                shown_s = time.monotonic()
                say(_summary(progress), err=True)
            await self._upload(change, found_missing(self._roster))
            await asyncio.sleep(CHECK_EVERY_S)


def _summary(progress: Mapping[str, PushProgress]) -> str:
    if len(progress) <= 3:
        return "; ".join(f"{id} {each}" for id, each in progress.items())
    return ", ".join(f"{count} {stage}" for stage, count in Counter(each.stage for each in progress.values()).items())


def _report(progress: Mapping[str, PushProgress], subject: str) -> list[str]:
    """Returns those that have not confirmed."""
    behind = [id for id, each in progress.items() if each.stage != "confirmed"]
    for id, each in progress.items():
        say(f"  {id} {each}")
    if progress:
        say(f"{len(progress) - len(behind)} of {len(progress)} confirmed {subject}")
    return behind
