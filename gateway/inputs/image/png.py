"""The structure of a PNG file, and a way to decode a large one a few rows at a time."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

SIGNATURE_BYTES = 8
INFLATED_AT_ONCE = 65_536  # bytes of input; zlib copies what it has not used yet at each call

_MODES = {2: "RGB", 4: "LA", 6: "RGBA"}  # the colour types that Pillow holds in four bytes a pixel


def chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's name, start and end, with its length field and checksum."""
    start = SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IEND":
            return
        yield name, start, start + 12 + length
        start += 12 + length


def chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def has_bands(data: bytes) -> bool:
    """Whether `bands` can read it: it is not interlaced, and has more than one channel."""
    return data[12:16] == b"IHDR" and data[25] in _MODES and not data[28]


def bands(data: bytes, rows_at_once: int) -> Iterator[Image.Image]:
    """The picture from the top down. Pillow can only decode a whole picture, so each band is given to it as one."""
    width, height, depth, colour_type = struct.unpack_from(">IIBB", data, 16)
    mode = _MODES[colour_type]
    row_bytes = 1 + width * len(mode) * depth // 8  # the first byte names the row's filter
    above = bytes(width * len(mode))
    inflated = _inflated(data, rows_at_once * row_bytes)
    for top in range(0, height, rows_at_once):
        count = min(rows_at_once, height - top)
        if len(piece := next(inflated, b"")) < count * row_bytes:
            raise ValueError("its last rows are missing")
        rows = np.frombuffer(piece, np.uint8, count * row_bytes).reshape(count, row_bytes)
        if depth == 16:  # filters work on single bytes, so the high bytes do not depend on the low ones
            rows = np.hstack([rows[:, :1], rows[:, 1::2]])
        # A row's filter refers to the row above, so that row comes first, unfiltered.
        stream = zlib.compress(b"\0" + above + rows.tobytes(), level=0)
        band = Image.frombytes(mode, (width, count + 1), stream, "zip", mode)
        above = band.crop((0, count, width, count + 1)).tobytes()
        yield band.crop((0, 1, width, count + 1))


def _inflated(data: bytes, piece_bytes: int) -> Iterator[bytes]:
    inflater, piece = zlib.decompressobj(), bytearray()
    for pending in _compressed(data):
        while not inflater.eof and (more := inflater.decompress(pending, piece_bytes - len(piece))):
            piece += more
            pending = inflater.unconsumed_tail
            if len(piece) == piece_bytes:
                yield bytes(piece)
                piece.clear()
    yield bytes(piece)


def _compressed(data: bytes) -> Iterator[bytes]:
    for name, start, end in chunks(data):
        if name == b"IDAT":
            for at in range(start + 8, min(end - 4, len(data)), INFLATED_AT_ONCE):
                yield data[at : min(at + INFLATED_AT_ONCE, end - 4)]
