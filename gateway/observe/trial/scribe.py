"""Turns what the recorder noted into entries, and writes them. All of it runs on one thread, off the event loop."""

import secrets
import time
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import msgspec
import numpy as np

from gateway.errors import BadSample
from gateway.model.decision import Audit, Decision, Refused
from gateway.model.ladder import confidence
from gateway.observe.trial.entries import (
    FORMAT,
    Audited,
    Closing,
    Entry,
    Header,
    Kept,
    Local,
    Model,
    Plan,
    Reading,
    Refusal,
)
from gateway.observe.trial.store import Store
from gateway.settings.observe import Keeping

UNDECIDED_BYTES = 16_000_000  # of samples that the cloud may yet give a chosen label
LARGEST_SAMPLE_BYTES = 32_000_000
LONGEST_TEXT = 1000


@dataclass(frozen=True, eq=False)
class Setup:
    """What a pipeline runs. Entries share one until it changes."""

    model: Model
    plan: Plan


Event = Decision | Audit | Refused | Reading
Note = tuple[float, Setup | None, Event, int]  # its running time comes first, and its sample's size last


class Scribe:
    def __init__(self, store: Store, gateway: str, keeping: Keeping) -> None:
        self._store, self._keeping = store, keeping
        self._header = Header(FORMAT, gateway, secrets.token_hex(8), keeping, 0, 0, first=True)
        self._written: dict[str, Setup] = {}  # in this log
        self._undecided: OrderedDict[str, tuple[Setup, bytes]] = OrderedDict()
        self._undecided_bytes = 0
        self._encoder = msgspec.json.Encoder()

    def may_keep(self, decision: Decision) -> bool:
        """Whether the sample could be wanted, now or once the cloud has answered. Any thread may ask."""
        keeping = self._keeping
        if isinstance(keeping, str):
            return keeping == "all" or (keeping == "uncertain" and not decision.sure)
        return decision.result.label in keeping or not decision.result.final

    def write(self, notes: Sequence[Note], samples_until_s: float) -> int:
        """Returns how many samples it left out, to be done by that time. Raises `OSError`."""
        try:
            self._store.prepare()
            entries: list[Entry] = []
            if self._store.needs_header:
                self._written = {}
                entries.append(msgspec.structs.replace(self._header, at_s=time.monotonic(), epoch_s=time.time()))
            self._add_entries(entries, notes)
            left_out = 0
            for setup, key, data in self._wanted(notes):
                kept = self._keep(setup, key, data) if data and time.monotonic() < samples_until_s else None
                entries += [kept] if kept else []
                left_out += kept is None
            self._store.add_lines(self._encoder.encode_lines(entries))
        except OSError:
            self._store.close()
            raise
        self._header = msgspec.structs.replace(self._header, first=False)
        return left_out

    def _add_entries(self, entries: list[Entry], notes: Sequence[Note]) -> None:
        for setup, alike in groupby(notes, lambda note: note[1]):
            run = list(alike)
            sureness: Iterator[float] = iter(())
            if setup:
                entries += self._changes(setup)
                sureness = _sureness(run, setup)
            entries += [_entry(note, sureness) for note in run]

    def _changes(self, setup: Setup) -> list[Entry]:
        before, self._written[setup.plan.pipeline] = self._written.get(setup.plan.pipeline), setup
        if before is setup:
            return []
        return [setup.plan] if before and before.model == setup.model else [setup.model, setup.plan]

    def _wanted(self, notes: Sequence[Note]) -> Iterator[tuple[Setup, str, bytes | None]]:
        """A sample has no bytes if the recorder had to let them go."""
        keeping = self._keeping
        if keeping == "none":
            return
        labels = () if isinstance(keeping, str) else keeping
        for _, setup, event, _ in notes:
            if isinstance(event, Decision) and event.provisional is not None:
                held = self._release(event.key)
                if held and event.result.label in labels:
                    yield held[0], event.key, held[1]
            elif setup is None or setup.model.manifest.input.private:
                continue
            elif isinstance(event, Decision) and self.may_keep(event):
                data = event.sample.data if event.sample else None
                if not labels or event.result.label in labels:
                    yield setup, event.key, data
                elif data:
                    self._hold(event.key, setup, data)
            elif isinstance(event, Audit) and (sample := event.decision.sample):
                found = event.decision.result.label not in labels and _label(event, setup) in labels
                if keeping == "uncertain" or found:
                    yield setup, event.decision.key, sample.data

    def _keep(self, setup: Setup, key: str, data: bytes) -> Kept | None:
        model = setup.model
        try:
            if model.region:
                data = model.manifest.input.in_region(model.region).original(data, LARGEST_SAMPLE_BYTES)
        except BadSample:
            return None
        place = self._store.add_sample(data)
        return place and Kept(model.pipeline, key, *place, len(data), zlib.crc32(data))

    def _hold(self, key: str, setup: Setup, data: bytes) -> None:
        self._release(key)
        self._undecided[key] = setup, data
        self._undecided_bytes += len(data)
        while self._undecided_bytes > UNDECIDED_BYTES:
            self._release(next(iter(self._undecided)))

    def _release(self, key: str) -> tuple[Setup, bytes] | None:
        held = self._undecided.pop(key, None)
        self._undecided_bytes -= len(held[1]) if held else 0
        return held


def _sureness(run: Sequence[Note], setup: Setup) -> Iterator[float]:
    """Of each local answer in turn; in one step, since a call for each would cost more than all else here."""
    rows = [event.probabilities for _, _, event, _ in run if isinstance(event, Decision) and event.provisional is None]
    if len({len(row) for row in rows if row is not None}) == 1:
        sureness: list[float] = confidence(np.array(rows), setup.plan.measure).astype(float).round(9).tolist()
        return iter(sureness)
    return (float(confidence(row, setup.plan.measure)) for row in rows if row is not None)  # the model was swapped


def _entry(note: Note, sureness: Iterator[float]) -> Entry:
    at_s, setup, event, size_bytes = note
    at_s = int(at_s * 1e3) / 1e3  # a third of the cost of `round`
    if isinstance(event, Decision):
        name, key, latency_s = event.pipeline, event.key, int(event.latency_s * 1e6) / 1e6
        if event.provisional is not None:
            return Closing(at_s, name, key, event.result, latency_s, event.sent_bytes)
        return Local(at_s, name, key, event.result, latency_s, size_bytes, event.sure, next(sureness, 0.0))
    if isinstance(event, Audit):
        assert setup
        decision, name = event.decision, setup.model.cloud_model or "the cloud"
        return Audited(at_s, decision.pipeline, decision.key, _label(event, setup), name, event.sent_bytes)
    if isinstance(event, Refused):
        error = msgspec.structs.replace(event.error, error=event.error.error[:LONGEST_TEXT])
        return Refusal(at_s, event.pipeline, error)
    return event


def _label(audit: Audit, setup: Setup) -> str:
    return setup.model.manifest.labels[int(audit.probabilities.argmax())]
