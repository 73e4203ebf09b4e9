"""For each format: its pixel limit, the memory that decoding takes, and the pixels as they are stored."""

import importlib
import io
import math
import sys
from collections.abc import Iterator
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageFile

from gateway.errors import BrokenInput
from gateway.inputs.image import jpeg, png
from gateway.inputs.image.metadata import without_metadata
from gateway.inputs.image.orientation import TURNS, orientation_in
from gateway.look.boxes import Box
from gateway.process.memory import reserved

MAX_PIXELS = 64_000_000  # above a 50-megapixel phone's
MAX_SCANS = 256  # a progressive JPEG has about ten, and each is a pass over all its pixels
LARGE_PIXELS = 9_000_000  # above a 4K frame's

# These limits keep each format within the shared bound of `gateway.process.memory`.
MAX_WHOLE_BYTES = 104_000_000  # of a picture that must be decoded whole
MAX_BUFFERED_SAMPLES = 60_000_000  # of a progressive JPEG, at two bytes each
MAX_PROGRESSIVE_BYTES = 16_000_000
COSTLY_FORMATS = {"WebP": 15, "Avif": 12}  # the bytes that Pillow takes for each pixel
LARGE_WEBP_PIXEL_BYTES = 11  # OpenCV takes less, but cannot read an animation
MAX_COSTLY_PIXELS, MAX_COSTLY_BYTES = 13_000_000, 8_000_000  # of those formats; above a 12-megapixel phone's

OPEN_COPIES = 2  # of a file, that opening it can make
KEPT_OPEN_BYTES = 2_000_000  # an open file keeps one of them, so a larger one is closed while it waits for its turn
BAND_PIXELS = 500_000
READ_AT_ONCE_BYTES = 4_000_000  # the decoder releases the GIL for each such block

Levels = tuple[float, float]
Mode = Literal["RGB", "RGBA", "L"]


class ImageDecoder:
    """The decoder of one image file. It reads only the header until `part` is called, which may be done once."""

    name: str
    size: tuple[int, int]
    orientation: int
    max_pixels = MAX_PIXELS
    max_bytes: int | None = None
    quickest_colour_mode: Mode = "RGB"

    def useful_shrink(self, allowed: float) -> float:
        """By how much to shrink the picture while decoding it, if the caller needs only 1/`allowed` of each side."""
        raise NotImplementedError

    def memory_bytes(self, shrunk: int) -> float:
        """The most that decoding takes, beside the part that it returns."""
        raise NotImplementedError

    def part(self, mode: str, shrunk: int, box: Box) -> Image.Image:
        """`box` is in the pixels of the shrunk picture. Transparency is dropped, as it is when models are trained."""
        raise NotImplementedError


class JpegDecoder(ImageDecoder):
    """JPEG's decoder. It can decode at a half, a quarter or an eighth of the size, in less time and memory."""

    name = "JPEG"
    quickest_colour_mode = "RGBA"  # with no transparency; Pillow holds four bytes a pixel, and must repack three

    def __init__(self, data: bytes) -> None:
        self._data, self._header = data, jpeg.read_header(data)
        self.size, self.orientation = self._header.size, orientation_in(self._header.exif)
        if samples := self._header.buffered_samples:
            self.name = "progressive JPEG"
            self.max_pixels, self.max_bytes = int(MAX_BUFFERED_SAMPLES / samples), MAX_PROGRESSIVE_BYTES
            if data.count(b"\xff\xda") > MAX_SCANS:
                raise BrokenInput(f"the progressive JPEG has more than the limit of {MAX_SCANS} scans")

    def useful_shrink(self, allowed: float) -> float:
        return allowed

    def memory_bytes(self, shrunk: int) -> float:
        return math.prod(self.size) * (2 * self._header.buffered_samples + 4 / shrunk**2)

    def part(self, mode: str, shrunk: int, box: Box) -> Image.Image:
        if (pixels := jpeg.decode(self._data, self._header, mode, shrunk)) is not None:
            return Image.fromarray(np.ascontiguousarray(pixels[box.slices]))
        with _opened("Jpeg", self._data) as source:
            source.draft(mode, (source.width // shrunk, source.height // shrunk))
            return _converted(source.crop(box), mode)


class PillowDecoder(ImageDecoder):
    """The decoder of every other format. It works at full size, and then shrinks a large picture band by band."""

    def __init__(self, format: str, data: bytes, levels: Levels | None) -> None:
        self.name, self._format, self._data, self._levels = format.upper(), format, data, levels
        with reserved(OPEN_COPIES * len(data)):
            source = _opened(format, data)
            self._source = source if len(data) <= KEPT_OPEN_BYTES else None
            self.size, self.orientation = source.size, orientation_in(source.info.get("exif"))
            mode, interlaced, copies = source.mode, source.info.get("interlace"), _whole_copies(source)
            animated = format == "WebP" and getattr(source, "is_animated", False)
            del source
        self._large = math.prod(self.size) > LARGE_PIXELS
        self._streamed = format == "Png" and self._large and png.has_bands(data)
        self._pixel_bytes = 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4
        self._by_opencv = format == "WebP" and self._large and not animated
        if format in COSTLY_FORMATS:
            self._pixel_bytes = LARGE_WEBP_PIXEL_BYTES if self._by_opencv else COSTLY_FORMATS[format]
            self.max_pixels, self.max_bytes = LARGE_PIXELS if animated else MAX_COSTLY_PIXELS, MAX_COSTLY_BYTES
        elif self._streamed:
            self._pixel_bytes = 0
        else:
            self.name = "interlaced PNG" if interlaced else self.name
            self._pixel_bytes *= copies
            self.max_pixels = MAX_WHOLE_BYTES // self._pixel_bytes

    def useful_shrink(self, allowed: float) -> float:
        # Averaging whole blocks of pixels is as good as the bicubic filter, if that filter then shrinks by 3 or more.
        return allowed / 3 if self._large else 1

    def memory_bytes(self, shrunk: int) -> float:
        return math.prod(self.size) * self._pixel_bytes + (20 * BAND_PIXELS if self._large else 0)

    def part(self, mode: str, shrunk: int, box: Box) -> Image.Image:
        if shrunk == 1 and not self._large:
            return _converted(self._take_source().crop(box), mode, self._levels)
        result, rows = Image.new(mode, box.size), max(BAND_PIXELS // self.size[0] // shrunk, 1)
        for start, band in zip(range(0, box.bottom, rows), self._bands(rows * shrunk), strict=False):
            result.paste(_converted(band, mode, self._levels).reduce(shrunk), (-box.left, start - box.top))
        return result

    def _bands(self, rows: int) -> Iterator[Image.Image]:
        if self._streamed:
            return png.bands(self._data, rows)
        if self._by_opencv:
            return _webp_bands(self._data, rows)
        source, (width, height) = self._take_source(), self.size
        return (source.crop((0, top, width, min(top + rows, height))) for top in range(0, height, rows))

    def _take_source(self) -> Image.Image:
        """Some of Pillow's decoders keep their buffers for as long as the image object lives."""
        source, self._source = self._source, None
        return source or _opened(self._format, self._data)


def _opened(format: str, data: bytes) -> ImageFile.ImageFile:
    if format in ("Png", "Gif"):  # Pillow sets up animations and unpacks text as it opens these, at any size
        if not (picture := without_metadata(data, sys.maxsize)):
            raise ValueError("it holds no whole picture")
        data = picture
    plugin = importlib.import_module(f"PIL.{format}ImagePlugin")
    image: ImageFile.ImageFile = getattr(plugin, f"{format}ImageFile")(io.BytesIO(data))
    image.decodermaxblock = READ_AT_ONCE_BYTES
    return image


def _webp_bands(data: bytes, rows: int) -> Iterator[Image.Image]:
    import cv2  # only here, since most gateways never need its memory

    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if bgr is None:
        raise ValueError("it holds no whole picture")
    return (Image.fromarray(bgr[top : top + rows, :, ::-1]) for top in range(0, len(bgr), rows))


def _whole_copies(source: Image.Image) -> int:
    """How many copies of the picture Pillow holds at once while it decodes."""
    compressed = source.info.get("compression") not in (None, "raw", 0, 3)
    if source.format == "TIFF":  # libtiff unpacks a strip of any size, and Pillow turns the picture upright in a copy
        return 1 + compressed + (source.getexif().get(ExifTags.Base.Orientation) in TURNS)
    return 4 if source.format == "BMP" and compressed else 1


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey with more than 8 bits, as a thermal camera's raw frames are."""
    return image.mode.startswith(("I", "F"))


def _converted(image: Image.Image, mode: str, levels: Levels | None = None) -> Image.Image:
    if is_deep(image):
        black, white = levels or (0, 1 if image.mode == "F" else 2**16)
        gain = 256 / (white - black)
        image = image.convert("F").point(lambda value: value * gain - black * gain).convert("L")
    return image if image.mode == mode else image.convert(mode)
