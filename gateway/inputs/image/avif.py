"""Rebuilds an AVIF file around its primary picture alone. The boxes are those of ISO/IEC 14496-12 and 23008-12."""

import io
import struct
from collections.abc import Iterator

from gateway.varint import read_varint

# The codec's settings, the size, the bit depth, and how the picture is cropped, turned and mirrored.
KEPT_PROPERTIES = frozenset({b"av1C", b"ispe", b"pixi", b"clap", b"irot", b"imir"})
KEPT_UNITS = frozenset({1, 2, 3, 4, 6, 7})  # of the AV1 stream: headers and tiles. 5 is metadata, and 15 is padding.
MOST_BOXES = 1000
LENGTH_BYTES = 8  # at most, of a unit's length


def primary_picture(data: bytes) -> Iterator[bytes | memoryview]:
    """The parts of the new file. Raises `ValueError` for an animation, and for a picture that is made of others."""
    meta = dict(_boxes(dict(_boxes(memoryview(data)))[b"meta"][4:]))
    item = int.from_bytes(meta[b"pitm"][4:], "big")
    references = dict(_boxes(meta[b"iref"][4:])) if b"iref" in meta else {}
    properties = list(_properties(meta[b"iprp"], item))
    if data[8:12] != b"avif" or b"prem" in references or not any(name == b"av1C" for name, _, _ in properties):
        raise ValueError("the picture is not one AV1 item that stands alone")
    units = list(_units(_content(data, meta[b"iloc"], item)))
    length = sum(map(len, units))
    associations = bytes(number | (0x80 if essential else 0) for number, (_, _, essential) in enumerate(properties, 1))

    def head(content_start: int) -> bytes:
        return _box(b"ftyp", b"avif\0\0\0\0avifmif1miaf") + _box(
            b"meta",
            bytes(4),
            _box(b"hdlr", bytes(8), b"pict", bytes(13)),
            _box(b"pitm", struct.pack(">4xH", 1)),
            _box(b"iloc", struct.pack(">4xBBHHHHII", 0x44, 0, 1, 1, 0, 1, content_start, length)),
            _box(b"iinf", struct.pack(">4xH", 1), _box(b"infe", struct.pack(">B3xHH4sx", 2, 1, 0, b"av01"))),
            _box(
                b"iprp",
                _box(b"ipco", *(_box(name, content) for name, content, _ in properties)),
                _box(b"ipma", struct.pack(">4xIHB", 1, 1, len(properties)), associations),
            ),
        )

    yield head(len(head(0)) + 8) + struct.pack(">I4s", 8 + length, b"mdat")
    yield from units


def _box(name: bytes, *content: bytes) -> bytes:
    return struct.pack(">I4s", 8 + sum(map(len, content)), name) + b"".join(content)


def _boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    for _ in range(MOST_BOXES):
        if at + 8 > len(content):
            return
        length, name = struct.unpack_from(">I4s", content, at)
        header_bytes = 16 if length == 1 else 8
        length = struct.unpack_from(">Q", content, at + 8)[0] if length == 1 else length or len(content) - at
        yield name, content[at + header_bytes : at + length]
        at += max(length, 8)


class _Fields(io.BytesIO):
    def number(self, size_bytes: int) -> int:
        if len(field := self.read(size_bytes)) < size_bytes:
            raise ValueError("a box is cut off")
        return int.from_bytes(field, "big")


def _properties(container: memoryview, item: int) -> Iterator[tuple[bytes, bytes, bool]]:
    """Those of the item that are kept: the name, the content, and whether a reader must understand it."""
    boxes = dict(_boxes(container))
    listed, fields = list(_boxes(boxes[b"ipco"])), _Fields(boxes[b"ipma"])
    version, index_bytes = fields.number(1), 1 + (fields.number(3) & 1)
    for _ in range(min(fields.number(4), MOST_BOXES)):
        owner = fields.number(4 if version else 2)
        for _ in range(fields.number(1)):
            essential, index = divmod(fields.number(index_bytes), 1 << 8 * index_bytes - 1)
            if owner == item and index:
                name, content = listed[index - 1]
                if name in KEPT_PROPERTIES or (name == b"colr" and bytes(content[:4]) == b"nclx"):  # not ICC
                    # After its first four bytes, av1C may repeat units of the stream, metadata among them.
                    yield name, bytes(content[:4] if name == b"av1C" else content[:32]), bool(essential)


def _content(data: bytes, locations: memoryview, item: int) -> memoryview:
    fields = _Fields(locations)
    version = fields.number(4) >> 24
    (offset_bytes, length_bytes), (base_bytes, index_bytes) = divmod(fields.number(1), 16), divmod(fields.number(1), 16)
    id_bytes = 4 if version == 2 else 2
    for _ in range(min(fields.number(id_bytes), MOST_BOXES)):
        owner, method = fields.number(id_bytes), fields.number(2 if version else 0)
        fields.number(2)
        base, extents = fields.number(base_bytes), fields.number(2)
        if owner == item and extents == 1 and not method:
            fields.number(index_bytes if version else 0)
            start = base + fields.number(offset_bytes)
            return memoryview(data)[start : start + fields.number(length_bytes)]
        fields.read(extents * ((index_bytes if version else 0) + offset_bytes + length_bytes))
    raise ValueError("the picture is not one run of the file's bytes")


def _units(stream: memoryview) -> Iterator[memoryview]:
    """The open bitstream units that are kept, as section 5.3 of the AV1 specification lays them out."""
    start = 0
    for _ in range(MOST_BOXES):
        header = stream[start]
        at = start + (2 if header & 4 else 1)
        length, at = read_varint(stream, at, LENGTH_BYTES) if header & 2 else (len(stream) - at, at)
        end = at + length
        if header >> 3 in KEPT_UNITS:
            yield stream[start:end]
        if (start := end) >= len(stream):
            return
    raise ValueError("the picture has too many parts")
