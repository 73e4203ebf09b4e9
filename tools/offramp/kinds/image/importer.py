"""What `offramp import` does for images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.image.view import Fit, Interpolation
from gateway.inputs.sample import Tensor
from offramp.export.importer import Feeding, ImportedNetwork, Importer
from offramp.kinds.image.preparation import CROP_SHARE, Preparation

if TYPE_CHECKING:  # these need the onnx package, and a timm model should ask for the `train` extra instead
    from offramp.export.adapter import InputConversion
    from offramp.export.onnx_source import OnnxSource


@dataclass(frozen=True, kw_only=True)
class ImageImporter(Importer):
    size: tuple[int, int] | None = None  # width, height
    fit: Fit | None = None
    crop_share: float | None = None
    interpolation: Interpolation | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.crop_share and self.fit not in (None, "crop"):
            raise UsageError("--crop-share is for --fit crop")

    def feed(self, source: OnnxSource) -> Feeding:
        from offramp.kinds.image.onnx_feed import image_feed

        return image_feed(source, self)

    def from_timm(self, name: str) -> ImportedNetwork:
        from offramp.kinds.image.timm_model import import_timm

        return import_timm(name, self)

    def spec(self, known: Preparation, size: tuple[int, int], channels: int) -> ImageInput:
        """The model's own preparation, except where an option says otherwise."""
        fit = self.fit or ("crop" if self.crop_share else known.fit or "squash")
        if self.fit or self.crop_share:
            own_share = known.crop_share if known.fit == "crop" else CROP_SHARE
            crop_share, whole_if_wide = self.crop_share or own_share if fit == "crop" else 1.0, False
        else:
            crop_share, whole_if_wide = known.crop_share, fit == "crop" or known.crop_share < 1
        return ImageInput(
            *size,
            1 if channels == 1 else 3,
            fit,
            crop_share,
            whole_if_wide=whole_if_wide,
            interpolation=self.interpolation or known.interpolation,
            bar_colour=known.bar_colour,
        )

    def test_inputs(self, spec: ImageInput, feed: InputConversion) -> Tensor:
        """Seeded blotches of colour: unlike noise, they differ as much as photos do after a network's pooling."""
        height, width, channels = spec.blank().shape
        blotches = np.random.default_rng(0).integers(0, 256, (3, 5, 7, channels), np.uint8)
        return np.ascontiguousarray(blotches[:, np.arange(height) * 5 // height][:, :, np.arange(width) * 7 // width])

    def describe(self, spec: ImageInput) -> str:
        return f"{spec.width}x{spec.height}, {describe_fit(spec)}, {spec.interpolation}"

    def advice(self, spec: ImageInput) -> str | None:
        if spec.whole_if_wide:
            return "Wide frames are seen whole. If your subjects are always at the centre, --fit crop is more accurate."
        if spec.fit == "crop":
            return "A centre crop drops the sides of a wide scene; --fit squash keeps the whole frame."
        return None


def describe_fit(spec: ImageInput) -> str:
    share = f" {spec.crop_share:.4g}" * (spec.fit == "crop" or spec.crop_share < 1)
    return f"{spec.fit}{share}" + " (a frame wider than 3:2 is seen whole)" * spec.whole_if_wide
