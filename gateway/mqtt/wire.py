"""paho as a protocol engine with no socket of its own: asyncio moves the bytes.

That makes connecting cancellable, TLS and back-pressure asyncio's job, and one system call serve many packets.
paho has no public hook for it, so this file, and no other, overrides a private method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion


class Wire:
    """The socket that paho sees."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._incoming = b""
        self._position = 0

    def feed(self, data: bytes) -> None:
        self._incoming, self._position = data, 0

    @property
    def unread(self) -> bool:
        return self._position < len(self._incoming)

    def recv(self, buffer_size: int) -> bytes:
        data = self._incoming[self._position : self._position + buffer_size]
        if not data:
            raise BlockingIOError
        self._position += buffer_size
        return data

    def send(self, buffer: bytes | bytearray) -> int:
        self._send(bytes(buffer))
        return len(buffer)

    def close(self) -> None:
        self.feed(b"")

    def fileno(self) -> int:
        return -1

    def setblocking(self, flag: bool) -> None:
        pass


class Engine(mqtt.Client):
    def __init__(self, wire: Wire, client_id: str, version_5: bool, persistent: bool) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if version_5 else not persistent,
            protocol=MQTTProtocolVersion.MQTTv5 if version_5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self._wire = wire
        self.max_inflight_messages = 0  # the caller keeps the window, at the size that the broker asks for

    def _create_socket(self) -> Any:
        return self._wire


@dataclass
class Traffic:
    """Running totals, before TLS and TCP add their share."""

    sent_bytes: int = 0
    received_bytes: int = 0
    writes: int = 0
    reads: int = 0
    connects: int = 0
    local_address: str | None = None  # these two are of the last connection
    broker_address: str | None = None
