"""Joins RTP packets into H.264 frames (RFC 6184) or H.265 frames (RFC 7798)."""

import struct
from collections.abc import Container
from typing import NamedTuple

from gateway.cameras.stream import LARGEST_FRAME_BYTES

START_CODE = b"\0\0\0\1"
_HEADER = struct.Struct(">BBH")


class Codec(NamedTuple):
    """How a codec numbers its NAL units."""

    name: str
    decoder: str
    header_bytes: int
    type_shift: int
    type_mask: int
    aggregate: int
    fragment: int
    slices: Container[int]
    leading: Container[int]  # they come before a frame's first slice
    entries: Container[int]  # decoding can begin at a frame that has one of these
    resets: Container[int]  # no later frame refers to one before this
    needed: Container[int]  # the others hold a maker's own data, which is often malformed


H264 = Codec("H.264", "h264", 1, 0, 0x1F, 24, 28, range(1, 6), range(6, 10), (5, 7), (5,), range(1, 12))
H265 = Codec("H.265", "hevc", 2, 1, 0x3F, 48, 49, range(22), (*range(32, 36), 39), range(16, 22), (19, 20), range(38))
RECOVERY_POINT = b"\x06\x06"  # the start of an H.264 SEI unit that marks an entry


class CodedFrame(NamedTuple):
    data: bytes  # NAL units with start codes
    is_entry: bool
    is_reset: bool
    follows_loss: bool


class Assembler:
    """Joins packets into frames. It tells frames apart by their content, so a jump in timestamps changes nothing."""

    def __init__(self, codec: Codec, payload_type: int) -> None:
        self._codec, self._payload_type = codec, payload_type
        self._frames: list[CodedFrame] = []
        self._parts: list[bytes] = []
        self._bytes = 0
        self._has_slice = self._is_entry = self._is_reset = self._in_fragment = self._lost = False
        self._expected: int | None = None
        self._trusts_marker = True
        self._just_marked = False
        self.losses = 0

    def take(self) -> list[CodedFrame]:
        """The frames that have been completed since the last call."""
        frames, self._frames = self._frames, []
        return frames

    def add(self, packet: bytes) -> None:
        try:
            flags, kind, number = _HEADER.unpack_from(packet)
            if flags >> 6 != 2 or kind & 0x7F != self._payload_type:
                return
            if number != self._expected and self._expected is not None:
                if (self._expected - number) & 0xFFFF <= 32:  # a duplicate, or one that came too late
                    return
                self._lose()
            self._expected = (number + 1) & 0xFFFF
            start = 12 + 4 * (flags & 0x0F)
            if flags & 0x10:
                start += 4 + 4 * int.from_bytes(packet[start + 2 : start + 4], "big")
            if payload := packet[start : len(packet) - packet[-1] if flags & 0x20 else None]:
                self._unpack(payload)
        except (struct.error, IndexError):
            self._lose()
            return
        self._bytes += len(packet)
        if self._bytes > LARGEST_FRAME_BYTES:
            self._lose()
        elif kind & 0x80 and self._has_slice and self._trusts_marker and not self._in_fragment:
            self._finish()
            self._just_marked = True

    def _unpack(self, payload: bytes) -> None:
        codec = self._codec
        kind, at = payload[0] >> codec.type_shift & codec.type_mask, codec.header_bytes
        if kind == codec.fragment:
            flags = payload[at]
            if flags & 0x80:
                type_bits = codec.type_mask << codec.type_shift
                first = (payload[0] & ~type_bits) | ((flags << codec.type_shift) & type_bits)
                if not self._begin(bytes([first]) + payload[1:at] + payload[at + 1 :]):
                    return
            elif self._in_fragment:
                self._parts.append(payload[at + 1 :])
            else:
                return  # its start was lost, or came before the stream was opened
            self._in_fragment = not flags & 0x40
        elif kind == codec.aggregate:
            while at + 2 < len(payload):
                start, at = at + 2, at + 2 + int.from_bytes(payload[at : at + 2], "big")
                self._begin(payload[start:at])
        else:
            self._begin(payload)

    def _begin(self, unit: bytes) -> bool:
        """Returns whether the unit is kept."""
        codec = self._codec
        kind = unit[0] >> codec.type_shift & codec.type_mask
        is_slice = kind in codec.slices
        is_first = is_slice and unit[codec.header_bytes] & 0x80
        if self._has_slice and (is_first or kind in codec.leading):
            self._finish()
        if is_slice and not is_first and not self._has_slice:
            if self._just_marked:  # this camera marks the end of each slice, not of each frame
                self._trusts_marker = False
            self._lose()
            return False
        if kind not in codec.needed:
            return False
        self._parts += START_CODE, unit
        self._has_slice |= is_slice
        self._is_entry |= kind in codec.entries or (codec is H264 and unit.startswith(RECOVERY_POINT))
        self._is_reset |= kind in codec.resets
        self._in_fragment = self._just_marked = False
        return True

    def _finish(self) -> None:
        self._frames.append(CodedFrame(b"".join(self._parts), self._is_entry, self._is_reset, self._lost))
        self._clear(lost=False)

    def _lose(self) -> None:
        self.losses += not self._lost or bool(self._parts)
        self._clear(lost=True)

    def _clear(self, lost: bool) -> None:
        self._parts, self._bytes, self._lost = [], 0, lost
        self._has_slice = self._is_entry = self._is_reset = self._in_fragment = self._just_marked = False
