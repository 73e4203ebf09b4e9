"""What the event machine takes in, keeps and gives out."""

import math
import secrets
from dataclasses import dataclass, field
from typing import Literal

from gateway.mqtt.messages import Result
from gateway.settings.image import Region


@dataclass(frozen=True, slots=True)
class Sighting:
    """One result, as far as events need it."""

    source: str  # a camera, a topic or a device
    track: int  # the thing that it shows; 0 for the source as a whole
    label: str | None  # None: there is no answer
    confidence: float
    decided_by: str
    time_s: float  # when the sample was made, by its own clock
    box: Region | None = None
    late: bool = False
    picture: object = None  # whatever the caller needs to make one
    correction_s: float = 0  # what was taken off `time_s`, for the steps of the wall clock

    @property
    def doubt(self) -> float:
        """From 0 for a certain answer to 1 for an even chance. The gateway's own answers have passed its plan."""
        return min(2 * (1 - self.confidence), 1) if self.decided_by == "cloud" else 0

    @property
    def quality(self) -> float:
        """How good its picture is likely to be: a sure answer, and a large thing."""
        left, top, right, bottom = self.box or (0, 0, 1, 1)
        return self.confidence * math.sqrt((right - left) * (bottom - top))


def sighting_of(result: Result, time_s: float, picture: object = None, correction_s: float = 0) -> Sighting:
    source, label = result.source, None if result.is_unknown else result.label
    answer, steady_s = (label, result.confidence, result.decided_by), time_s - correction_s
    return Sighting(source, result.track or 0, *answer, steady_s, result.box, result.late, picture, correction_s)


@dataclass(slots=True, eq=False)
class Visit:
    """One stay of one label at one source. It is an event once its start has been told."""

    label: str
    best: Sighting
    start_s: float
    last_s: float
    opened_s: float  # in running time, as `left_s` is
    left_s: float  # when its last track left it
    late: bool
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    sightings: int = 0
    doubt: float = 1.0  # the product of its sightings'
    tracks: set[int] = field(default_factory=set)  # those that have its label now
    told: bool = False

    def change(self, phase: Literal["start", "end"]) -> "EventChange":
        end_s = self.last_s if phase == "end" else None
        return EventChange(self.id, phase, self.label, self.start_s, end_s, self.best, self.late)


@dataclass(frozen=True, slots=True)
class EventChange:
    """An event's start or end. `best` is its best sighting so far."""

    id: str
    phase: Literal["start", "end"]
    label: str
    start_s: float
    end_s: float | None
    best: Sighting
    late: bool


@dataclass(slots=True, eq=False)
class TrackHistory:
    """What is known of one thing that looking follows, or of a source as a whole."""

    first_s: float = math.inf  # of the first sample that this process made of it
    time_s: float = -math.inf  # of its newest sighting
    heard_s: float = -math.inf  # when that was taken in, in running time
    gap_s: float = 0  # between its last two sightings
    ended_s: float | None = None  # when it was last in view, once it has gone
    visit: Visit | None = None
    votes: dict[str, float] = field(default_factory=dict)
    blanks: int = 0  # looks in a row that showed only background
