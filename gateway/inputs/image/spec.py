"""How a frame becomes a model's pixels, and what of it is sent to the cloud."""

from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from PIL import Image

from gateway.inputs.image.decoders import Levels, Mode
from gateway.inputs.image.encoding import ORIGINAL_QUALITY, encode, encode_within
from gateway.inputs.image.frame import MAX_SIDE, Frame
from gateway.inputs.image.metadata import without_metadata
from gateway.inputs.image.reader import FrameReader
from gateway.inputs.image.view import Fit, Interpolation, axes, resized, uncropped, view
from gateway.inputs.sample import Copy, Reader, Tensor
from gateway.inputs.spec import PREVIEW_QUALITY, PREVIEW_SIDE, InputSpec, Preview
from gateway.look.boxes import scaled
from gateway.settings.image import Region
from gateway.settings.input import InputSettings
from gateway.settings.pipeline import PipelineSettings

BAR_SHADE = 114  # a letterbox's bars: the grey of YOLO's, and close to ImageNet's mean
WIDEST_CROPPED = 1.52  # 3:2, with room for sides that were rounded to whole pixels

Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


class ImageInput(InputSpec, frozen=True, tag="image"):
    """The tensor is uint8, [height, width, channels], RGB or grey; the model's graph does its own normalising."""

    private: ClassVar[bool] = False
    has_pictures: ClassVar[bool] = True

    width: int
    height: int
    channels: Literal[1, 3] = 3
    fit: Fit = "squash"
    crop_share: float = 1.0  # how much is kept: of the shorter side with "crop", and of both with "squash"
    region: Region | None = None  # set by a pipeline or a command, never stored in a bundle
    whole: bool = False  # likewise: the whole frame is squashed, where the bundle would have cropped it
    whole_if_wide: bool = False  # a frame that is wider than 3:2, or taller than 2:3, is squashed whole
    interpolation: Interpolation = "bicubic"
    bar_colour: tuple[Byte, Byte, Byte] = (BAR_SHADE,) * 3
    levels: Levels | None = None  # the values of a 16-bit or float frame that become black and white

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_SIDE and 0 < self.height <= MAX_SIDE and 0.1 <= self.crop_share <= 1):
            raise ValueError(f"an image's sides must be from 1 to {MAX_SIDE}, and its crop share from 0.1 to 1")
        if self.levels and not self.levels[0] < self.levels[1]:
            raise ValueError("an image's black level must be below its white level")

    @property
    def bundle_format(self) -> int:
        crop_share = self.crop_share if self.fit == "crop" else 1.0
        return 1 if self == ImageInput(self.width, self.height, self.channels, self.fit, crop_share, self.region) else 2

    def for_looking(self) -> "ImageInput":
        return msgspec.structs.replace(self, whole=True)

    def copy_for_original(self) -> Copy | None:
        """A worker would crop the original, and a copy has a margin for it to cut off."""
        return Copy("jpeg", ORIGINAL_QUALITY) if self.whole and (self.fit == "crop" or self.crop_share < 1) else None

    def open_reader(self, settings: InputSettings) -> Reader:
        assert isinstance(settings, PipelineSettings)
        if not settings.looks:
            return FrameReader(settings, self.levels)
        from gateway.inputs.image.looking import LookingReader

        return LookingReader(settings, self.levels)

    def decode(self, data: bytes) -> Tensor:
        return self._with_bars(self._view(data))

    def from_pixels(self, rgb: Tensor) -> Tensor:
        """What `decode` gives, for pixels that need no decoding and are seen whole."""
        image = Image.fromarray(rgb) if self.channels == 3 else Image.fromarray(rgb).convert("L")
        across, down = axes(image.size, (self.width, self.height), *self.for_looking()._fit_for(*image.size))
        image = resized(image, (across.kept, down.kept), self.interpolation)
        return self._with_bars(np.asarray(image).reshape(down.kept, across.kept, -1))

    def _with_bars(self, pixels: Tensor) -> Tensor:
        spare_y, spare_x = self.height - pixels.shape[0], self.width - pixels.shape[1]
        if spare_x or spare_y:
            boxed = np.full((self.height, self.width, self.channels), self.bar_colour[: self.channels], np.uint8)
            boxed[spare_y // 2 :, spare_x // 2 :][: pixels.shape[0], : pixels.shape[1]] = pixels
            return boxed
        return pixels

    def blank(self) -> Tensor:
        return np.zeros((self.height, self.width, self.channels), np.uint8)

    def original(self, data: bytes, limit_bytes: int) -> bytes:
        """The camera's own picture without its metadata, or else a JPEG of the region that fits the limit."""
        frame = self._frame(data)
        if self.region is None and (picture := without_metadata(data, limit_bytes)):
            return picture
        # A JPEG of this quality holds about four pixels to a byte, so more need not be decoded.
        with frame.region_pixels("RGB", (frame.box.area / max(4 * limit_bytes, 1)) ** 0.5) as image:
            return encode_within(image, limit_bytes)

    def shrink(self, data: bytes, copy: Copy) -> bytes:
        if not copy.enlarge:
            box = Frame(data, self.region).box
            own_size = replace(self, width=min(self.width, box.width), height=min(self.height, box.height))
            return own_size.shrink(data, replace(copy, enlarge=True))
        pixels = self._view(data)
        scale = min(1.0, (copy.size or MAX_SIDE) / max(self.width, self.height))
        whole = (uncropped(self.width, self.crop_share), uncropped(self.height, self.crop_share))
        if self.crop_share < 1:
            # The worker will crop the copy too, so it gets a margin to lose. A smeared one costs few bytes.
            across, down = axes(whole, (self.width, self.height), *replace(self, whole=False)._fit_for(*whole))
            margins = [(axis.first, axis.scaled - axis.first - axis.kept) for axis in (down, across)]
            pixels = np.pad(pixels, [*margins, (0, 0)], mode="edge")
        image = Image.fromarray(pixels if self.channels == 3 else pixels[..., 0])
        return encode(resized(image, scaled(image.size, scale)), copy.format, copy.quality)

    def preview(self, data: bytes, side: int = PREVIEW_SIDE, quality: int = PREVIEW_QUALITY) -> Preview:
        frame = self._frame(data)
        with frame.region_pixels("RGB", max(frame.box.size) / side) as image:
            size = scaled(image.size, min(1, side / max(image.size)))
            return Preview(encode(resized(image, size), "jpeg", quality), "image/jpeg")

    def _view(self, data: bytes) -> Tensor:
        mode: Mode = "RGB" if self.channels == 3 else "L"
        frame = self._frame(data)
        return view(frame, mode, (self.width, self.height), *self._fit_for(*frame.box.size), self.interpolation)

    def _frame(self, data: bytes) -> Frame:
        return Frame(data, self.region, self.levels)

    def _fit_for(self, width: int, height: int) -> tuple[Fit, float]:
        is_wide = max(width / height, height / width) > WIDEST_CROPPED
        if self.fit != "letterbox" and (self.whole or (self.whole_if_wide and is_wide)):
            return "squash", 1.0
        return self.fit, self.crop_share
