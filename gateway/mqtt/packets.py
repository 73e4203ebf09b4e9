"""Splits a broker's bytes into packets, and reads the one kind that strangers write: PUBLISH.

paho would hold a message of any size, copy it once for each of its properties, and reject text that brokers pass on,
which leaves a persistent session stuck on that message for ever.
"""

import io
from collections.abc import Iterator

import msgspec

from gateway.varint import read_varint

PUBLISH = 3
LENGTH_BYTES = 4  # at most
HEAD_BYTES = 256_000  # what is kept of a packet that is over the limit: room for its topic and its id
MOST_PROPERTIES = 256  # any after these are skipped unread
USER_PROPERTY = 0x26
SUBSCRIPTION_ID = 0x0B
FIXED_BYTES = {0x01: 1, 0x02: 4, 0x23: 2}  # every other property of a PUBLISH starts with its length


class Malformed(Exception):
    pass


class Packet(msgspec.Struct, frozen=True, gc=False):
    header: bytes  # the type, the flags and the length
    body: bytes
    skipped_bytes: int = 0  # of the body's end


class Publish(msgspec.Struct, gc=False):
    topic: str
    payload: bytes  # empty if it was too large to keep
    size_bytes: int  # of the payload as it was sent
    qos: int
    packet_id: int
    retained: bool
    repeated: bool
    id: str | None  # the user property `id`


class Splitter:
    """Cuts a stream of bytes into MQTT packets."""

    def __init__(self) -> None:
        self._unread = b""  # the start of a header
        self._header = b""  # of the packet whose body is arriving
        self._body = io.BytesIO()  # grows in place, and gives up its bytes without a copy
        self._body_bytes = self._keep_bytes = self._arrived_bytes = 0

    @property
    def mid_packet(self) -> bool:
        return bool(self._header)

    def split(self, data: bytes, limit_bytes: int) -> Iterator[Packet]:
        """The packets that `data` completes. One with a payload far over the limit is never held whole."""
        data, self._unread, at = self._unread + data, b"", 0
        while at < len(data):
            if not self._header:
                try:
                    self._body_bytes, start = read_varint(data, at + 1, LENGTH_BYTES)
                except IndexError:
                    self._unread = data[at:]
                    return
                except OverflowError:
                    raise Malformed("a length has more than four bytes") from None
                if (end := start + self._body_bytes) <= len(data) and self._body_bytes <= limit_bytes:  # the usual case
                    yield Packet(data[at:start], data[start:end])
                    at = end
                    continue
                self._keep_bytes = self._body_bytes if self._body_bytes <= limit_bytes + HEAD_BYTES else HEAD_BYTES
                self._header, self._arrived_bytes, at = data[at:start], 0, start
            count = min(self._body_bytes - self._arrived_bytes, len(data) - at)
            if self._arrived_bytes < self._keep_bytes:
                self._body.write(data[at : at + min(count, self._keep_bytes - self._arrived_bytes)])
            self._arrived_bytes += count
            at += count
            if self._arrived_bytes == self._body_bytes:
                packet = Packet(self._header, self._body.getvalue(), self._body_bytes - self._keep_bytes)
                self._header, self._body = b"", io.BytesIO()
                yield packet


def read_publish(packet: Packet, version_5: bool) -> Publish:
    flags, body = packet.header[0], packet.body
    qos, size_bytes = flags >> 1 & 3, len(body) + packet.skipped_bytes
    topic, at = _counted(body, 0)
    packet_id, id = 0, None
    if qos:
        packet_id, at = int.from_bytes(body[at : at + 2], "big"), at + 2
    if version_5:
        try:
            length, at = read_varint(body, at, LENGTH_BYTES)
        except (IndexError, OverflowError):
            raise Malformed("a message is cut off") from None
        id, at = _find_id(body[at : at + length]) if length else None, at + length
    if qos > 1 or at > size_bytes:
        raise Malformed("a message is cut off, or has a QoS that was not asked for")
    payload = b"" if packet.skipped_bytes else body[at:]
    text = topic.decode(errors="replace")
    return Publish(text, payload, size_bytes - at, qos, packet_id, bool(flags & 1), bool(flags & 8), id)


def _find_id(properties: bytes) -> str | None:
    at = 0
    for _ in range(MOST_PROPERTIES):
        if at >= len(properties) or properties[at] == SUBSCRIPTION_ID:  # none was asked for
            break
        kind, at = properties[at], at + 1
        if kind in FIXED_BYTES:
            at += FIXED_BYTES[kind]
            continue
        name, at = _counted(properties, at)
        if kind == USER_PROPERTY:
            value, at = _counted(properties, at)
            if name == b"id" and at <= len(properties):
                return value.decode(errors="replace")
    return None


def _counted(data: bytes, at: int) -> tuple[bytes, int]:
    end = at + 2 + int.from_bytes(data[at : at + 2], "big")
    return data[at + 2 : end], end
