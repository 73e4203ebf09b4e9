"""The device inventory: one retained message for each device that has sent a flow."""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile

import msgspec
import numpy as np

from gateway.model.classifier import Running
from gateway.model.decision import Completion, Decision, Listener
from gateway.model.evidence import Evidence, usual_address
from gateway.mqtt.messages import Device
from gateway.offload.results import Results
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.state import StateFolder

GATHER_S = 0.25  # a device's flows come in bursts, and one message will do for each
REFRESH_S = 30  # for an entry that has changed only in its count, its time and a little of its confidence
CONFIDENCE_STEP = 0.05
AT_ONCE = 64  # results wait behind these, on the same connection
NEW_DEVICE_S = 5  # a new device's first flows are gathered for this long, so that its event can name its type
SAVE_NEW_WITHIN_S = 30  # after a crash, a device that was not saved is new again
SAVE_EVERY_S = 900  # it is rewritten whole, perhaps on an SD card
_MAC = re.compile(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}")


@dataclass(slots=True)
class _Entry:
    evidence: Evidence
    labels: tuple[str, ...]
    model: str = ""
    ip: str | None = None
    last_seen: str | None = None
    published: Device | None = None


class _Saved(msgspec.Struct):
    label_sets: list[tuple[str, ...]]
    # A device, the index of its labels, its model, IP address, last time, flows and evidence.
    entries: list[tuple[str, int, str, str | None, str | None, int, bytes]]


class Inventory(Listener):
    """The devices that have been seen. It outlasts a restart: a device may not introduce itself again for days."""

    def __init__(
        self,
        results: Results,
        on_new: Callable[[str, Device, str | None], None],  # with its pipeline, and the time of its first flow
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._on_new, self._topic = on_new, partial(results.topics.device, results.gateway)
        self._new: dict[str, tuple[float, str, str | None]] = {}  # when each is due, its pipeline and its first time
        self._client, self._state, self._alarms = results.client, state, alarms
        self._labels: dict[str, tuple[str, ...]] = {}
        self._named_by_rules: set[str] = set()  # pipelines
        self._limit = 0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # the longest unseen first
        self._changed: dict[str, bool] = {}  # True: publish it even if it is no news
        self._stale: dict[str, None] = {}  # changed, but too little to publish at once
        self._retained: set[str] = set()  # those that the broker may have a message for
        self._unsaved = False
        self._task: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def latest(self, most: int) -> list[Device]:
        """The last seen first, as they were last published but for their counts."""
        entries = islice(reversed(self._entries.values()), most)
        return [
            msgspec.structs.replace(entry.published, flows=entry.evidence.flows) for entry in entries if entry.published
        ]

    def follow(self, pipelines: Mapping[str, Running]) -> None:
        """Take the decisions of those that list devices, from now on with their present labels and limit."""
        classifiers = {name: each.classifier for name, each in pipelines.items()}
        self._labels = {name: each.runner.manifest.labels for name, each in classifiers.items() if each.inventory}
        self._named_by_rules = {name for name in self._labels if classifiers[name].runner.manifest.rungs[0].has_rules}
        if not self._labels:
            return
        self._limit = max(each.inventory.max_devices for each in classifiers.values() if each.inventory)
        if self._task is None:
            self._restore()
            self._task = spawn(self._keep_published())
        self._trim()

    async def stop(self) -> None:
        if self._task:
            self._tell_new(float("inf"))
            self._refresh()
            await asyncio.gather(self._save(), until(lambda: not (self._changed or self._client.outstanding), 1))

    def on_decision(self, decision: Decision) -> None:
        if entry := self._add(decision):
            entry.model, entry.last_seen = decision.result.model, decision.result.time
            entry.ip = usual_address(entry.ip, decision.sample.address)

    def on_completion(self, completion: Completion) -> None:
        """The cloud's answer for a flow counts beside the gateway's own."""
        self._add(completion)

    def _add(self, answer: Decision | Completion) -> _Entry | None:
        labels, device, probabilities = self._labels.get(answer.pipeline), answer.result.device, answer.probabilities
        if labels is None or device is None or probabilities is None or len(probabilities) != len(labels):
            return None
        entry = self._entries.get(device)
        if entry is None:
            self._new[device] = time.monotonic() + NEW_DEVICE_S, answer.pipeline, answer.result.time
        if entry is None or entry.labels != labels:
            entry = self._entries[device] = _Entry(Evidence(len(labels)), labels)
        # Such a model is sure only once it has heard the device's model name, which a restart forgets. An IP address
        # may pass to a sibling meanwhile, but a MAC address does not.
        entry.evidence.add(probabilities, answer.pipeline in self._named_by_rules and bool(_MAC.fullmatch(device)))
        self._entries.move_to_end(device)
        self._changed.setdefault(device, False)
        self._unsaved = True
        self._trim()
        return entry

    def _trim(self) -> None:
        while len(self._entries) > self._limit:
            self._unsaved = True
            self._forget(self._entries.popitem(last=False)[0])

    def _forget(self, device: str) -> None:
        self._stale.pop(device, None)
        self._new.pop(device, None)
        if device in self._retained:
            self._changed[device] = True
        else:
            self._changed.pop(device, None)

    def _tell_new(self, now_s: float) -> bool:
        due = list(takewhile(lambda device: self._new[device][0] <= now_s, self._new))
        for device in due:
            _, pipeline, first_seen = self._new.pop(device)
            self._on_new(pipeline, _message(device, self._entries[device]), first_seen)
        return bool(due)

    def _refresh(self) -> None:
        self._changed.update(dict.fromkeys(self._stale, True))

    async def _keep_published(self) -> None:
        refreshed_s = saved_s = time.monotonic()
        save_after_s = SAVE_EVERY_S
        while True:
            await asyncio.sleep(GATHER_S)
            if time.monotonic() - refreshed_s > REFRESH_S:
                refreshed_s = time.monotonic()
                self._refresh()
            for _ in range(0, len(self._changed), AT_ONCE):
                await self._publish(list(islice(self._changed, AT_ONCE)))
            if self._tell_new(time.monotonic()):
                save_after_s = SAVE_NEW_WITHIN_S
            if time.monotonic() - saved_s > save_after_s:
                saved_s, save_after_s = time.monotonic(), SAVE_EVERY_S
                await self._save()

    async def _publish(self, devices: list[str]) -> None:
        receipts = []
        for device in devices:
            due = self._changed.pop(device)
            payload = b""  # which clears a retained message
            if entry := self._entries.get(device):
                message = _message(device, entry)
                if not (due or _is_news(message, entry.published)):
                    self._stale[device] = None
                    continue
                self._stale.pop(device, None)
                entry.published, payload = message, msgspec.json.encode(message)
                self._retained.add(device)
            else:
                self._retained.discard(device)
            receipts.append(self._client.publish(self._topic(device), payload, retain=True))
        await asyncio.sleep(0)
        for receipt in receipts:
            refusal = (await receipt).refusal
            self._alarms.set("inventory", refusal and f"a device's message was lost: {refusal}")

    async def _save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            await asyncio.to_thread(self._write, list(self._entries.items()))

    def _write(self, entries: list[tuple[str, _Entry]]) -> None:
        sets: dict[tuple[str, ...], int] = {}
        rows = []
        for device, entry in entries:
            at, evidence = sets.setdefault(entry.labels, len(sets)), entry.evidence
            rows.append((device, at, entry.model, entry.ip, entry.last_seen, evidence.flows, evidence.sums.tobytes()))
        self._state.write("inventory", _Saved(list(sets), rows))

    def _restore(self) -> None:
        """Each entry is published again, since the broker may have lost it meanwhile."""
        saved = self._state.read("inventory", _Saved) or _Saved([], [])
        for device, at, model, ip, last_seen, flows, sums in saved.entries:
            labels = saved.label_sets[at]
            evidence = Evidence(len(labels))
            evidence.flows, evidence.sums[:] = flows, np.frombuffer(sums, np.float32).reshape(evidence.sums.shape)
            self._entries[device], self._changed[device] = _Entry(evidence, labels, model, ip, last_seen), True
            self._retained.add(device)


def _message(device: str, entry: _Entry) -> Device:
    found = entry.evidence.identify(entry.labels)
    return Device(device, *found, entry.ip, entry.evidence.flows, entry.last_seen, entry.model)


def _is_news(message: Device, published: Device | None) -> bool:
    if published is None or abs(message.confidence - published.confidence) >= CONFIDENCE_STEP:
        return True
    return (message.label, message.best_guess, message.ip) != (published.label, published.best_guess, published.ip)
