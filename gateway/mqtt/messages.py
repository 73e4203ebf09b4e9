"""The JSON that users read: results, events and errors."""

from collections.abc import Sequence
from typing import Literal, TypedDict

import msgspec
import numpy as np
from numpy.typing import NDArray

UNKNOWN = "unknown"

CLEAR_CONFIDENCE = 0.8


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: str | None = None
    time: str | None = None
    gateway: str | None = None
    topic: str | None = None
    file: str | None = None
    row: int | None = None
    device: str | None = None
    midstream: bool = False
    box: tuple[float, float, float, float] | None = None
    track: int | None = None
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
    unfamiliar: bool = False  # the sample is unlike all that the gateway's model knows

    @property
    def is_clear_cloud_answer(self) -> bool:
        """If the cloud's answer about a crop is not, the thing is worth another look."""
        return self.decided_by == "cloud" and self.confidence >= CLEAR_CONFIDENCE

    @property
    def source(self) -> str:
        """The device, camera, topic or file that its sample came from."""
        return self.device or self.topic or self.file or ""

    @property
    def is_unknown(self) -> bool:
        return self.index < 0


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """The start or the end of a visit or a state. Both have the same `id`."""

    id: str
    phase: Literal["start", "end"]
    gateway: str
    source: str
    label: str
    confidence: float
    decided_by: str
    start: str
    end: str | None
    box: tuple[float, float, float, float] | None
    late: bool | msgspec.UnsetType = msgspec.UNSET
    new_device: bool | msgspec.UnsetType = msgspec.UNSET


class Device(msgspec.Struct, frozen=True):
    """One entry of the inventory."""

    device: str
    label: str  # its type, or "unknown"
    best_guess: str
    confidence: float  # in the best guess
    ip: str | None
    flows: int
    last_seen: str | None = None
    model: str | None = None
    file: str | msgspec.UnsetType = msgspec.UNSET


class Error(msgspec.Struct, frozen=True):
    id: str
    topic: str
    error: str


class LabelFields(TypedDict):
    label: str
    index: int
    confidence: float


NO_ANSWER = LabelFields(label=UNKNOWN, index=-1, confidence=0.0)


def label_fields(probabilities: NDArray[np.float32], labels: Sequence[str]) -> LabelFields:
    """The fields of a result that one row of probabilities decides."""
    index = int(probabilities.argmax())
    return {"label": labels[index], "index": index, "confidence": round(float(probabilities[index]), 4)}
