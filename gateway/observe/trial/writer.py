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
from gateway.inputs.sample import Sample
from gateway.model.decision import Audit, Completion, Decision, Refused
from gateway.model.ladder import confidence
from gateway.observe.trial.entries import (
    FORMAT,
    Announced,
    Audited,
    Entry,
    FinalResult,
    KeptSample,
    LocalResult,
    LogHeader,
    ModelInForce,
    PlanInForce,
    RefusedSample,
    StatusReading,
)
from gateway.observe.trial.store import Store
from gateway.settings.observe import Keeping

UNDECIDED_BYTES = 16_000_000  # of samples that the cloud may yet give a chosen label
LARGEST_SAMPLE_BYTES = 32_000_000
LONGEST_TEXT = 1000


@dataclass(frozen=True, eq=False)
class Setup:
    """What a pipeline runs. Entries share one until it changes."""

    model: ModelInForce
    plan: PlanInForce


Noted = Decision | Completion | Audit | Refused | Announced | StatusReading
Note = tuple[float, Setup | None, Noted, int]  # its running time comes first, and its sample's size last


class RecordWriter:
    def __init__(self, store: Store, gateway: str, keeping: Keeping) -> None:
        self._store, self._keeping = store, keeping
        self._header = LogHeader(FORMAT, gateway, secrets.token_hex(8), keeping, 0, 0, first=True, marks_stop=True)
        self._written: dict[str, Setup] = {}  # in this log
        self._undecided: OrderedDict[str, tuple[Setup, Sample]] = OrderedDict()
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

    def _wanted(self, notes: Sequence[Note]) -> Iterator[tuple[Setup, str, Sample | None]]:
        """With None in place of a sample that the recorder had to let go."""
        keeping = self._keeping
        if keeping == "none":
            return
        labels = () if isinstance(keeping, str) else keeping
        for _, setup, noted, _ in notes:
            if isinstance(noted, Completion):
                held = self._release(noted.key)
                if held and noted.result.label in labels:
                    yield held[0], noted.key, held[1]
            elif setup is None or setup.model.manifest.input.private:
                continue
            elif isinstance(noted, Decision) and self.may_keep(noted):
                data = noted.sample if noted.sample.size_bytes else None
                if not labels or noted.result.label in labels:
                    yield setup, noted.key, data
                elif data:
                    self._hold(noted.key, setup, data)
            elif isinstance(noted, Audit):
                found = noted.decision.result.label not in labels and _label(noted, setup) in labels
                if keeping == "uncertain" or found:
                    yield setup, noted.decision.key, noted.decision.sample

    def _keep(self, setup: Setup, key: str, sample: Sample) -> KeptSample | None:
        model, data = setup.model, sample.data
        try:
            if model.region:
                data = model.manifest.input.in_region(model.region).original(data, LARGEST_SAMPLE_BYTES)
        except BadSample:
            return None
        place = self._store.add_sample(data)
        return place and KeptSample(model.pipeline, key, *place, len(data), zlib.crc32(data))

    def _hold(self, key: str, setup: Setup, sample: Sample) -> None:
        self._release(key)
        self._undecided[key] = setup, Sample(sample.data)
        self._undecided_bytes += sample.size_bytes
        while self._undecided_bytes > UNDECIDED_BYTES:
            self._release(next(iter(self._undecided)))

    def _release(self, key: str) -> tuple[Setup, Sample] | None:
        held = self._undecided.pop(key, None)
        self._undecided_bytes -= held[1].size_bytes if held else 0
        return held


def _sureness(run: Sequence[Note], setup: Setup) -> Iterator[float]:
    """Of each local answer in turn; in one step, since a call for each would cost more than all else here."""
    rows = [noted.probabilities for _, _, noted, _ in run if isinstance(noted, Decision)]
    if len({len(row) for row in rows}) == 1:
        sureness: list[float] = confidence(np.array(rows), setup.plan.measure).astype(float).round(9).tolist()
        return iter(sureness)
    return (float(confidence(row, setup.plan.measure)) for row in rows)  # the model was swapped


def _entry(note: Note, sureness: Iterator[float]) -> Entry:
    at_s, setup, noted, size_bytes = note
    at_s = int(at_s * 1e3) / 1e3  # a third of the cost of `round`
    if isinstance(noted, Decision | Completion):
        name, key, latency_s = noted.pipeline, noted.key, int(noted.latency_s * 1e6) / 1e6
        if isinstance(noted, Completion):
            return FinalResult(at_s, name, key, noted.result, latency_s, noted.sent_bytes)
        return LocalResult(at_s, name, key, noted.result, latency_s, size_bytes, noted.sure, next(sureness, 0.0))
    if isinstance(noted, Audit):
        assert setup
        decision, name = noted.decision, setup.model.cloud_model or "the cloud"
        return Audited(at_s, decision.pipeline, decision.key, _label(noted, setup), name, noted.sent_bytes)
    if isinstance(noted, Refused):
        error = msgspec.structs.replace(noted.error, error=noted.error.error[:LONGEST_TEXT])
        return RefusedSample(at_s, noted.pipeline, error)
    return noted


def _label(audit: Audit, setup: Setup) -> str:
    return setup.model.manifest.labels[int(audit.probabilities.argmax())]
