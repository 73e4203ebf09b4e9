"""Keeps uncertain samples until their final results are with the broker. Rows are in memory, and payloads on disk."""

import asyncio
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from gateway.model.route import Route
from gateway.offload.database import ERRORS, Contents, Database, is_damage
from gateway.offload.row import Stored
from gateway.process.alarms import Alarms
from gateway.process.lifetime import Chore, spawn, until
from gateway.process.service import watched
from gateway.settings.daemon import OutboxSettings

CLOCK_SAVED_EVERY_S = 300
DISK_RETRY_S = 3
ERASED_WITHIN_S = 1
DELETED_AT_ONCE_BYTES = 1_000_000
READ_TOGETHER_BYTES = 16_000
ROW_OVERHEAD_BYTES = 1024  # on disk

Write = Callable[[], bool]  # whether the disk has the row
Value = TypeVar("Value")


class Outbox:
    """The stored rows, oldest first. While the disk fails, new rows are not stored, and the disk is tried again.

    `on_found` is called for each row that an earlier process left, once the file can be read.
    """

    def __init__(
        self, path: Path, settings: OutboxSettings, alarms: Alarms, on_found: Callable[[Stored], None]
    ) -> None:
        self.settings, self._alarms, self._on_found = settings, alarms, on_found
        self.rows: OrderedDict[str, Stored] = OrderedDict()
        self.routes: dict[str, Route] = {}
        self.size_bytes = 0
        self._pipeline_rows: Counter[str] = Counter()
        self._pipeline_bytes: Counter[str] = Counter()
        self._database = Database(path)
        self._thread = ThreadPoolExecutor(1, "outbox")
        self._changes: list[tuple[Write, asyncio.Future[bool]]] = []
        self._wanted: list[tuple[int, asyncio.Future[bytes | None]]] = []  # small payloads, by their rows' numbers
        self._deletions: deque[Stored] = deque()  # kept until the disk has taken them
        self._writer, self._retrier = Chore(self._commit_all), Chore(self._retry)
        self._eraser = Chore(self._erase, ERASED_WITHIN_S)
        self._loaded = False
        self._next_number, self._last_stored = 1, 0
        self._room_bytes = self._lacking_bytes = 0  # on the disk; what the last sample that did not fit needed
        self._damage: str | None = None
        self._clock_offset_s, self._clock_saved_s = -time.monotonic(), 0.0

    def load(self) -> None:
        try:
            self._adopt(*self._load())
        except ERRORS as error:
            self._report(error)
        self._alarms.set("outbox damaged", self._damage)

    def running_s(self) -> float:
        """A clock that stands still while the gateway is off, and never jumps."""
        return time.monotonic() + self._clock_offset_s

    def has_room(self, size_bytes: int, rows: int = 1) -> bool:
        most = self.settings
        return len(self.rows) + rows <= most.max_samples and self.size_bytes + size_bytes <= most.max_bytes

    def crowding_out(self, pipeline: str) -> str | None:
        """The pipeline with the largest share of the outbox, if that is over twice this one's."""

        def share(name: str) -> float:
            most = self.settings
            return max(self._pipeline_rows[name] / most.max_samples, self._pipeline_bytes[name] / most.max_bytes)

        largest = max(self._pipeline_rows, key=share, default=pipeline)
        return largest if share(largest) > 2 * share(pipeline) else None

    def add(self, row: Stored, data: bytes, route: Route | None) -> asyncio.Future[bool]:
        """The future says whether the disk has it. Either way it is in `rows` until it is removed."""
        if self._loaded:  # else its number could be that of a row in the file
            row.number, self._next_number = self._next_number, self._next_number + 1
        self.rows[row.key] = row
        if route:
            self.routes[row.route] = route
        self._count(row, 1)
        return self._write(partial(self._insert, row.number, msgspec.msgpack.encode(row), data, route))

    def update(self, row: Stored) -> asyncio.Future[bool]:
        return self._write(partial(self._database.update, row.number, msgspec.msgpack.encode(row)))

    def remove(self, row: Stored) -> None:
        del self.rows[row.key]
        self._count(row, -1)
        if row.number:
            self._deletions.append(row)
            self._writer.request()

    async def payload(self, row: Stored) -> bytes | None:
        """None if the disk has lost it."""
        if not row.number:
            return None
        if self._changes and row.number > self._last_stored:
            await asyncio.shield(self._changes[-1][1])  # its own insertion may be among them
        if row.size_bytes > READ_TOGETHER_BYTES:
            return await self._on_disk(partial(self._database.payload, row.number))
        if not self._wanted:
            spawn(self._read_wanted())
        read: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((row.number, read))
        return await read

    async def _read_wanted(self) -> None:
        """Small payloads share one trip to the outbox's thread, which costs more than reading them."""
        wanted, self._wanted = self._wanted, []
        payloads = await self._on_disk(lambda: [self._database.payload(number) for number, _ in wanted])
        for (_, read), payload in zip(wanted, payloads or [None] * len(wanted), strict=True):
            if not read.cancelled():
                read.set_result(payload)

    def save_clock(self) -> None:
        if self.rows and self.running_s() - self._clock_saved_s > CLOCK_SAVED_EVERY_S:
            self._write(self._database.touch)

    async def flush(self, timeout_s: float) -> None:
        await until(lambda: not self._writer.running, timeout_s)
        if self._eraser.requested:
            await self._erase()

    def _count(self, row: Stored, sign: int) -> None:
        self.size_bytes += sign * row.size_bytes
        self._pipeline_rows[row.pipeline] += sign
        self._pipeline_bytes[row.pipeline] += sign * row.size_bytes

    def _adopt(self, rows: list[Stored], routes: dict[str, Route], running_s: float) -> None:
        self._loaded, self._last_stored = True, rows[-1].number if rows else 0
        self._next_number = self._last_stored + 1
        self._clock_offset_s += max(0.0, running_s - self.running_s())
        self._clock_saved_s = self.running_s()
        self.routes |= routes
        for row in rows:
            if row.key in self.rows:
                self._deletions.append(row)
                continue
            self.rows[row.key] = row
            self._count(row, 1)
            self._on_found(row)
        self._eraser.request()

    def _write(self, change: Write) -> asyncio.Future[bool]:
        committed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if self._loaded:
            self._changes.append((change, committed))
            self._writer.request()
        else:
            committed.set_result(False)
        return committed

    async def _commit_all(self) -> None:
        """Whatever gathers during one commit shares the next, so a burst costs few waits for the disk."""
        outcomes: list[bool] | None = []
        while self._changes or (self._deletions and outcomes is not None):
            changes, self._changes, deletions = self._changes, [], self._next_deletions()
            self._clock_saved_s = self.running_s()
            last_number = self._next_number - 1
            outcomes = await self._on_disk(partial(self._commit, [change for change, _ in changes], deletions))
            if outcomes is None:
                self._deletions += [row for row in deletions if row.number <= self._last_stored]
            else:
                self._last_stored = last_number
                self._report("the disk is full" if self._lacking_bytes else None)
                if deletions:
                    self._eraser.request()
            for (_, committed), outcome in zip(changes, outcomes or [False] * len(changes), strict=True):
                committed.set_result(outcome)

    def _next_deletions(self) -> list[Stored]:
        """A few at a time: overwriting a sample takes as much room in SQLite's log as storing it did."""
        rows, size_bytes = [], 0
        while self._deletions and size_bytes < DELETED_AT_ONCE_BYTES:
            rows.append(self._deletions.popleft())
            size_bytes += rows[-1].size_bytes
        return rows

    async def _erase(self) -> None:
        await self._on_disk(self._database.erase_deleted)

    async def _on_disk(self, work: Callable[[], Value]) -> Value | None:
        """None if the disk failed."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._attempt, work)
        except ERRORS as error:
            self._report(error)
            return None
        finally:
            self._alarms.set("outbox damaged", self._damage)

    def _report(self, problem: object) -> None:
        self._alarms.set("outbox", f"{self._database.path}: {problem}" if problem else None)
        if problem:
            self._retrier.request()

    async def _retry(self) -> None:
        while "outbox" in self._alarms.active:
            await asyncio.sleep(DISK_RETRY_S)
            if not self._loaded and (contents := await self._on_disk(self._load)):
                self._adopt(*contents)
            if self._loaded:
                await self._erase()  # which frees the log's room
            await self._write(self._look_for_room if self._lacking_bytes else self._database.touch)

    # On the outbox's thread.

    def _attempt(self, work: Callable[[], Value]) -> Value:
        with watched("the outbox's disk"):
            try:
                return work()
            except ERRORS as error:
                self._database.close()
                if self._loaded and is_damage(error):
                    rows = [row for row in list(self.rows.values()) if row.number]
                    self._rebuild(error, (rows, self.routes, self.running_s()))
                raise

    def _load(self) -> Contents:
        try:
            return self._database.load()
        except ERRORS as error:
            if not is_damage(error):
                raise
            self._rebuild(error, contents := self._database.salvage())
            return contents

    def _rebuild(self, error: Exception, contents: Contents) -> None:
        self._database.rebuild(*contents)
        self._damage = f"{self._database.path} was set aside, and {len(contents[0])} rows were saved from it: {error}"

    def _commit(self, changes: list[Write], deletions: list[Stored]) -> list[bool]:
        with self._database.transaction(self.running_s()):
            self._room_bytes = self._database.room_bytes()
            outcomes = [change() for change in changes]
            for row in deletions:
                self._database.delete(row.number)
        return outcomes

    def _look_for_room(self) -> bool:
        if self._room_bytes >= self._lacking_bytes:
            self._lacking_bytes = 0
        return True

    def _insert(self, number: int, row: bytes, data: bytes, route: Route | None) -> bool:
        size_bytes = 2 * (len(data) + ROW_OVERHEAD_BYTES)  # in the log, and then in the file
        if size_bytes > self._room_bytes:
            self._lacking_bytes = size_bytes
            return False
        self._room_bytes -= size_bytes
        self._database.insert(number, row, data, route)
        return True
