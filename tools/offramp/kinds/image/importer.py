"""What `offramp import` does for images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.image.view import Fit
from gateway.inputs.sample import Tensor
from offramp.export.importer import Importer, Network

if TYPE_CHECKING:  # these need the onnx package, and a timm model should ask for the `train` extra instead
    from offramp.export.adapter import Feed
    from offramp.export.onnx_source import Source


@dataclass(frozen=True, kw_only=True)
class ImageImporter(Importer):
    size: tuple[int, int] | None = None  # width, height
    fit: Fit | None = None
    crop_share: float | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.crop_share and self.fit not in (None, "crop"):
            raise UsageError("--crop-share is for --fit crop")

    def feed(self, source: Source) -> tuple[ImageInput, Feed, str]:
        from offramp.kinds.image.onnx_feed import image_feed

        return image_feed(source, self)

    def from_timm(self, name: str) -> Network:
        from offramp.kinds.image.timm_model import import_timm

        return import_timm(name, self)

    def test_inputs(self, spec: ImageInput, feed: Feed) -> Tensor:
        """Seeded blotches of colour: unlike noise, they differ as much as photos do after a network's pooling."""
        height, width, channels = spec.blank().shape
        blotches = np.random.default_rng(0).integers(0, 256, (3, 5, 7, channels), np.uint8)
        return np.ascontiguousarray(blotches[:, np.arange(height) * 5 // height][:, :, np.arange(width) * 7 // width])

    def describe(self, spec: ImageInput) -> str:
        return f"{spec.width}x{spec.height}, {spec.fit}" + f" {spec.crop_share:g}" * (spec.fit == "crop")

    def advice(self, spec: ImageInput) -> str | None:
        if spec.fit == "crop" and not self.fit:
            return "A centre crop drops the sides of a wide scene; --fit squash keeps the whole frame."
        return None
