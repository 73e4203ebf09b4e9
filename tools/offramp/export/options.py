"""What a user may say about a model that is imported, and what comes of importing one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the source, or to the default for its kind."""

    input: Literal["image", "sensor"] = "image"
    size: tuple[int, int] | None = None  # width, height
    fit: Literal["crop", "squash", "letterbox"] | None = None
    crop_share: float | None = None
    layout: Literal["channels-first", "channels-last"] | None = None
    bgr: bool = False
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    scores_from: str | None = None
    scores: Literal["logits", "probabilities"] | None = None
    channels: tuple[str, ...] | None = None
    window: int | None = None
    step: int | None = None


@dataclass(frozen=True)
class Network:
    """One whole classifier, checked against its source."""

    graph: bytes
    input: Input
    classes: int
    labels: tuple[str, ...] | None  # if the source names its classes
    summary: str  # how it is fed and read, for the user to check


def normalising(scale: float, mean: tuple[float, ...], std: tuple[float, ...], channels: int) -> tuple[Tensor, Tensor]:
    """The offset and gain, for each channel, that give `(x / scale - mean) / std`."""
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise UsageError(f"--{name} has {len(values)} values; give one, or one for each of {channels} channels")
    if min(std) <= 0:
        raise UsageError("--std must be above zero")
    return np.array(mean) * scale, 1 / (np.array(std) * scale)


def trial_images(blank: Tensor, count: int = 3) -> Tensor:
    """Seeded blotches of colour: unlike noise, they differ as much as photos do after a network's pooling."""
    height, width, channels = blank.shape
    blotches = np.random.default_rng(0).integers(0, 256, (count, 5, 7, channels), np.uint8)
    return np.ascontiguousarray(blotches[:, np.arange(height) * 5 // height][:, :, np.arange(width) * 7 // width])
