"""Reads records, and joins each sample's entries into one."""

import gzip
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Literal

import msgspec

from gateway.errors import OfframpError, UsageError
from gateway.mqtt.messages import Event, Result
from gateway.observe.trial import entries
from gateway.observe.trial.entries import (
    FORMAT,
    LOG,
    SAMPLES,
    Entry,
    KeptSample,
    LogHeader,
    ModelInForce,
    PlanInForce,
    numbered_files,
)

# A redelivery has the key of its first delivery. So may a later message with the same bytes, but not before the broker
# has been through its 65,535 packet ids.
REMEMBERED_KEYS = 30_000
LONGEST_LINE_BYTES = 64_000_000
# A longer time between two runs is taken for a clock that was not set in one of them.
LONGEST_OUTAGE_S = 300 * 86400

Ending = Literal["stop", "crash", "unknown"]


@dataclass(eq=False)
class Run:
    """From a gateway's start to its stop, as far as the record has it."""

    header: LogHeader
    folders: list[Path]  # each copy of the record that has some of it
    first_s: float
    last_s: float
    offset_s: float  # from running time to the calendar, by the clock as it was last: a board's may be set late
    readings: list[entries.StatusReading] = field(default_factory=list)

    @property
    def start_s(self) -> float:
        """On the calendar, as `end_s` is."""
        return self.first_s + self.offset_s

    @property
    def end_s(self) -> float:
        return self.last_s + self.offset_s

    @property
    def ending(self) -> Ending:
        """How it ended, if another run follows. Offramp 0.1 did not mark a stop."""
        if self.readings and self.readings[-1].stopping:
            return "stop"
        return "crash" if self.header.marks_stop else "unknown"

    def clock_jumped_since(self, earlier: "Run") -> bool:
        return self.start_s - earlier.end_s > LONGEST_OUTAGE_S


class RecordedAnswer(msgspec.Struct, frozen=True, gc=False):
    label: str
    confidence: float | None
    model: str


class Seen(msgspec.Struct, gc=False):
    """One sample."""

    run: Run
    at_s: float
    model: ModelInForce
    plan: PlanInForce
    id: str
    time: str
    topic: str
    device: str | None
    size_bytes: int
    exit: int
    sure: bool
    sureness: float
    local: RecordedAnswer
    local_s: float | None  # how long the local answer took
    offloaded: bool
    final: bool
    reason: str | None
    cloud: RecordedAnswer | None = None  # which became the result
    cloud_s: float | None = None
    audit: RecordedAnswer | None = None
    sent_bytes: int = 0
    late: bool = False
    kept: KeptSample | None = None
    closed_in: Run | None = None  # where and when an offloaded sample got its final result
    closed_at_s: float = 0.0

    @property
    def closed_s(self) -> float | None:
        """On the calendar."""
        return self.closed_at_s + self.closed_in.offset_s if self.closed_in else None

    @property
    def cloud_wait_s(self) -> float | None:
        """From its arrival to the cloud's answer. The gateway's own figure leaves out any downtime."""
        run = self.closed_in
        if self.cloud_s is None or run is None or run is self.run or run.clock_jumped_since(self.run):
            return self.cloud_s
        return max(self.cloud_s, self.closed_at_s + run.offset_s - self.epoch_s + (self.local_s or 0))

    @property
    def epoch_s(self) -> float:
        return self.at_s + self.run.offset_s

    @property
    def label(self) -> str:
        return (self.cloud or self.local).label

    def data(self) -> bytes | None:
        """None if it was not kept, or has gone to make room, or was torn by a power cut."""
        if (kept := self.kept) is None:
            return None
        for folder in self.run.folders:
            with suppress(FileNotFoundError), (folder / entries.file_name(kept.file, SAMPLES)).open("rb") as file:
                file.seek(kept.offset)
                data = file.read(kept.size_bytes)
                if len(data) == kept.size_bytes and zlib.crc32(data) == kept.crc:
                    return data
        return None


@dataclass
class PipelineRecord:
    """One pipeline of one gateway."""

    gateway: str
    pipeline: str
    samples: list[Seen] = field(default_factory=list)
    refusals: list[tuple[Run, entries.RefusedSample]] = field(default_factory=list)
    events: dict[str, Event] = field(default_factory=dict)  # by id: its end, or its start while it is open
    repeats: int = 0
    orphans: int = 0  # final results whose samples came before the record begins, or in a gap
    _recent: OrderedDict[str, Seen] = field(default_factory=OrderedDict)
    _open: dict[str, Seen] = field(default_factory=dict)

    def find(self, key: str) -> Seen | None:
        if seen := self._open.pop(key, None):
            self._recent[key] = seen
        return self._recent.get(key)

    def add(self, entry: entries.LocalResult, run: Run, model: ModelInForce, plan: PlanInForce) -> None:
        result = entry.result
        if seen := self.find(entry.key):
            self.repeats += 1
            if result.final and not seen.final:
                seen.final, seen.reason = True, result.reason
            return
        seen = self._recent[entry.key] = Seen(
            *(run, entry.at_s, model, plan, result.id or "", result.time or "", intern(result.topic or "")),
            *(result.device and intern(result.device), entry.size_bytes, result.exit, entry.sure, entry.sureness),
            *(_answer(result), entry.latency_s, not result.final, result.final, result.reason),
        )
        self.samples.append(seen)
        while len(self._recent) > REMEMBERED_KEYS:
            key, oldest = self._recent.popitem(last=False)
            if not oldest.final:
                self._open[key] = oldest

    def close(self, entry: entries.FinalResult, run: Run) -> None:
        """The cloud's beats the edge's, a final beats a provisional, and otherwise the first stands."""
        seen, result = self.find(entry.key), entry.result
        if seen is None:
            self.orphans += 1
            return
        seen.sent_bytes += entry.sent_bytes
        by_cloud = result.decided_by == "cloud"
        if not seen.final or (by_cloud and seen.cloud is None):
            seen.final, seen.reason, seen.late = True, result.reason, result.late
            seen.closed_in, seen.closed_at_s = run, entry.at_s
            if by_cloud:
                seen.cloud, seen.cloud_s, seen.offloaded = _answer(result), entry.latency_s, True


@dataclass
class Trial:
    runs: dict[str, Run] = field(default_factory=dict)
    streams: dict[tuple[str, str], PipelineRecord] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    only_sent: bool = False  # it has only the samples that went to the cloud, as offloads or audits

    @property
    def gateways(self) -> list[str]:
        return sorted({run.header.gateway for run in self.runs.values()})

    @property
    def samples(self) -> Iterator[Seen]:
        return (seen for stream in self.streams.values() for seen in stream.samples)

    def runs_of(self, gateway: str) -> list[Run]:
        return [run for run in self.runs.values() if run.header.gateway == gateway]


def read_trial(paths: Sequence[Path]) -> Trial:
    """Each path is a record, or a folder with records somewhere in it."""
    trial = Trial()
    logs: dict[str, dict[float, tuple[Path, LogHeader]]] = {}  # by run, and by when each began
    folders: dict[str, dict[Path, None]] = {}
    for log in (log for path in paths for folder in _records_in(path) for log in numbered_files(folder, LOG).values()):
        header = next(_entries(log, trial.notes), None)
        if isinstance(header, LogHeader):
            folders.setdefault(header.run, {})[log.parent] = None
            earlier = logs.setdefault(header.run, {}).get(header.at_s)
            if earlier is None or earlier[0].stat().st_size < log.stat().st_size:  # copies from different days
                logs[header.run][header.at_s] = log, header
    if not logs:
        raise OfframpError(trial.notes[0] if trial.notes else f"{paths[0]}: nothing has been recorded yet")
    for run, its_logs in logs.items():
        for _, (log, header) in sorted(its_logs.items()):
            _read_log(trial, log, header, list(folders[run]))
    trial.streams = dict(sorted(trial.streams.items()))
    return trial


def _records_in(path: Path) -> list[Path]:
    if not path.is_dir():
        raise UsageError(f"{path}: not a folder; give a trial's record, which is `trial` in the gateway's state folder")
    next(path.iterdir(), None)  # raises where `rglob` would quietly find nothing
    if not (folders := sorted({log.parent for log in path.rglob(f"[0-9]*.{LOG}")})):
        raise UsageError(f"{path}: no trial's record is here; a gateway writes one when its file has a [trial] table")
    return folders


def _entries(log: Path, notes: list[str]) -> Iterator[Entry]:
    """As far as they are whole."""
    decode = msgspec.json.Decoder(Entry).decode
    try:
        with gzip.open(log) as file:
            line = file.readline(LONGEST_LINE_BYTES)
            found = msgspec.json.decode(line or b"{}", type=dict[str, object]).get("format", FORMAT)
            if found not in range(1, FORMAT + 1):
                raise OfframpError(f"{log}: it has format {found}, and this Offramp reads {FORMAT}; upgrade Offramp")
            while line:
                yield decode(line)
                line = file.readline(LONGEST_LINE_BYTES)
    except (EOFError, gzip.BadGzipFile, zlib.error, msgspec.DecodeError, UnicodeError, RecursionError):
        notes.append(f"{log} is cut off or damaged, as after a power cut; it was read up to that point.")


def _read_log(trial: Trial, log: Path, header: LogHeader, folders: list[Path]) -> None:
    run = trial.runs.setdefault(header.run, Run(header, folders, header.at_s, header.at_s, 0))
    run.offset_s = header.epoch_s - header.at_s
    models: dict[str, ModelInForce] = {}
    plans: dict[str, PlanInForce] = {}
    for entry in _entries(log, trial.notes):
        if isinstance(entry, LogHeader):
            continue
        if not isinstance(entry, ModelInForce | PlanInForce | KeptSample):
            run.first_s, run.last_s = min(run.first_s, entry.at_s), max(run.last_s, entry.at_s)
        if isinstance(entry, entries.StatusReading):
            run.readings.append(entry)
            run.offset_s = entry.epoch_s - entry.at_s
            continue
        name = header.gateway, entry.pipeline
        stream = trial.streams.get(name) or trial.streams.setdefault(name, PipelineRecord(*name))
        if isinstance(entry, entries.LocalResult):
            if entry.pipeline in models and entry.pipeline in plans:
                stream.add(entry, run, models[entry.pipeline], plans[entry.pipeline])
        elif isinstance(entry, entries.FinalResult):
            stream.close(entry, run)
        elif isinstance(entry, ModelInForce):
            models[entry.pipeline] = entry
        elif isinstance(entry, PlanInForce):
            plans[entry.pipeline] = entry
        elif isinstance(entry, entries.RefusedSample):
            stream.refusals.append((run, entry))
        elif isinstance(entry, entries.Announced):
            if entry.event.phase == "end" or entry.event.id not in stream.events:
                stream.events[entry.event.id] = entry.event
        elif seen := stream.find(entry.key):
            if isinstance(entry, KeptSample):
                seen.kept = entry
            else:
                seen.audit = RecordedAnswer(intern(entry.label), None, intern(entry.model))
                seen.sent_bytes += entry.sent_bytes


def _answer(result: Result) -> RecordedAnswer:
    return RecordedAnswer(intern(result.label), result.confidence, intern(result.model))
