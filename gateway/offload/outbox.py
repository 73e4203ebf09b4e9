"""Keeps uncertain samples until their final results are with the broker. Rows are in memory, and payloads on disk."""

import asyncio
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.offload.database import Database, is_damage
from gateway.offload.row import Row
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.settings.daemon import OutboxSettings

CLOCK_SAVED_EVERY_S = 300
DISK_ERRORS = (sqlite3.Error, OSError, msgspec.DecodeError)

Change = Callable[[], None]


class Outbox:
    def __init__(self, path: Path, settings: OutboxSettings, alarms: Alarms) -> None:
        self.settings, self._alarms = settings, alarms
        self._database = Database(path)
        self._thread = ThreadPoolExecutor(1, "outbox")
        self._changes: list[tuple[Change, asyncio.Future[bool]]] = []
        self._writing = False
        rows, self.routes, running_s = self._load()
        self._clock_offset_s = running_s - time.monotonic()
        self._clock_saved_s = running_s
        rules: dict[Rule, Rule] = {}
        for row in rows:
            row.rule, row.late = rules.setdefault(row.rule, row.rule), True
        self.rows = OrderedDict((row.key, row) for row in rows)  # the oldest first
        self.size_bytes = sum(row.size_bytes for row in self.rows.values())
        self._next_number = rows[-1].number + 1 if rows else 1

    def running_s(self) -> float:
        """A clock that stands still while the gateway is off, and never jumps."""
        return time.monotonic() + self._clock_offset_s

    def has_room(self, size_bytes: int) -> bool:
        return len(self.rows) < self.settings.max_samples and self.size_bytes + size_bytes <= self.settings.max_bytes

    def add(self, row: Row, data: bytes, route: Route) -> asyncio.Future[bool]:
        """The future says whether the disk has it. Either way it is in `rows` until it is removed."""
        row.number, self._next_number = self._next_number, self._next_number + 1
        self.rows[row.key], self.routes[row.route] = row, route
        self.size_bytes += row.size_bytes
        packed = msgspec.msgpack.encode(row)
        return self._write(partial(self._database.insert, row.number, packed, data, row.route, route))

    def update(self, row: Row) -> asyncio.Future[bool]:
        return self._write(partial(self._database.update, row.number, msgspec.msgpack.encode(row)))

    def remove(self, row: Row) -> None:
        del self.rows[row.key]
        self.size_bytes -= row.size_bytes
        self._write(partial(self._database.delete, row.number))

    async def payload(self, row: Row) -> bytes | None:
        """None if the disk has lost it."""
        if self._changes:
            await asyncio.shield(self._changes[-1][1])  # its own insertion may be among them
        data: bytes | None = await self._on_disk(partial(self._database.payload, row.number))
        return data

    def save_clock(self) -> None:
        if self.rows and self.running_s() - self._clock_saved_s > CLOCK_SAVED_EVERY_S:
            self._write(self._database.touch)

    async def flush(self, timeout_s: float) -> None:
        await until(lambda: not self._writing, timeout_s)

    def _load(self) -> tuple[list[Row], dict[str, Route], float]:
        try:
            return self._database.load()
        except DISK_ERRORS as error:
            self._recover(error)
            self._report(error)
            return [], {}, 0.0

    def _write(self, change: Change) -> asyncio.Future[bool]:
        committed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._changes.append((change, committed))
        if not self._writing:
            self._writing = True
            spawn(self._commit_all())
        return committed

    async def _commit_all(self) -> None:
        """Whatever gathers during one commit shares the next, so a burst costs few waits for the disk."""
        while self._changes:
            changes, self._changes = self._changes, []
            self._clock_saved_s = self.running_s()
            done = await self._on_disk(partial(self._commit, [change for change, _ in changes]))
            if done:
                self._alarms.set("outbox", None)
            for _, committed in changes:
                committed.set_result(bool(done))
        self._writing = False

    def _commit(self, changes: list[Change]) -> bool:
        with self._database.transaction(self.running_s()):
            for change in changes:
                change()
        return True

    async def _on_disk(self, work: Callable[[], Any]) -> Any:
        """Its result, or None if the disk failed."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, work)
        except DISK_ERRORS as error:
            await loop.run_in_executor(self._thread, self._recover, error)
            self._report(error)
            return None

    def _recover(self, error: Exception) -> None:
        if is_damage(error):
            with suppress(OSError):
                self._database.start_afresh()

    def _report(self, error: Exception) -> None:
        if is_damage(error):
            self._alarms.set("outbox damaged", f"{self._database.path} was set aside: {error}")
        else:
            self._alarms.set("outbox", f"{self._database.path}: {error}")
