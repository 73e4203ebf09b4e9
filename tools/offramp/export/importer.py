"""What a kind of input gives `offramp import`, and what comes of importing a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor
from gateway.model.manifest import Guess

if TYPE_CHECKING:  # these need the onnx package
    from offramp.export.adapter import InputConversion
    from offramp.export.onnx_source import OnnxSource


@dataclass(frozen=True)
class ImportedNetwork:
    """One whole classifier, checked against its source."""

    graph: bytes
    input: Input
    classes: int
    labels: tuple[str, ...] | None  # if the source names its classes
    summary: str  # how it is fed and read, for the user to check
    guessed: tuple[Guess, ...] = ()


@dataclass(frozen=True)
class Feeding:
    """An ONNX model's input spec, and how the spec's tensor reaches the model."""

    input: Input
    feed: InputConversion
    summary: str  # for the user to check
    labels: tuple[str, ...] | None = None  # if the model's metadata, or a file beside it, names its classes
    guessed: tuple[Guess, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Importer:
    """The options of `offramp import`. Each kind's subclass adds its own options, and says how a model is fed.

    An option that is None leaves the choice to the source, or to the default for the kind.
    """

    layout: Literal["channels-first", "channels-last"] | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    scores_from: str | None = None
    scores: Literal["logits", "probabilities"] | None = None

    def feed(self, source: OnnxSource) -> Feeding:
        raise NotImplementedError

    def test_inputs(self, spec: Any, feed: InputConversion) -> Tensor:
        """A few tensors on which the imported model is compared with its source."""
        raise NotImplementedError

    def describe(self, spec: Any) -> str:
        """The input, in a few words."""
        raise NotImplementedError

    def from_timm(self, name: str) -> ImportedNetwork:
        raise UsageError("a timm model takes images; leave --input out")

    def check_rungs(self, first_source: str, first: Any, source: str, spec: Any) -> None:
        """Raises `UsageError` if models with these two inputs cannot be rungs of one ladder."""

    def advice(self, spec: Any) -> str | None:
        """Anything that the user should know about the finished bundle."""
        return None


def normalising(scale: float, mean: tuple[float, ...], std: tuple[float, ...], channels: int) -> tuple[Tensor, Tensor]:
    """The offset and gain, for each channel, that give `(x / scale - mean) / std`."""
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise UsageError(f"--{name} has {len(values)} values; give one, or one for each of {channels} channels")
    if min(std) <= 0:
        raise UsageError("--std must be above zero")
    return np.array(mean) * scale, 1 / (np.array(std) * scale)
