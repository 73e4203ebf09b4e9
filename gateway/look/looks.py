"""What looking gives to the pipeline, and what it is told in return."""

from dataclasses import dataclass

from gateway.look.picture import Pixels
from gateway.settings.image import Region

WHOLE_REGION = 0  # the track of every look that is not a crop


@dataclass(frozen=True, slots=True)
class Look:
    """A picture to classify."""

    track: int  # the thing that it shows
    pixels: Pixels  # RGB
    box: Region | None  # of the thing, in shares of the frame; None if this is the whole region
    time_s: float
    may_ask: bool = True  # False: if the gateway is unsure, another look follows, so the cloud is not asked yet


@dataclass(frozen=True, slots=True)
class Gone:
    """A thing that was looked at has gone, or has become part of the scene."""

    track: int
    seen_s: float


@dataclass(frozen=True, slots=True)
class Feedback:
    """What the gateway or the cloud made of a look."""

    track: int
    sure: bool
    background: bool  # its label is one that raises no event
