"""The JPEG that cameras send (one scan, grey or colour, whole), decoded without Pillow in three quarters of the time.

The pixels are the same, since both use libjpeg-turbo. Every other JPEG is left to Pillow.
"""

import math
import struct
from typing import NamedTuple

import simplejpeg

from gateway.inputs.sample import Tensor

MOST_SEGMENTS = 64
NARROWEST = 64  # below this, two scales can give the same width
BASELINE_FRAME, SCAN, EXIF = 0xC0, 0xDA, 0xE1
# Huffman and quantisation tables, the restart interval, comments, and applications' own data.
PASSED_OVER = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
CHROMA_REACH = 2  # rows


class PlainJpeg(NamedTuple):
    data: bytes
    size: tuple[int, int]
    height_at: int  # where the header holds it
    exif: bytes | None

    def decode(self, grey: bool, shrunk: int, rows: int) -> Tensor:
        """At least the first `rows` of the shrunk image. Raises `ValueError`."""
        # Unpacking the stream is most of the work, and the decoder stops at whatever height the header gives.
        height = min((rows + CHROMA_REACH) * shrunk, self.size[1])
        whole = memoryview(self.data)
        data = b"".join([whole[: self.height_at], height.to_bytes(2, "big"), whole[self.height_at + 2 :]])
        width = math.ceil(self.size[0] / shrunk)
        pixels: Tensor = simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", min_width=width, strict=False)
        return pixels[..., 0] if grey else pixels


def plain_jpeg(data: bytes) -> PlainJpeg | None:
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    at, height_at, exif = 2, 0, None
    try:
        for _ in range(MOST_SEGMENTS):
            lead, marker, length, first = struct.unpack_from(">BBHB", data, at)
            if lead != 0xFF:
                break
            if marker == SCAN and height_at:
                bits, height, width, components = struct.unpack_from(">BHHB", data, height_at - 1)
                if bits == 8 and height and width >= NARROWEST and components in (1, 3) and first == components:
                    return PlainJpeg(data, (width, height), height_at, exif)
                break
            if marker == BASELINE_FRAME and not height_at:
                height_at = at + 5
            elif marker == EXIF and exif is None and data.startswith(b"Exif\0\0", at + 4):
                exif = data[at + 4 : at + 2 + length]
            elif marker not in PASSED_OVER:
                break
            at += 2 + length
    except struct.error:
        pass
    return None
