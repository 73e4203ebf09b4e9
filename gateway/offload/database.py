"""The outbox's SQLite file. One thread at a time uses it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from gateway.errors import OfframpError
from gateway.model.route import Route
from gateway.offload.row import Row
from gateway.process.state import set_aside

FORMAT = 1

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
PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8000000;"


def is_damage(error: Exception) -> bool:
    """As against a disk that is full or read-only, which SQLite reports with a subclass."""
    return type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            try:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version not in (0, FORMAT):
                    raise OfframpError(f"{self.path}: it has format {version}, not {FORMAT}; upgrade Offramp")
                db.executescript(PRAGMAS if version else PRAGMAS + SCHEMA)
            except Exception:
                db.close()
                raise
            self._connection = db
        return self._connection

    def load(self) -> tuple[list[Row], dict[str, Route], float]:
        """Every row, oldest first, with their routes and the running clock."""
        decode = msgspec.msgpack.Decoder(Row).decode
        rows = [decode(row) for (row,) in self._db.execute("SELECT row FROM rows ORDER BY number")]
        stored = dict(self._db.execute("SELECT key, route FROM routes"))
        if not stored.keys() >= (used := {row.route for row in rows}):
            raise sqlite3.DatabaseError("a row has no route")
        routes = {key: msgspec.msgpack.decode(stored[key], type=Route) for key in used}
        return rows, routes, self._db.execute("SELECT max(running_s) FROM clock").fetchone()[0] or 0.0

    @contextmanager
    def transaction(self, running_s: float) -> Iterator[None]:
        db = self._db
        db.execute("BEGIN")
        with db:
            changes = db.total_changes
            yield
            if db.total_changes != changes:
                db.execute("UPDATE clock SET running_s = ?", (running_s,))

    def insert(self, number: int, row: bytes, data: bytes, route_key: str, route: Route) -> None:
        if not self._db.execute("SELECT 1 FROM routes WHERE key = ?", (route_key,)).fetchone():
            self._db.execute("INSERT INTO routes VALUES (?, ?)", (route_key, msgspec.msgpack.encode(route)))
        self._db.execute("INSERT OR REPLACE INTO rows VALUES (?, ?)", (number, row))
        self._db.execute("INSERT OR REPLACE INTO payloads VALUES (?, ?)", (number, data))

    def update(self, number: int, row: bytes) -> None:
        self._db.execute("UPDATE rows SET row = ? WHERE number = ?", (row, number))

    def delete(self, number: int) -> None:
        self._db.execute("DELETE FROM rows WHERE number = ?", (number,))
        self._db.execute("DELETE FROM payloads WHERE number = ?", (number,))

    def touch(self) -> None:
        self._db.execute("UPDATE clock SET running_s = running_s")

    def payload(self, number: int) -> bytes | None:
        found = self._db.execute("SELECT data FROM payloads WHERE number = ?", (number,)).fetchone()
        return bytes(found[0]) if found else None

    def start_afresh(self) -> None:
        """Keep a damaged file, with its log, under another name."""
        if self._connection:
            self._connection.close()
            self._connection = None
        aside = set_aside(self.path)
        for suffix in ("-wal", "-shm"):
            if (companion := Path(f"{self.path}{suffix}")).exists():
                companion.rename(f"{aside}{suffix}")
