"""What a record holds. It is a folder of numbered files, of two kinds.

`N.jsonl.gz` is a log: lines of JSON, beginning with a `LogHeader`, and complete without the logs before it.
`N.samples` is samples' bytes end to end, which `KeptSample` entries point into.
"""

import re
from pathlib import Path
from typing import Any

import msgspec

from gateway.model.manifest import Manifest
from gateway.mqtt.messages import Error, Event, Result
from gateway.settings.image import Region
from gateway.settings.pipeline import Measure

FORMAT = 2  # format 1 is the same, with no `Announced`
LOG, SAMPLES = "jsonl.gz", "samples"


def file_name(number: int, kind: str) -> str:
    return f"{number:08}.{kind}"


def numbered_files(folder: Path, kind: str) -> dict[int, Path]:
    """The oldest first."""
    found = {int(path.name[:8]): path for path in folder.iterdir() if re.fullmatch(rf"[0-9]{{8}}\.{kind}", path.name)}
    return dict(sorted(found.items()))


class _Entry(msgspec.Struct, frozen=True, tag_field="is", omit_defaults=True, gc=False):
    """`at_s` is running time. A clock can jump, so only a `LogHeader` and a `StatusReading` tie it to the date."""


class LogHeader(_Entry, frozen=True, tag="header"):
    format: int
    gateway: str
    run: str  # new at each start
    samples: str | tuple[str, ...]  # the setting
    at_s: float
    epoch_s: float
    first: bool  # whether the run begins here
    marks_stop: bool = False  # whether a run that is told to stop ends with a `StatusReading` that says so


class ModelInForce(_Entry, frozen=True, tag="model"):
    """The model that gave the pipeline's entries from here on."""

    pipeline: str
    model: str
    manifest: Manifest
    region: Region | None
    floor: float
    cloud_model: str | None  # None: it never offloads


class PlanInForce(_Entry, frozen=True, tag="plan"):
    pipeline: str
    name: str
    thresholds: tuple[float, ...]
    measure: Measure


class LocalResult(_Entry, frozen=True, tag="local"):
    """The gateway's own answer to a sample."""

    at_s: float
    pipeline: str
    key: str
    result: Result
    latency_s: float
    size_bytes: int
    sure: bool
    sureness: float  # by the plan's measure, at the exit


class FinalResult(_Entry, frozen=True, tag="closing"):
    """The final result for a sample that was left to the cloud."""

    at_s: float
    pipeline: str
    key: str
    result: Result
    latency_s: float
    sent_bytes: int


class Audited(_Entry, frozen=True, tag="audited"):
    at_s: float
    pipeline: str
    key: str
    label: str
    model: str
    sent_bytes: int


class KeptSample(_Entry, frozen=True, tag="kept"):
    pipeline: str
    key: str
    file: int
    offset: int
    size_bytes: int
    crc: int


class RefusedSample(_Entry, frozen=True, tag="refusal"):
    at_s: float
    pipeline: str
    error: Error


class Announced(_Entry, frozen=True, tag="announced"):
    """An event's start or end."""

    at_s: float
    pipeline: str
    event: Event


class StatusReading(_Entry, frozen=True, tag="reading"):
    at_s: float
    epoch_s: float
    status: dict[str, Any]
    stopping: bool = False


Entry = (
    LogHeader
    | ModelInForce
    | PlanInForce
    | LocalResult
    | FinalResult
    | Audited
    | KeptSample
    | RefusedSample
    | Announced
    | StatusReading
)
