"""An encoded frame: whether it is within the limits, and the upright pixels of its region."""

import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import NamedTuple

from PIL import Image, ImageFile

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.image.decoders import MAX_PIXELS, ImageDecoder, JpegDecoder, Levels, Mode, PillowDecoder
from gateway.inputs.image.formats import format_of
from gateway.inputs.image.orientation import REVERSES_X, REVERSES_Y, SWAPS_SIDES, TURNS, stored_box
from gateway.look.boxes import Box, box_inside
from gateway.process import memory
from gateway.settings.image import Region

MAX_SIDE = 2**15
MAX_COPIED_BYTES = 32_000_000  # the largest message; a larger file comes from a disk
SHRINK_FACTORS = (1, 2, 4, 8)
PIXEL_BYTES = 4  # as Pillow holds RGB
WORKING_PIXEL_BYTES = 17  # the measured peak while a picture is resized or encoded, the picture included

# Pillow warns of odd metadata, which would put a line in the log for each frame of such a camera.
warnings.filterwarnings("ignore", module=r"PIL\.")
# Pillow hands pixels out in blocks, and then joins them. A decoded frame usually fits in one block of this size.
ImageFile.MAXBLOCK = 2**20


class Scale(NamedTuple):
    """The upright frame, as it will be decoded."""

    shrunk: int  # how many of the frame's pixels lie along one of these
    origin: tuple[float, float]  # the region's top left corner
    inside: Box  # the pixels that lie wholly in the region


class Frame:
    """An image file. Only its header is read until `pixels` is called, which may be done once. Raises `BadSample`."""

    def __init__(self, data: bytes, region: Region | None = None, levels: Levels | None = None) -> None:
        self._format = format_of(data)
        decoder: ImageDecoder
        try:
            decoder = JpegDecoder(data) if self._format == "Jpeg" else PillowDecoder(self._format, data, levels)
        except BadSample:
            raise
        except Exception as error:  # Pillow's readers raise a dozen unrelated types
            raise self._damaged(error) from error
        width, height = decoder.size
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
            raise BrokenInput(f"the image is {width}x{height}; the limit is {MAX_PIXELS:,} pixels, {MAX_SIDE:,} a side")
        if width * height > decoder.max_pixels:
            raise _too_large(decoder, f"is {width}x{height}", f"{decoder.max_pixels:,} pixels")
        if decoder.max_bytes and len(data) > decoder.max_bytes:
            raise _too_large(decoder, f"has {len(data):,} bytes", f"{decoder.max_bytes:,}")
        self._decoder, self._file_bytes, self.quickest_colour_mode = decoder, len(data), decoder.quickest_colour_mode
        self._size = (height, width) if decoder.orientation in SWAPS_SIDES else (width, height)
        self.box = box_inside(region, self._size) if region else Box(0, 0, *self._size)  # in upright pixels
        if min(self.box.size) <= 0:
            raise BadSample(f"the region holds no whole pixel of this {self._size[0]}x{self._size[1]} image")

    def scale(self, may_shrink: float) -> Scale:
        """The smallest scale that the caller can use, or a smaller one if that would not fit the memory bound."""
        (left, top, right, bottom), (width, height) = self.box, self._size
        most = min(self._decoder.useful_shrink(may_shrink), (right - left) / 2, (bottom - top) / 2)
        for shrunk in SHRINK_FACTORS:
            if 2 * shrunk > most and self._memory_bytes(shrunk, self.box.area / shrunk**2) <= memory.SHARED_BYTES:
                break
        # A side that does not divide evenly ends in a part pixel, which a flip moves to its start.
        spare_x = -width % shrunk if self._decoder.orientation in REVERSES_X else 0
        spare_y = -height % shrunk if self._decoder.orientation in REVERSES_Y else 0
        origin = ((left + spare_x) / shrunk, (top + spare_y) / shrunk)
        inside = Box(
            math.ceil(origin[0]) if left else 0,
            math.ceil(origin[1]) if top else 0,
            (right + spare_x) // shrunk if right < width else math.ceil(width / shrunk),
            (bottom + spare_y) // shrunk if bottom < height else math.ceil(height / shrunk),
        )
        if min(inside.size) <= 0:
            raise BadSample(f"the region is too narrow: this {width}x{height} image is decoded at 1/{shrunk} its size")
        return Scale(shrunk, origin, inside)

    @contextmanager
    def pixels(self, mode: Mode, scale: Scale, box: Box) -> Iterator[Image.Image]:
        """`box` is in the scale's pixels. The picture, and the memory to resize and encode it, last for the block."""
        size_bytes = self._memory_bytes(scale.shrunk, box.area)
        with memory.reserved(int(size_bytes)), closing(self._upright(mode, scale.shrunk, box)) as image:
            yield image

    def region_pixels(self, mode: Mode, may_shrink: float) -> AbstractContextManager[Image.Image]:
        scale = self.scale(may_shrink)
        return self.pixels(mode, scale, scale.inside)

    def _upright(self, mode: Mode, shrunk: int, box: Box) -> Image.Image:
        orientation, size = self._decoder.orientation, (-(-self._size[0] // shrunk), -(-self._size[1] // shrunk))
        try:
            image = self._decoder.part(mode, shrunk, stored_box(box, size, orientation))
        except Exception as error:
            refusal = self._damaged(error)
        else:
            return image.transpose(TURNS[orientation]) if orientation in TURNS else image
        raise refusal  # without its cause, whose traceback would keep the pixels for as long as the refusal lives

    def _memory_bytes(self, shrunk: int, pixel_count: float) -> float:
        decoding_bytes = self._decoder.memory_bytes(shrunk) + PIXEL_BYTES * pixel_count
        # A large file leaves less room for its pixels, since the queue and the outbox hold copies of it.
        return max(decoding_bytes, WORKING_PIXEL_BYTES * pixel_count + 2 * min(self._file_bytes, MAX_COPIED_BYTES))

    def _damaged(self, error: Exception) -> BadSample:
        return BrokenInput(f"the {self._format.upper()} image is cut off or damaged: {error}")


def _too_large(decoder: ImageDecoder, fact: str, limit: str) -> BadSample:
    return BrokenInput(f"the {decoder.name} image {fact}; its limit is {limit}. Send a smaller one, or a baseline JPEG")
