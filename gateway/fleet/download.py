"""Downloads bundles. Each chunk is retained on a topic of its own, so the gateway subscribes to fetch it."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gateway.fleet.push import CHUNK_BYTES, FleetTopics, chunk_count
from gateway.fleet.report import DownloadProgress
from gateway.fleet.store import BundleStore
from gateway.mqtt.connection import FILTERS_PER_SUBSCRIBE, Connection, ConnectionLost
from gateway.offload.dispatcher import Dispatcher
from gateway.process.lifetime import spawn, until, wait
from gateway.process.logs import log

QUICK_BATCH_S = 0.5  # more chunks are asked for at once only while they come this fast
WAITS_PER_BATCH = 9  # behind open requests, a download still gets a tenth of the time
SILENCE_S = 3  # a broker that sends next to nothing for this long does not have the chunk
SILENCE_BYTES = 500
LONGEST_BATCH_S = 300
RETRY_S = 5
REPORT_EVERY_S = 2


class Downloader:
    """Fetches pushed bundles over the uplink, where it has the lowest priority."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        topics: FleetTopics,
        store: BundleStore,
        on_progress: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self._uplink, self._offloader, self._topics = dispatcher.uplink, dispatcher.offloader, topics
        self._store, self._on_progress, self._on_end = store, on_progress, on_end
        self.progress: dict[str, DownloadProgress] = {}
        self.damaged: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._awaited: dict[str, tuple[int, asyncio.Future[bytes]]] = {}  # by topic, with the size to expect
        self._reported_s = 0.0

    def want(self, sizes: Mapping[str, int], own_files: Sequence[Path] = ()) -> None:
        """Fetch these, and no others."""
        for hash in set(self._tasks) - set(sizes):
            self._tasks.pop(hash).cancel()
            del self.progress[hash]
        for hash in set(sizes) - set(self._tasks) - self._store.whole:
            self.progress[hash] = DownloadProgress(0, sizes[hash])
            self._tasks[hash] = spawn(self._fetch(hash, sizes[hash], own_files))

    def receive(self, topic: str, payload: bytes) -> None:
        if topic in self._awaited:
            size_bytes, chunk = self._awaited[topic]
            if len(payload) == size_bytes and not chunk.done():
                chunk.set_result(payload)

    async def _fetch(self, hash: str, size_bytes: int, own_files: Sequence[Path]) -> None:
        store = self._store
        while hash not in store.whole:
            try:
                kept_bytes = await asyncio.to_thread(store.resume, hash, size_bytes)
                if not await asyncio.to_thread(store.copy_from, own_files, hash, size_bytes):
                    await self._pull(hash, kept_bytes, size_bytes)
                    # What an earlier run left may have been damaged by a power cut, so it starts again.
                    if not await asyncio.to_thread(store.finish, hash) and not kept_bytes:
                        self.damaged.add(hash)
                        break
            except OSError as error:
                if self.progress[hash].waits_for != "disk":
                    log.error("cannot store a pushed bundle", problem=str(error))
                self._note(hash, waits_for="disk")
                await asyncio.sleep(RETRY_S)
        del self._tasks[hash], self.progress[hash]
        self._on_end()

    async def _pull(self, hash: str, have_bytes: int, size_bytes: int) -> None:
        client, window, took_s = self._uplink.client, 1, 0.0
        while have_bytes < size_bytes:
            self._note(hash, have_bytes=have_bytes)
            if not await until(lambda: not self._offloader.awaits_replies(), WAITS_PER_BATCH * took_s):
                window = 1
            while not self._uplink.affords(min(window * CHUNK_BYTES, size_bytes - have_bytes)):
                self._note(hash, waits_for="budget")
                await asyncio.sleep(RETRY_S)
            self._note(hash, waits_for=None)
            while not (connection := client.connection):  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            first, began_s = have_bytes // CHUNK_BYTES, time.monotonic()
            numbers = range(first, min(first + window, chunk_count(size_bytes)))
            content = await self._batch(connection, hash, numbers, size_bytes)
            took_s = min(time.monotonic() - began_s, SILENCE_S)
            window = min(2 * window, FILTERS_PER_SUBSCRIBE) if took_s < QUICK_BATCH_S else max(window // 2, 1)
            await asyncio.to_thread(self._store.write, hash, have_bytes, content)
            have_bytes += len(content)

    async def _batch(self, connection: Connection, hash: str, numbers: range, size_bytes: int) -> bytes:
        """As many of these chunks, from the first, as come before the connection ends."""
        loop, traffic = asyncio.get_running_loop(), self._uplink.client.traffic
        topics = [self._topics.chunk(hash, number) for number in numbers]
        chunks: list[asyncio.Future[bytes]] = [loop.create_future() for _ in numbers]
        for topic, number, chunk in zip(topics, numbers, chunks, strict=True):
            self._awaited[topic] = min(CHUNK_BYTES, size_bytes - number * CHUNK_BYTES), chunk
        ends: list[asyncio.Future[Any]] = [asyncio.gather(*chunks), connection.closed]
        ended = asyncio.ensure_future(asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED))
        try:
            with suppress(ConnectionLost):
                await connection.subscribe(topics)
            began_s, heard_bytes = time.monotonic(), traffic.received_bytes
            # It stays subscribed, so a chunk that is missing comes as soon as it is published.
            while not await wait(ended, SILENCE_S):
                if traffic.received_bytes - heard_bytes < SILENCE_BYTES or time.monotonic() - began_s > LONGEST_BATCH_S:
                    self._note(hash, waits_for="chunks")
                heard_bytes = traffic.received_bytes
        finally:
            ended.cancel()
            for topic in topics:
                self._awaited.pop(topic, None)
                spawn(_unsubscribe(connection, topic))
        return b"".join(chunk.result() for chunk in takewhile(lambda chunk: chunk.done(), chunks))

    def _note(self, hash: str, **changes: object) -> None:
        old = self.progress[hash]
        self.progress[hash] = new = replace(old, **changes)
        if new.waits_for != old.waits_for or (new != old and time.monotonic() - self._reported_s > REPORT_EVERY_S):
            self._reported_s = time.monotonic()
            self._on_progress()


async def _unsubscribe(connection: Connection, topic: str) -> None:
    with suppress(ConnectionLost):
        if not connection.closed.done():
            await connection.unsubscribe([topic])
