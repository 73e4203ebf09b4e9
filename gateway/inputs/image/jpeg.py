"""The structure of a JPEG file, and a decoder that is quicker than Pillow's and notices lost data."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import simplejpeg

from gateway.inputs.sample import Tensor

MOST_SEGMENTS = 4096  # metadata comes in segments of 64 kB, and each scan needs a few tables
NARROWEST = 64  # below this, two scales can give the same width, and simplejpeg chooses its scale by the width

SCAN, END, JFIF, EXIF, ADOBE = 0xDA, 0xD9, 0xE0, 0xE1, 0xEE
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
TABLES = frozenset({0xC4, 0xCC, 0xDB, 0xDC, 0xDD})  # Huffman, arithmetic, quantisation, line count, restart interval
PROGRESSIVE_FRAMES = frozenset({0xC2, 0xC6, 0xCA, 0xCE})

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # restart markers belong to a scan's data
# libjpeg's warnings that mean lost data. Its others, such as "extraneous bytes", come with every frame of some webcams.
_DATA_LOST = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST|Inconsistent prog|two SOI", re.I)
# Some encoders leave out the last bits of every frame. This is enough for those, and too little for 16x16 pixels.
_LAST_BYTES = bytes(8)
_STRAY_AT_END = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MOST_TRIES = 20  # libjpeg reads up to 16 bytes ahead, and does not count those as extraneous


class Segment(NamedTuple):
    marker: int
    start: int  # of its marker
    end: int  # of a scan: where its header ends and its data begins


class Header(NamedTuple):
    size: tuple[int, int]
    components: int
    buffered_samples: float  # for each pixel, the coefficients that the decoder holds until the last scan
    exif: bytes | None
    has_end: bool


def segments(data: bytes) -> Iterator[Segment]:
    """Up to the end marker, passing over stray bytes as libjpeg does. Raises `ValueError` if the file ends sooner."""
    at = 2
    for _ in range(MOST_SEGMENTS):
        if not (found := _MARKER.search(data, at)):
            raise ValueError("it has no end marker")
        start = found.start()
        marker = data[start + 1]
        at = start + 2 + (0 if marker == END else int.from_bytes(data[start + 2 : start + 4], "big"))
        yield Segment(marker, start, at)
        if marker == END:
            return
    raise ValueError(f"it has more than the limit of {MOST_SEGMENTS} segments")


def read_header(data: bytes) -> Header:
    """Raises `ValueError`, `IndexError` or `struct.error`."""
    frame = exif = None
    for segment in segments(data):
        marker, start, end = segment
        if marker == EXIF and exif is None and data.startswith(b"Exif\0\0", start + 4):
            exif = data[start + 4 : end]
        elif marker in FRAMES:
            frame = segment
        elif marker == SCAN and frame:
            height, width, components = struct.unpack_from(">HHB", data, frame.start + 5)
            samples = 0.0
            if frame.marker in PROGRESSIVE_FRAMES or data[start + 4] < components:
                across, down = zip(*(divmod(byte, 16) for byte in data[frame.start + 11 : frame.end : 3]), strict=True)
                samples = sum(x * y for x, y in zip(across, down, strict=True)) / max(max(across) * max(down), 1)
            return Header((width, height), components, samples, exif, data.rfind(b"\xff\xd9", end) > 0)
    raise ValueError("it holds no picture")


def picture_bytes(file: bytes) -> int:
    """How much of `file`, which ends with a scan's data, the decoder needs. Only decoding can tell where a scan ends.

    A clean file takes one quick decoding. Raises `ValueError` if it has stray bytes elsewhere, or another fault.
    """
    enough, shorter = len(file), len(file) - 1
    for _ in range(_MOST_TRIES):
        fault = _first_fault(b"".join((memoryview(file)[:shorter], b"\xff\xd9")))
        if _DATA_LOST.search(fault) and shorter == enough - 1:
            return enough
        if not (stray := _STRAY_AT_END.search(fault)) and fault:
            break
        enough, shorter = shorter, shorter - (int(stray[1]) if stray else 1)
    raise ValueError("the end of its picture cannot be found")


def _first_fault(file: bytes) -> str:
    try:
        simplejpeg.decode_jpeg(file, "GRAY", min_width=1, min_height=1, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def decode(data: bytes, header: Header, mode: str, shrunk: int) -> Tensor | None:
    """None if only Pillow can read this kind of JPEG. The two give the same pixels. Raises `ValueError`."""
    if header.components not in (1, 3) or header.size[0] < NARROWEST or not header.has_end:
        return None
    colours, width = "GRAY" if mode == "L" else mode, math.ceil(header.size[0] / shrunk)

    def decoded(file: bytes, strict: bool) -> Tensor | None:
        try:
            pixels: Tensor = simplejpeg.decode_jpeg(file, colours, min_width=width, strict=strict)
        except ValueError as error:
            if _DATA_LOST.search(str(error)):
                raise
            return None
        return pixels[..., 0] if mode == "L" else pixels

    try:
        pixels = decoded(data, strict=True)
    except ValueError:
        end = data.rfind(b"\xff\xd9")
        pixels = decoded(data[:end] + _LAST_BYTES + data[end:], strict=True)
    return decoded(data, strict=False) if pixels is None else pixels
