"""The outbox's SQLite file. One thread at a time uses it."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import TypeVar

import msgspec

from gateway.errors import OfframpError
from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.offload.row import Forward, Row, Stored
from gateway.process.memory import reserved
from gateway.process.state import set_aside

FORMAT = 2  # format 1 differs only in having further fields in a `Forward`
SPARE_BYTES = 40_000_000  # of the disk, left free: deleting a row needs room too, and so do the broker and the logs
SHRINK_OVER_BYTES = 32_000_000
PAYLOAD_COPIES = 3  # that Python and SQLite make between them, as a payload is written or read

# Payloads are written once, in a table of their own: updating a field beside one would rewrite it.
SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE rows (number INTEGER PRIMARY KEY, row BLOB NOT NULL);
CREATE TABLE payloads (number INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE routes (key TEXT PRIMARY KEY, route BLOB NOT NULL);
CREATE TABLE clock (running_s REAL NOT NULL);
INSERT INTO clock VALUES (0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
PRAGMAS = """
PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8000000; PRAGMA temp_store = MEMORY;
"""
# How SQLite says that the disk is at fault, and not the file. Python 3.10 does not pass on its error codes.
DISK_FAULTS = ("is full", "I/O error", "readonly", "unable to open", "locked", "locking")
ERRORS = (sqlite3.Error, OSError, UnicodeError, msgspec.DecodeError)

Record = TypeVar("Record")
Contents = tuple[list[Stored], dict[str, Route], float]  # the rows, oldest first, their routes, and the running clock


def is_damage(error: Exception) -> bool:
    return not (isinstance(error, OSError) or any(fault in str(error) for fault in DISK_FAULTS))


def _with_checksum(content: bytes) -> bytes:
    """SQLite checks its pages' structure and not their content, and a worn SD card changes both."""
    return content + zlib.crc32(content).to_bytes(4, "little")


def _checked(stored: object) -> bytes:
    if not isinstance(stored, bytes) or zlib.crc32(content := stored[:-4]).to_bytes(4, "little") != stored[-4:]:
        raise sqlite3.DatabaseError("a record does not match its checksum")
    return content


def _route(stored: object) -> Route:
    return msgspec.msgpack.decode(_checked(stored), type=Route)


class _LoadedRow(Row):
    rule: msgspec.Raw  # type: ignore[assignment]  # until `_row` has replaced it


class _Kind(msgspec.Struct):
    forward: bool = False


_decode_kind, _decode_row = msgspec.msgpack.Decoder(_Kind).decode, msgspec.msgpack.Decoder(_LoadedRow).decode
_decode_rule = lru_cache(1024)(msgspec.msgpack.Decoder(Rule).decode)


def _row(stored: object) -> Stored:
    """Rows share their few rules and names. A copy for each would double a full outbox's memory and loading time."""
    content = _checked(stored)
    if _decode_kind(content).forward:
        return msgspec.msgpack.decode(content, type=Forward)
    loaded = _decode_row(content)
    row: Row = loaded
    row.rule, row.pipeline, row.route = _decode_rule(bytes(loaded.rule)), intern(row.pipeline), intern(row.route)
    row.failures = row.failures or 0
    return row


class Database:
    """The outbox's tables. Each record in them has a checksum."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rebuilt = path.with_name(f"{path.name}.rebuilt")
        self._connection: sqlite3.Connection | None = None
        self._older_format = False
        self._vacuumed = False  # until then, free pages may hold samples that format 1 deleted without overwriting

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._rebuilt.exists() and not self.path.exists():
                self._rebuilt.rename(self.path)
            db = sqlite3.connect(self.path, timeout=1, isolation_level=None, check_same_thread=False)
            try:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if not 0 <= version <= FORMAT:
                    raise OfframpError(f"{self.path}: it has format {version}, not {FORMAT}; upgrade Offramp")
                db.executescript(PRAGMAS if version else PRAGMAS + SCHEMA)
                self._older_format = 0 < version < FORMAT
            except Exception:
                db.close()
                raise
            self._connection = db
        return self._connection

    def close(self) -> None:
        """The next use opens it again, which is how a disk that was read-only is found to be writable."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def load(self) -> Contents:
        rows = [_row(stored) for (stored,) in self._db.execute("SELECT row FROM rows ORDER BY number")]
        stored = dict(self._db.execute("SELECT key, route FROM routes"))
        routes = {key: _route(stored.get(key)) for key in {row.route for row in rows if row.route}}
        (running_s,) = self._db.execute("SELECT total(running_s) FROM clock").fetchone()
        return rows, routes, running_s

    def room_bytes(self) -> int:
        disk = os.statvfs(self.path.parent)
        spare_bytes = min(SPARE_BYTES, disk.f_blocks * disk.f_frsize // 4)
        log = Path(f"{self.path}-wal")  # all that it holds may yet be copied into the file
        owed_bytes = log.stat().st_size if log.exists() else 0
        return max(0, disk.f_bavail * disk.f_frsize - spare_bytes - owed_bytes) + self._pages_bytes("freelist_count")

    @contextmanager
    def transaction(self, running_s: float) -> Iterator[None]:
        db = self._db
        db.execute("BEGIN")
        with db:
            changes = db.total_changes
            yield
            if db.total_changes != changes:
                db.execute("UPDATE clock SET running_s = ?", (running_s,))
                if self._older_format:
                    db.execute(f"PRAGMA user_version = {FORMAT}")

    def insert(self, number: int, row: bytes, data: bytes | None, route: Route | None) -> None:
        if route and not self._db.execute("SELECT 1 FROM routes WHERE key = ?", (route.key,)).fetchone():
            packed = msgspec.msgpack.encode(route)
            self._db.execute("INSERT INTO routes VALUES (?, ?)", (route.key, _with_checksum(packed)))
        self._db.execute("INSERT OR REPLACE INTO rows VALUES (?, ?)", (number, _with_checksum(row)))
        if data is not None:
            with reserved(PAYLOAD_COPIES * len(data)):
                self._db.execute("INSERT OR REPLACE INTO payloads VALUES (?, ?)", (number, _with_checksum(data)))

    def update(self, number: int, row: bytes) -> bool:
        """Whether the row is here."""
        return self._db.execute("UPDATE rows SET row = ? WHERE number = ?", (_with_checksum(row), number)).rowcount > 0

    def delete(self, number: int) -> None:
        self._db.execute("DELETE FROM rows WHERE number = ?", (number,))
        self._db.execute("DELETE FROM payloads WHERE number = ?", (number,))

    def touch(self) -> bool:
        self._db.execute("UPDATE clock SET running_s = running_s")
        return True

    def payload(self, number: int) -> bytes | None:
        """None if it is gone or has changed, which costs only its own sample."""
        query = "SELECT {} FROM payloads WHERE number = ?"
        (size_bytes,) = self._db.execute(query.format("total(length(data))"), (number,)).fetchone()
        with reserved(PAYLOAD_COPIES * int(size_bytes)):
            found = self._db.execute(query.format("data"), (number,)).fetchone()
            with suppress(sqlite3.DatabaseError):
                return _checked(found and found[0])
        return None

    def erase_deleted(self) -> None:
        """SQLite overwrites a deleted sample in its file, but its log holds a copy until the log is emptied.

        Once no row is left, this also gives back the room that a long outage took.
        """
        empty = not self._db.execute("SELECT 1 FROM rows").fetchone()
        if empty and self._pages_bytes("freelist_count") > (SHRINK_OVER_BYTES if self._vacuumed else 0):
            self._db.executescript("DELETE FROM routes; VACUUM;")
        self._vacuumed |= empty
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def salvage(self) -> Contents:
        """What can still be read of a damaged file, from both ends of each table."""
        rows = {row.number: row for row in self._readable("row", _row)}
        routes = {route.key: route for route in self._readable("route", _route)}
        kept = [row for _, row in sorted(rows.items()) if row.route in routes or not row.route]
        return kept, routes, max((row.born_s for row in kept), default=0.0)

    def rebuild(self, rows: list[Stored], routes: Mapping[str, Route], running_s: float) -> None:
        """Set a damaged file aside, for a new one with these rows and no payloads: each still gets a final result."""
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._rebuilt}{suffix}").unlink(missing_ok=True)
        with closing(Database(self._rebuilt)) as new, new.transaction(running_s):
            for row in rows:
                new.insert(row.number, msgspec.msgpack.encode(row), None, routes.get(row.route))
        aside = set_aside(self.path)
        for suffix in ("-wal", "-shm"):
            if (companion := Path(f"{self.path}{suffix}")).exists():
                companion.rename(f"{aside}{suffix}")
        self._rebuilt.rename(self.path)

    def _readable(self, column: str, decode: Callable[[object], Record]) -> Iterator[Record]:
        """One at a time: a cursor reads ahead, and would lose the last good record before a bad page."""
        for beyond, order, at in ((">", "ASC", -1), ("<", "DESC", 2**62)):
            query = f"SELECT rowid, {column} FROM {column}s WHERE rowid {beyond} ? ORDER BY rowid {order} LIMIT 1"
            with suppress(*ERRORS):
                while found := self._db.execute(query, (at,)).fetchone():
                    at = found[0]
                    with suppress(*ERRORS):
                        yield decode(found[1])

    def _pages_bytes(self, pragma: str) -> int:
        (pages,), (page_bytes,) = (self._db.execute(f"PRAGMA {name}").fetchone() for name in (pragma, "page_size"))
        return int(pages * page_bytes)
