"""An encoded frame: which format it is, whether it is within the limits, and its upright pixels."""

import importlib
import io
import math
import re
import warnings
from typing import Literal, NamedTuple

from PIL import ExifTags, Image, ImageFile

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.image.plain_jpeg import PlainJpeg, plain_jpeg
from gateway.settings.image import Region

MAX_PIXELS = 64_000_000  # above a 50-megapixel phone's
MAX_SIDE = 2**15
MAX_SCANS = 256  # a progressive JPEG has about ten, and each is a pass over all its pixels
SIGNATURE_BYTES = 16

Box = tuple[int, int, int, int]  # left, top, right, bottom
Mode = Literal["RGB", "L"]

# Each group is named as Pillow names its plugin. Its other decoders are never loaded.
_SIGNATURE = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG)|(?P<WebP>RIFF....WEBP)|(?P<Avif>....ftypavi[fs])"
    rb"|(?P<Gif>GIF8[79]a)|(?P<Bmp>BM....\0\0\0\0)",
    re.DOTALL,
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of odd metadata, which would put a line in the log for each frame of such a camera.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Scale(NamedTuple):
    """The upright frame, as it will be decoded."""

    shrunk: int  # how many of the frame's pixels lie along one of these
    origin: tuple[float, float]  # the region's top left corner
    inside: Box  # the pixels that lie wholly in the region


def is_image(data: bytes) -> bool:
    """Judged by the first `SIGNATURE_BYTES`."""
    return _SIGNATURE.match(data) is not None


def not_an_image(data: bytes) -> BadSample:
    if not data:
        return BrokenInput("not an image: it is empty")
    return BrokenInput(f"not an image: it starts with {ascii(data[:12])[1:]}; use JPEG, PNG, WebP, AVIF, GIF or BMP")


class Frame:
    """Reads the header alone until `pixels` is called, which may be done once. Raises `BadSample`."""

    def __init__(self, data: bytes, region: Region | None = None) -> None:
        if not (signature := _SIGNATURE.match(data)):
            raise not_an_image(data)
        self._format = str(signature.lastgroup)
        plain = plain_jpeg(data)
        self._source = plain if plain and _orientation(plain.exif) == 1 else self._opened(data)
        width, height = self._source.size
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
            raise BrokenInput(f"the image is {width}x{height}; the limit is {MAX_PIXELS:,} pixels, {MAX_SIDE:,} a side")
        self._orientation = 1 if isinstance(self._source, PlainJpeg) else _orientation(self._source.info.get("exif"))
        self._size = (height, width) if self._orientation >= 5 else (width, height)
        left, top, right, bottom = region or (0, 0, 1, 1)
        (x0, x1), (y0, y1) = _inside(left, right, self._size[0]), _inside(top, bottom, self._size[1])
        if x0 >= x1 or y0 >= y1:
            raise BadSample(f"the region holds no whole pixel of this {self._size[0]}x{self._size[1]} image")
        self.box: Box = (x0, y0, x1, y1)  # the region, in upright pixels

    def scale(self, may_shrink: float) -> Scale:
        """A JPEG can be decoded at a half, a quarter or an eighth of its size, which is quicker."""
        (left, top, right, bottom), (width, height) = self.box, self._size
        most = min(may_shrink, (right - left) / 2, (bottom - top) / 2) if self._format == "Jpeg" else 1
        shrunk = next((factor for factor in (8, 4, 2) if factor <= most), 1)
        # A side that does not divide evenly ends in a part pixel, which a flip moves to its start.
        spare_x = -width % shrunk if self._orientation in (2, 3, 6, 7) else 0
        spare_y = -height % shrunk if self._orientation in (3, 4, 7, 8) else 0
        origin = ((left + spare_x) / shrunk, (top + spare_y) / shrunk)
        inside = (
            math.ceil(origin[0]) if left else 0,
            math.ceil(origin[1]) if top else 0,
            (right + spare_x) // shrunk if right < width else math.ceil(width / shrunk),
            (bottom + spare_y) // shrunk if bottom < height else math.ceil(height / shrunk),
        )
        return Scale(shrunk, origin, inside)

    def pixels(self, mode: Mode, scale: Scale, box: Box) -> Image.Image:
        """`box` is in the scale's pixels. Transparency is dropped, as it is when models are trained."""
        source, (left, top, right, bottom) = self._source, box
        try:
            if isinstance(source, PlainJpeg):
                return Image.fromarray(source.decode(mode == "L", scale.shrunk, bottom)[top:bottom, left:right])
            source.draft(mode, (source.width // scale.shrunk, source.height // scale.shrunk))
            image = source.transpose(_UPRIGHT[self._orientation]) if self._orientation in _UPRIGHT else source
            image = image.crop(box)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                image = image.point(lambda value: value / 256).convert("L")
            return image if image.mode == mode else image.convert(mode)
        except Exception as error:
            raise self._damaged(error) from error

    def _opened(self, data: bytes) -> ImageFile.ImageFile:
        plugin = importlib.import_module(f"PIL.{self._format}ImagePlugin")
        try:
            image: ImageFile.ImageFile = getattr(plugin, f"{self._format}ImageFile")(io.BytesIO(data))
        except Exception as error:  # Pillow's readers raise a dozen unrelated types
            raise self._damaged(error) from error
        if image.info.get("progressive") and data.count(b"\xff\xda") > MAX_SCANS:
            raise BrokenInput(f"the progressive JPEG has more than the limit of {MAX_SCANS} scans")
        image.decodermaxblock = len(data)  # in one call, and so with the GIL released throughout
        return image

    def _damaged(self, error: Exception) -> BadSample:
        return BrokenInput(f"the {self._format.upper()} image is cut off or damaged: {error}")


def _orientation(exif: bytes | None) -> int:
    if not exif:
        return 1
    try:
        tags = Image.Exif()
        tags.load(exif)
        orientation = tags.get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in _UPRIGHT else 1
    except Exception:  # broken metadata is no reason to refuse good pixels
        return 1


def _inside(start: float, end: float, length: int) -> tuple[int, int]:
    return math.ceil(round(start * length, 6)), math.floor(round(end * length, 6))
