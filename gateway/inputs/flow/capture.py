"""A pcap or pcapng stream, arriving in pieces of any size, becomes frames.

dpkt reads the file, section and interface headers. The step from record to record is here because its readers
block on a file, and skip pcapng's simple packets, later sections and all link types but the first.
"""

import struct
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from gateway.errors import BadSample, BrokenInput

CapturedFrame = tuple[float, int, bytes]  # seconds by the capture's clock, link type, bytes
Walk = Generator[CapturedFrame, None, int]  # gives frames, and returns the offset that it has reached

# Wireshark's limit for a block; a packet is at most 256 kB. Anything longer is damage, and is not waited for.
MAX_RECORD_BYTES = 16 * 1024 * 1024
MAX_INTERFACES = 4096

PCAPNG = b"\x0a\x0d\x0d\x0a"
# Each pcap magic number: its byte order, and the length of a tick in seconds.
PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 1e-6),
    b"\xa1\xb2\xc3\xd4": (">", 1e-6),
    b"\x4d\x3c\xb2\xa1": ("<", 1e-9),
    b"\xa1\xb2\x3c\x4d": (">", 1e-9),
}
SECTION, INTERFACE, OLD_PACKET, SIMPLE_PACKET, PACKET = 0x0A0D0D0A, 1, 2, 3, 6


class CaptureInterface(NamedTuple):
    link: int
    snap_bytes: int = 0
    tick_s: float = 1e-6
    offset_s: int = 0


def starts_capture(data: bytes) -> bool:
    return data[:4] == PCAPNG or data[:4] in PCAP


def pcap_header(link: int) -> bytes:
    import dpkt

    return bytes(dpkt.pcap.FileHdr(linktype=link, snaplen=262_144))


def pcap_record(seconds: float, frame: bytes) -> bytes:
    """What follows `pcap_header` for each frame."""
    whole, micro = divmod(round(seconds * 1e6), 1_000_000)
    return struct.pack(">IIII", whole % 2**32, micro, len(frame), len(frame)) + frame


class CaptureParser:
    """One capture, or several end to end. After a `BadSample` it is of no more use, but earlier frames are good."""

    def __init__(self) -> None:
        self.begun = False  # whether it has seen a file header
        self._rest = bytearray()
        self._needed = 0  # a long record is parsed once, not again for each small piece of it
        self._walk: Callable[[bytes, int], Walk] = self._header
        self._order = "<"
        self._interfaces: list[CaptureInterface] = []
        self._seconds = 0.0
        self._done_bytes = 0

    @property
    def pending_bytes(self) -> int:
        """How much of an unfinished record is held. At the end of a capture, any means that it was cut off."""
        return len(self._rest)

    def feed(self, piece: bytes) -> Iterator[CapturedFrame]:
        """The frames that this piece completes. Take them all before the next call."""
        if self._rest:
            self._rest += piece
            if len(self._rest) < self._needed:
                return
            piece = bytes(self._rest)
        at, walk, self._needed = 0, None, 0
        while walk != self._walk:
            walk = self._walk
            at = yield from walk(piece, at)
        self._rest = bytearray(piece[at:])
        self._done_bytes += at

    def _damaged(self, at: int) -> BadSample:
        return BrokenInput(f"the capture is damaged at byte {self._done_bytes + at}")

    def _header(self, data: bytes, at: int) -> Walk:
        import dpkt

        yield from ()
        magic = data[at : at + 4]
        if len(magic) == 4 and not starts_capture(magic):
            hint = "unpack it with gunzip" if magic[:2] == b"\x1f\x8b" else "it must begin with its file header"
            raise BadSample(f"not a pcap or pcapng capture; {hint}")
        if len(data) < at + 24:
            return at
        self.begun = True
        if magic == PCAPNG:
            self._walk = self._blocks
            return at
        self._order, tick_s = PCAP[magic]
        header = (dpkt.pcap.LEFileHdr if self._order == "<" else dpkt.pcap.FileHdr)(data[at : at + 24])
        self._interfaces = [CaptureInterface(header.linktype & 0xFFFF, tick_s=tick_s)]  # the upper bits are the FCS's
        self._walk = self._records
        return at + 24

    def _records(self, data: bytes, at: int) -> Walk:
        unpack = struct.Struct(self._order + "III").unpack_from
        link, _, tick_s, _ = self._interfaces[0]
        size = len(data)
        while at + 16 <= size:
            seconds, ticks, length = unpack(data, at)
            if not 0 < length <= MAX_RECORD_BYTES:
                if starts_capture(data[at : at + 4]):
                    self._walk = self._header
                    break
                if length:
                    raise self._damaged(at)
            end = at + 16 + length
            if end > size:
                self._needed = end - at
                break
            yield seconds + ticks * tick_s, link, data[at + 16 : end]
            at = end
        return at

    def _blocks(self, data: bytes, at: int) -> Walk:
        size = len(data)
        while at + 12 <= size:
            kind, length = struct.unpack_from(self._order + "II", data, at)
            if kind == SECTION:
                self._order = "<" if data[at + 8] == 0x4D else ">"
                (length,) = struct.unpack_from(self._order + "I", data, at + 4)
            if length % 4 or not 12 <= length <= MAX_RECORD_BYTES:
                raise self._damaged(at)
            if at + length > size:
                self._needed = length
                break
            try:
                frame = self._block(kind, data, at, at + length - 4)
            except (ValueError, IndexError, struct.error) as error:
                raise self._damaged(at) from error
            if frame:
                yield frame
            at += length
        return at

    def _block(self, kind: int, data: bytes, at: int, end: int) -> CapturedFrame | None:
        if kind in (PACKET, OLD_PACKET):
            layout = "IIII" if kind == PACKET else "H2xIII"
            interface, high, low, length = struct.unpack_from(self._order + layout, data, at + 8)
            if at + 28 + length > end:
                raise ValueError("a packet overruns its block")
            link, _, tick_s, offset_s = self._interfaces[interface]
            self._seconds = (high << 32 | low) * tick_s + offset_s
            return self._seconds, link, data[at + 28 : at + 28 + length]
        if kind == SIMPLE_PACKET:  # it has no time of its own
            (length,) = struct.unpack_from(self._order + "I", data, at + 8)
            link, snap_bytes, _, _ = self._interfaces[0]
            return self._seconds, link, data[at + 12 : min(end, at + 12 + min(length, snap_bytes or length))]
        if kind == SECTION:
            self._interfaces = []
        elif kind == INTERFACE:
            if len(self._interfaces) == MAX_INTERFACES:
                raise ValueError("too many interfaces")
            self._interfaces.append(_interface(data[at : end + 4], self._order))
        return None


def _interface(block: bytes, order: str) -> CaptureInterface:
    from dpkt import UnpackError, pcapng

    try:
        header = (pcapng.InterfaceDescriptionBlockLE if order == "<" else pcapng.InterfaceDescriptionBlock)(block)
    except UnpackError as error:
        raise ValueError(error) from error
    options = {option.code: option.data for option in header.opts}
    resolution = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\x06")[0]
    (offset_s,) = struct.unpack(order + "q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8)))
    tick_s = (2.0 if resolution & 0x80 else 10.0) ** -(resolution & 0x7F)
    return CaptureInterface(header.linktype, header.snaplen, tick_s, offset_s)
