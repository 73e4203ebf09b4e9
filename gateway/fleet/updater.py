import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.errors import BadBundle, OfframpError, UsageError
from gateway.fleet import record as steps
from gateway.fleet.health import ErrorMonitor
from gateway.fleet.inbox import PushInbox
from gateway.fleet.keys import trusted_keys
from gateway.fleet.layers import Layers
from gateway.fleet.push import Push
from gateway.fleet.record import MOST_CRASHES, FleetRecord, Pushes
from gateway.fleet.report import PushOutcome
from gateway.fleet.swap import Apply, Swap
from gateway.fleet.workers import WorkerCheck
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.logs import log
from gateway.settings.daemon import GatewaySettings
from gateway.settings.exposure import excesses, exposure_of, restricted
from gateway.settings.fleet import needing_a_restart

CHECK_EVERY_S = 0.25
STEADY_AFTER_S = 10
PUSH_WATCHED_S = 600  # samples may be rare, so a push that has passed its probation can still be rolled back
RELOAD_WATCHED_S = 60  # shorter, since the old models stay in memory: their files may be gone
NO_DISK = "the gateway cannot write to its state folder"


class Updater:
    """Applies pushes and reloads: prepare, swap, verify, roll back. Hold `changing` while calling its coroutines."""

    def __init__(
        self,
        layers: Layers,
        inbox: PushInbox,
        apply: Apply,
        health: ErrorMonitor,
        workers: WorkerCheck,
        alarms: Alarms,
        on_change: Callable[[], None],
    ) -> None:
        self._layers, self._inbox, self._apply, self._health = layers, inbox, apply, health
        self._workers, self._alarms, self._on_change = workers, alarms, on_change
        self.changing = asyncio.Lock()
        self._watch: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._watch_with(self._watch_push())

    async def stop(self, cleanly: bool) -> None:
        if self._watch:
            self._watch.cancel()
        if cleanly and steps.stopped(self._layers.record) != self._layers.record:
            await self._save(steps.stopped(self._layers.record))

    def compatible(self, pushes: Pushes, report_failure: bool) -> Pushes:
        """Those that give valid settings: all together, or else one after another, the oldest first."""
        layers = self._layers
        with suppress(UsageError):
            layers.settings(steps.with_layers(layers.record, pushes))
            return pushes
        compatible: dict[str, Push] = {}
        for push in sorted(pushes.values(), key=lambda push: push.version):
            try:
                layers.settings(steps.with_layers(layers.record, {**compatible, push.target: push}))
                compatible[push.target] = push
            except UsageError as error:
                if report_failure:
                    self._note_conflict({push.target: push}, str(error))
        return compatible

    async def apply(self, pushes: Pushes) -> bool:
        """Whether any was settled. Layers may need each other, so they are tried together before one by one."""
        fresh = {target: push for target, push in pushes.items() if target not in self._inbox.conflicting}
        if 0 < len(fresh) < len(pushes) and await self._attempt(fresh, report_failure=False):
            return True  # without waiting for the self-tests of those that have failed before
        if len(pushes) > 1 and await self._attempt(pushes, report_failure=False):
            return True
        for push in sorted(pushes.values(), key=lambda push: push.version):
            if await self._attempt({push.target: push}, report_failure=True):
                return True
        return False

    async def fail(self, pushes: Pushes, problem: str, damaged: str | None = None) -> None:
        others = [push for push in self._inbox.pending.values() if push not in pushes.values()]
        await self._layers.save(steps.failed(self._layers.record, pushes, problem, damaged), others)
        self._settle(pushes)

    async def reload(self) -> None:
        layers, old_local = self._layers, self._layers.local
        try:
            local = await asyncio.to_thread(layers.read_local)
            layers.settings(FleetRecord(), local)  # the next start needs it to be valid by itself
            settings = layers.settings(replace(layers.record, limits_unknown=False), local)
            keys = await asyncio.to_thread(trusted_keys, settings.fleet.public_key)
            swap = await self._apply(settings, reread=True)
        except OfframpError as error:
            self._alarms.set("reload", f"nothing was changed: {error}")
            return
        layers.local = local
        if layers.record.limits_unknown:
            await self._save(replace(layers.record, limits_unknown=False))
        self._inbox.trust(keys)
        waiting = ", ".join(needing_a_restart(layers.at_start, settings))
        self._alarms.set("reload", f"restart the gateway to change {waiting}" if waiting else None)
        log.info("reloaded", config=str(layers.config))
        if swap.risky:
            self._watch_with(self._watch_reload(swap, self._health.begin(swap.risky, swap.new_input), old_local))

    async def _attempt(self, pushes: Pushes, report_failure: bool) -> bool:
        """The record changes only after the swap, so a crash at any point before leaves the old state."""
        layers = self._layers
        if any(layers.record.attempts.get(push.id, 0) >= MOST_CRASHES for push in pushes.values()):
            await self.fail(pushes, f"the gateway crashed {MOST_CRASHES} times while applying it")
            return True
        if any(push.id in layers.record.attempts for push in pushes.values()):
            log.warning("the gateway ended while it was applying a push; trying again", targets=list(pushes))
        try:
            # Only an operator may end this state, so a retained push does not.
            unknown = layers.record.limits_unknown and not self._inbox.is_fresh(pushes)
            settings = layers.settings(replace(steps.with_layers(layers.record, pushes), limits_unknown=unknown))
            in_force = layers.settings(layers.record)
            # Loading a model is what could crash, so only that is worth a wait for the disk beforehand.
            if _models(settings) - _models(in_force) and not await self._save(steps.attempting(layers.record, pushes)):
                raise OfframpError(NO_DISK)
            named = {*self._workers.in_use(), *(pipeline.cloud_model for pipeline in in_force.pipelines.values())}
            swap = await self._apply(settings)
            before = layers.record
            usual_errors = self._health.begin(swap.risky, swap.new_input)
            record = steps.applied(before, pushes, usual_errors, settings != in_force)
            record = replace(record, limits_unknown=unknown)
            if not await self._save(replace(record, probation=None) if self._is_fallback(settings, pushes) else record):
                layers.record = before
                await swap.undo()
                raise OfframpError(NO_DISK)
        except OfframpError as error:
            problem = str(error).replace(f"{layers.store.folder}/", "")
            if layers.record.attempts:
                await self._save(replace(layers.record, attempts={}))
            if report_failure and isinstance(error, BadBundle):
                hashes = {hash for push in pushes.values() for hash in push.bundles}
                if not await asyncio.to_thread(layers.store.drop_damaged, hashes):  # else they are fetched again
                    await self.fail(pushes, problem)
                return True
            if report_failure:
                self._note_conflict(pushes, problem)
            return False
        for model in set(self._workers.in_use()) - named:
            self._workers.expect(model)
        for push in pushes.values():
            log.info("applied a push", target=push.target, version=push.version)
        self._watch_with(self._watch_push())
        self._settle(pushes)
        return True

    def _is_fallback(self, settings: GatewaySettings, pushes: Pushes) -> bool:
        """A return to where a rollback would lead needs no probation, and must not be rolled back itself."""
        probation = self._layers.record.probation
        if probation is None or any(push.stands_for for push in pushes.values()):
            return False
        with suppress(UsageError):
            return settings == self._layers.settings(replace(self._layers.record, layers=probation.fallback))
        return False

    async def _watch_push(self) -> None:
        layers, began_s = self._layers, time.monotonic()
        while layers.record.probation:
            await asyncio.sleep(CHECK_EVERY_S)
            async with self.changing:
                record, probation, age_s = layers.record, layers.record.probation, time.monotonic() - began_s
                assert probation is not None
                if problem := self._health.jump(probation.usual_errors):
                    record = await self._roll_back(problem)
                elif age_s > max(PUSH_WATCHED_S, probation.length_s):
                    record = replace(record, probation=None)
                else:
                    passed = age_s > probation.length_s and not self._health.suspects(probation.usual_errors)
                    steady_in = layers.boot if age_s > STEADY_AFTER_S else None
                    record = steps.with_probation(record, healthy=probation.healthy or passed, steady_in=steady_in)
                if record != layers.record:
                    await self._save(record)
                    self._on_change()

    async def _roll_back(self, problem: str) -> FleetRecord:
        layers = self._layers
        record = steps.rolled_back(layers.record, problem)
        try:
            self._health.begin((await self._apply(layers.settings(record))).risky)
        except OfframpError as error:
            self._alarms.set("rollback", f"{problem}, and the earlier settings no longer load: {error}")
            return replace(layers.record, probation=None)
        return record

    async def _watch_reload(self, swap: Swap, usual_errors: Mapping[str, float], old_local: dict[str, Any]) -> None:
        for _ in range(int(RELOAD_WATCHED_S / CHECK_EVERY_S)):
            await asyncio.sleep(CHECK_EVERY_S)
            async with self.changing:
                if problem := self._health.jump(usual_errors):
                    self._alarms.set("reload", f"{await self._undo_reload(swap, old_local)}: {problem}")
                    self._health.begin(swap.risky)
                    self._on_change()
                    break
        self._watch = spawn(self._watch_push())

    async def _undo_reload(self, swap: Swap, old_local: dict[str, Any]) -> str:
        """Returns what was done. Limits on what leaves the site that came with the reload stay."""
        layers = self._layers
        local = restricted(old_local, exposure_of(layers.local))
        kept = ", ".join(map(".".join, excesses(exposure_of(old_local), exposure_of(local))))
        try:
            await swap.undo(layers.settings(layers.record, local) if kept else None)
        except OfframpError as error:
            return f"cannot roll back ({error})"
        layers.local = local
        return "rolled back until the next reload or restart" + (f", except for {kept}" if kept else "")

    def _watch_with(self, watch: Coroutine[Any, Any, None]) -> None:
        if self._watch:
            self._watch.cancel()
        self._watch = spawn(watch)

    async def _save(self, record: FleetRecord) -> bool:
        return await self._layers.save(record, self._inbox.pending.values())

    def _settle(self, pushes: Pushes) -> None:
        self._alarms.set("rollback", None)
        for push in pushes.values():
            self._inbox.settle(push)
        self._on_change()

    def _note_conflict(self, pushes: Pushes, problem: str) -> None:
        for target, push in pushes.items():
            if self._inbox.pending.get(target) is push:
                self._inbox.conflicting[target] = PushOutcome(push.version, push.id, problem)


def _models(settings: GatewaySettings) -> set[tuple[object, ...]]:
    return {(name, pipeline.bundle, pipeline.region) for name, pipeline in settings.pipelines.items()}
