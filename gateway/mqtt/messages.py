"""The JSON that users read: results and errors."""

from datetime import datetime, timezone
from typing import Literal

import msgspec


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: str | None = None
    time: str | None = None
    gateway: str | None = None
    topic: str | None = None
    file: str | None = None
    row: int | None = None
    device: str | None = None
    midstream: bool = False
    label: str
    index: int = msgspec.field(name="class")
    confidence: float
    decided_by: Literal["edge", "cloud"]
    exit: int
    final: bool
    model: str
    plan: str
    reason: str | None = None
    late: bool = False


class Error(msgspec.Struct, frozen=True):
    id: str
    topic: str
    error: str


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
