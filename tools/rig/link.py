"""A loopback TCP proxy that stands in for a network link: slow, far away, cut, or silently dead."""

import asyncio
import threading
import time
from contextlib import suppress

UP, DOWN = "up", "down"
SLICES_PER_S = 20  # a slow link passes small pieces often, as a real one does
PIECES_IN_FLIGHT = 256


class Link:
    """Clients connect to `url`. Every attribute may be changed while it runs.

    `bytes_per_s` holds in each direction, for all connections together, and `delay_s` is one way.
    """

    def __init__(self, target_port, bytes_per_s=None, delay_s=0.0):
        self.target_port, self.bytes_per_s, self.delay_s = target_port, bytes_per_s, delay_s
        self.bytes = {UP: 0, DOWN: 0}  # delivered; up is from the clients
        self.connections = 0
        self.replace_down = (b"", b"")  # bytes from the target, and what the client gets in their place
        self.lifetime_s = None  # after which each new connection is cut
        self._refusing = self._dropping = False
        self._open, self._dead = set(), set()
        self._free_s = {UP: 0.0, DOWN: 0.0}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._join, "127.0.0.1", 0, backlog=1024))
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def cut(self, stay_down=False):
        """End every connection. With `stay_down`, end each new one too, until `restore`."""
        self._refusing = stay_down
        self._run(self._abort_all())

    def drop(self):
        """Swallow all traffic and close nothing. The connections that this touches stay dead after `restore`."""
        self._dropping = True
        self._dead.update(self._open.copy())

    def restore(self):
        self._refusing = self._dropping = False

    def close(self):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def inspector(self):
        """For one connection: from a client's bytes to those that pass. It raises `ConnectionError` to hang up."""
        return bytes

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _abort_all(self):
        for writer in list(self._open):
            writer.transport.abort()

    async def _shut_down(self):
        self._server.close()
        await self._abort_all()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _join(self, from_client, to_client):
        self.connections += 1
        writers = [to_client]
        with suppress(OSError, asyncio.CancelledError):
            if not self._refusing:
                from_target, to_target = await asyncio.open_connection("127.0.0.1", self.target_port)
                writers.append(to_target)
                self._open.update(writers)
                if self.lifetime_s:
                    self._loop.call_later(self.lifetime_s, to_client.transport.abort)
                if self._dropping:
                    self._dead.update(writers)
                await asyncio.gather(self._carry(from_client, to_target, UP), self._carry(from_target, to_client, DOWN))
        for writer in writers:
            writer.transport.abort()
            self._open.discard(writer), self._dead.discard(writer)

    async def _carry(self, reader, writer, direction):
        pieces = asyncio.Queue(PIECES_IN_FLIGHT)
        await asyncio.gather(self._take(reader, pieces, direction), self._give(pieces, writer, direction))

    async def _take(self, reader, pieces, direction):
        inspect = self.inspector() if direction == UP else lambda piece: piece.replace(*self.replace_down)
        with suppress(OSError):
            while piece := await reader.read(max(1, int((self.bytes_per_s or 2**22) / SLICES_PER_S))):
                if rate := self.bytes_per_s:
                    self._free_s[direction] = max(self._free_s[direction], time.monotonic()) + len(piece) / rate
                    await asyncio.sleep(self._free_s[direction] - time.monotonic())
                if piece := inspect(piece):
                    await pieces.put((time.monotonic() + self.delay_s, piece))
        await pieces.put((time.monotonic() + self.delay_s, b""))

    async def _give(self, pieces, writer, direction):
        piece = None
        while piece != b"":
            due_s, piece = await pieces.get()
            await asyncio.sleep(due_s - time.monotonic())
            if writer in self._dead or writer.is_closing():
                continue
            self.bytes[direction] += len(piece)
            writer.write(piece)
            with suppress(OSError):
                await writer.drain()
        if writer not in self._dead:
            writer.close()
