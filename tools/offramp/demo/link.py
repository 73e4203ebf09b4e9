"""The demo's uplink: a loopback relay to the broker, which a visitor can cut."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class SwitchedLink:
    url: str

    def __init__(self, broker_url: str) -> None:
        self._broker = urlsplit(broker_url)
        self._up = asyncio.Event()
        self._up.set()
        self._relays: dict[asyncio.Task[None], socket.socket] = {}  # each with the gateway's end

    @property
    def up(self) -> bool:
        return self._up.is_set()

    def switch(self, up: bool) -> None:
        if up:
            self._up.set()
        elif self.up:
            self._up.clear()
            self._end_all()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["SwitchedLink"]:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            self._end_all()

    def _end_all(self) -> None:
        for relay, near in self._relays.items():
            # With a reset, as a failing network would. A broker that evicts a duplicate id closes in good order.
            with suppress(OSError):
                near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            relay.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays[relay] = writer.get_extra_info("socket")
        relay.add_done_callback(self._relays.pop)
        relay.add_done_callback(lambda _: writer.close())

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._up.wait()  # held and not refused, or the gateway would back off and keep the visitor waiting
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(self._broker.hostname, self._broker.port)
            await asyncio.gather(_pass_on(reader, far_writer), _pass_on(far_reader, writer))


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
