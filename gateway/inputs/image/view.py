"""The part of a frame that a model sees, resized as Pillow would, at a third of the cost.

Models are sensitive to this: OpenCV's resizing, or a shift of half a pixel, changes one answer in twenty.
"""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pic_scale
from PIL import Image

from gateway.inputs.image.decoders import Mode
from gateway.inputs.image.frame import Frame
from gateway.inputs.sample import Tensor
from gateway.look.boxes import Box, scaled

Fit = Literal["crop", "squash", "letterbox"]
Interpolation = Literal["bicubic", "bilinear", "lanczos", "nearest"]

# A JPEG may be decoded slightly smaller than the view, so that 640x480 needs only a quarter of its pixels.
MOST_ENLARGED = 1.07
FILTER_REACH = 2  # bicubic, in pixels of the result
MOST_PADDING = 10
MOST_FAST_STEP = 16  # pic-scale's weights are fixed-point, and grow coarse as they are shared among more pixels


class Axis(NamedTuple):
    """A side of the source is scaled to `scaled` pixels, of which the view has `kept`, from `first`."""

    scaled: int
    first: int
    kept: int


def uncropped(length: int, crop_share: float) -> int:
    return math.floor(length / crop_share)


def axes(source: tuple[int, int], size: tuple[int, int], fit: Fit, crop_share: float) -> tuple[Axis, Axis]:
    """A crop rounds exactly as torchvision's `Resize` and `CenterCrop` do."""
    (width, height), (across, down) = source, size
    if fit == "letterbox":
        across, down = scaled(source, min(across / width, down / height))
        return Axis(across, 0, across), Axis(down, 0, down)
    wide, high = uncropped(across, crop_share), uncropped(down, crop_share)
    if fit == "crop":
        wide, high = max(wide, high * width // height), max(high, wide * height // width)
    return Axis(wide, round((wide - across) / 2), across), Axis(high, round((high - down) / 2), down)


def view(
    frame: Frame, mode: Mode, size: tuple[int, int], fit: Fit, crop_share: float, interpolation: Interpolation
) -> Tensor:
    """[height, width, channels]. A letterbox comes without its bars. No pixel outside the frame's region is read."""
    across, down = axes(frame.box.size, size, fit, crop_share)
    step_x, step_y = frame.box.width / across.scaled, frame.box.height / down.scaled
    shrunk, origin, inside = scale = frame.scale(MOST_ENLARGED * min(step_x, step_y))
    x0, x1, before_x, wide = _span(origin[0], step_x / shrunk, across, inside[0], inside[2])
    y0, y1, before_y, high = _span(origin[1], step_y / shrunk, down, inside[1], inside[3])
    decoded_mode = frame.quickest_colour_mode if (mode, interpolation) == ("RGB", "bicubic") else mode
    with frame.pixels(decoded_mode, scale, Box(x0, y0, x1, y1)) as image:
        packed = resized(image, (wide, high), interpolation).tobytes("raw", mode)
    pixels = np.frombuffer(packed, np.uint8).reshape(high, wide, -1)
    return pixels[before_y : before_y + down.kept, before_x : before_x + across.kept]


def resized(image: Image.Image, size: tuple[int, int], interpolation: Interpolation = "bicubic") -> Image.Image:
    if image.size == size:
        return image
    steps = (image.width / size[0], image.height / size[1])
    # Only pic-scale's bicubic filter gives Pillow's pixels.
    if max(steps) > MOST_FAST_STEP or min(steps) < 1 / 2 or interpolation != "bicubic":
        return image.resize(size, Image.Resampling[interpolation.upper()])
    result: Image.Image = pic_scale.resize(image, size, pic_scale.Resampling.BICUBIC, premultiply_alpha=False)
    return result


@lru_cache(256)
def _span(origin: float, step: float, axis: Axis, lowest: int, highest: int) -> tuple[int, int, int, int]:
    """Which source pixels to resize, how many results precede the view, and how many results there are.

    The resizer takes whole pixels and the view's edges fall between them, so each edge moves outwards to where
    the two grids nearly meet.
    """

    def edge(at: int, outwards: int, room: int) -> tuple[int, int]:
        paddings = range(min(room, FILTER_REACH), min(room, MOST_PADDING) + 1)
        places = {padding: origin + (at + outwards * padding) * step for padding in paddings}
        padding = min(places, key=lambda padding: abs(round(places[padding]) - places[padding]) + 0.004 * padding)
        return round(places[padding]), padding

    start, before = edge(axis.first, -1, axis.first)
    end, after = edge(axis.first + axis.kept, 1, axis.scaled - axis.first - axis.kept)
    start = min(max(start, lowest), highest - 1)
    return start, min(max(end, start + 1), highest), before, before + axis.kept + after
