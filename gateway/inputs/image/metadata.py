"""Takes the metadata out of an image file without encoding its picture again.

Each format is rebuilt from an allow-list: the parts that a decoder needs for the first picture, and its orientation.
Whatever else the file holds, known or not, is left out.
"""

import math
import struct
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from gateway.inputs.image import avif, jpeg, png
from gateway.inputs.image.formats import format_of
from gateway.inputs.image.orientation import orientation_alone
from gateway.process.memory import reserved

Parts = Iterator[bytes | memoryview]

MOST_PARTS = 10_000


def without_metadata(data: bytes, limit_bytes: int) -> bytes | None:
    """None if the result would be over the limit, or the file's structure is not one that can be rebuilt."""
    if not (rebuild := _REBUILDERS.get(format_of(data))):
        return None
    try:
        parts = list(islice(rebuild(data), MOST_PARTS))
    except (ValueError, LookupError, OverflowError, struct.error):
        return None
    if len(parts) == MOST_PARTS or (size_bytes := sum(map(len, parts))) > limit_bytes:
        return None
    at = 0
    for part in parts:
        at += len(part) if data.startswith(part, at) else len(data) + 1
    return data if at == size_bytes == len(data) else b"".join(parts)  # a large file that is clean is not copied


def _jpeg(data: bytes) -> Parts:
    header = jpeg.read_header(data)
    with reserved(int(2 * header.buffered_samples * math.prod(header.size)) + 2 * len(data)):
        file = b"".join(_jpeg_parts(data, header)).rstrip(b"\xff")  # any number of these may come before a marker
        length = jpeg.picture_bytes(file)
    yield memoryview(file)[:length]
    yield b"\xff\xd9"


def _jpeg_parts(data: bytes, header: jpeg.Header) -> Parts:
    """Up to the marker that follows the last scan."""
    whole, exif = memoryview(data), orientation_alone(header.exif)
    segments = list(jpeg.segments(data))
    scans = [at for at, segment in enumerate(segments) if segment.marker == jpeg.SCAN]
    last_scan = scans[-1 if header.buffered_samples else 0]
    yield whole[:2]
    for (marker, start, end), following in pairwise(segments[: last_scan + 2]):
        if marker == jpeg.SCAN:
            # A sole scan always has all the coefficients. Some cameras write zeros here, and libjpeg warns of that.
            yield whole[start:end] if header.buffered_samples else data[start : end - 3] + b"\0\x3f\0"
            yield whole[end : following.start]
        # The JFIF and Adobe segments tell the decoder which colour space the picture is in.
        elif marker == jpeg.JFIF and data.startswith(b"JFIF\0", start + 4) and end - start >= 18:
            yield b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
        elif marker == jpeg.ADOBE and data.startswith(b"Adobe", start + 4) and end - start >= 16:
            yield b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + data[start + 15 : start + 16]
        elif marker == jpeg.EXIF and exif:
            yield struct.pack(">2sH6s", b"\xff\xe1", 8 + len(exif), b"Exif") + exif
            exif = b""
        elif marker in jpeg.FRAMES or marker in jpeg.TABLES:
            yield whole[start:end]


def _png(data: bytes) -> Parts:
    places: dict[bytes, tuple[int, int]] = {}
    for name, start, end in png.chunks(data):
        if name in (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT"):
            first, last = places.setdefault(name, (start, end))
            if name == b"IDAT" and last == start:  # the picture is one unbroken run of these
                places[name] = first, end
    if data[25] != 3:  # only a picture of this colour type uses its palette
        places.pop(b"PLTE", None)
    kept = {name: memoryview(data)[start:end] for name, (start, end) in places.items()}
    yield data[: png.SIGNATURE_BYTES]
    yield kept[b"IHDR"]
    if b"eXIf" in kept and (exif := orientation_alone(bytes(kept[b"eXIf"][8:-4]))):
        yield png.chunk(b"eXIf", exif)
    yield from (kept[name] for name in (b"PLTE", b"tRNS") if name in kept)
    yield kept[b"IDAT"]
    yield png.chunk(b"IEND", b"")


def _webp(data: bytes) -> Parts:
    found = _riff_chunks(memoryview(data)[12 : 8 + int.from_bytes(data[4:8], "little")])
    if b"ANMF" in found:  # an animation's first frame may be smaller than the canvas, so it stays an animation
        frame = found[b"ANMF"]
        parts = [*_riff(b"ANIM", bytes(6)), *_riff(b"ANMF", frame[:12], bytes(3), frame[15:16], *_picture(frame[16:]))]
    else:
        parts = _picture(memoryview(data)[12:])
    if b"VP8X" in found:
        exif = orientation_alone(bytes(found.get(b"EXIF", b"")))
        flags = found[b"VP8X"][0] & 0x12 | (0x08 if exif else 0)  # transparency and animation; EXIF
        header = _riff(b"VP8X", bytes([flags, 0, 0, 0]), found[b"VP8X"][4:10])
        parts = [*header, *parts, *(_riff(b"EXIF", exif) if exif else ())]
    yield from _riff(b"RIFF", b"WEBP", *parts)


def _picture(chunks: memoryview) -> list[bytes | memoryview]:
    found = _riff_chunks(chunks)
    names = [b"VP8L"] if b"VP8L" in found else [b"ALPH", b"VP8 "] if b"ALPH" in found else [b"VP8 "]
    return [part for name in names for part in _riff(name, found[name])]


def _riff_chunks(chunks: memoryview) -> dict[bytes, memoryview]:
    """The content of the first chunk of each name."""
    found: dict[bytes, memoryview] = {}
    at = 0
    while at + 8 <= len(chunks) and len(found) < MOST_PARTS:
        name, length = struct.unpack_from("<4sI", chunks, at)
        found.setdefault(name, chunks[at + 8 : at + 8 + length])
        at += 8 + length + length % 2
    return found


def _riff(name: bytes, *content: bytes | memoryview) -> list[bytes | memoryview]:
    length = sum(map(len, content))
    return [struct.pack("<4sI", name, length), *content, bytes(length % 2)]


def _gif(data: bytes) -> Parts:
    def after_palette(flags: int, at: int) -> int:
        return at + (3 << (flags & 7) + 1 if flags & 0x80 else 0)

    def after_blocks(at: int) -> int:
        while data[at]:
            at += 1 + data[at]
        return at + 1

    at, transparency = after_palette(data[10], 13), b""
    yield data[:at]
    while data[at] != ord(","):  # up to the first picture
        if data.startswith(b"!\xf9", at) and data[at + 3] & 1:
            transparency = b"!\xf9\4\1\0\0" + data[at + 6 : at + 7] + b"\0"
        at = after_blocks(at + 2) if data[at] == ord("!") else at + 1
    yield transparency
    yield memoryview(data)[at : after_blocks(after_palette(data[at + 9], at + 10) + 1)]
    yield b";"


def _bmp(data: bytes) -> Parts:
    start, header_bytes, width, height, bits, compression, colours = struct.unpack_from("<IIii2xHI12xI", data, 10)
    if header_bytes < 40 or compression not in (0, 3):  # plain rows, or rows with a mask for each colour
        raise ValueError("it is compressed, or has the header of OS/2")
    palette = data[14 + header_bytes : 14 + header_bytes + 4 * min(colours or 256, 1 << bits)] if bits <= 8 else b""
    masks = data[54:66] + (data[66:70] if header_bytes >= 56 else bytes(4)) if compression else b""
    rows = memoryview(data)[start : start + (width * bits + 31) // 32 * 4 * abs(height)]
    header_bytes = 108 if masks else 40  # the usual header that has room for a transparency mask
    start = 14 + header_bytes + len(palette)
    header = struct.pack("<IiiHHII8xI4x", header_bytes, width, height, 1, bits, compression, 0, len(palette) // 4)
    yield struct.pack("<2sI4xI", b"BM", start + len(rows), start) + (header + masks).ljust(header_bytes, b"\0")
    yield palette
    yield rows


_REBUILDERS: dict[str, Callable[[bytes], Parts]] = {
    "Jpeg": _jpeg,
    "Png": _png,
    "WebP": _webp,
    "Avif": avif.primary_picture,
    "Gif": _gif,
    "Bmp": _bmp,
}
