"""The hub's folder, which holds one SQLite file."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

from gateway.errors import OfframpError, UsageError
from gateway.process.alarms import Alarms
from gateway.process.service import watched

FORMAT = 1
FILE = "hub.db"
LIMITED_TABLES = ("alerts", "history", "samples")
ROW_BYTES = 400  # about what a row and its indexes take, beside its picture or sample
RETRY_S = 2

USAGE_TRIGGERS = """
CREATE TRIGGER {table}_added AFTER INSERT ON {table} BEGIN
    INSERT INTO usage VALUES ('{table}', new.gateway, 1, new.size_bytes)
    ON CONFLICT (kind, gateway) DO UPDATE SET count = count + 1, size_bytes = size_bytes + new.size_bytes;
END;
CREATE TRIGGER {table}_resized AFTER UPDATE OF size_bytes ON {table} BEGIN
    UPDATE usage SET size_bytes = size_bytes + new.size_bytes - old.size_bytes
    WHERE kind = '{table}' AND gateway = new.gateway;
END;
CREATE TRIGGER {table}_deleted AFTER DELETE ON {table} BEGIN
    UPDATE usage SET count = count - 1, size_bytes = size_bytes - old.size_bytes
    WHERE kind = '{table}' AND gateway = old.gateway;
END;
"""
# With secure_delete, a picture that has passed its limit is overwritten, and not only unlisted.
WRITER_PRAGMAS = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 8000000;
"""

Outcome = TypeVar("Outcome")
Work = Callable[[sqlite3.Connection], Outcome]


def open_to_read(folder: Path) -> sqlite3.Connection:
    """Safe while a hub is running on the folder."""
    if not (folder / FILE).exists():
        raise UsageError(f"{folder}: no hub has stored anything here yet")
    return _connect(folder / FILE, "PRAGMA query_only = ON")


def open_to_write(folder: Path) -> sqlite3.Connection:
    (folder / FILE).touch(mode=0o600)
    return _connect(folder / FILE, WRITER_PRAGMAS)


def empty_log(db: sqlite3.Connection) -> None:
    """SQLite's write-ahead log still holds what has been deleted."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _connect(path: Path, pragmas: str) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise OfframpError(f"{path}: it has format {found}, and this Offramp reads {FORMAT}; upgrade Offramp")
        if not found:
            schema = (files(__package__) / "schema.sql").read_text("utf-8")
            triggers = "".join(USAGE_TRIGGERS.format(table=table) for table in LIMITED_TABLES)
            db.executescript(f"BEGIN; {schema} {triggers} PRAGMA user_version = {FORMAT}; COMMIT;")
        db.executescript(pragmas)
    except sqlite3.OperationalError as error:
        raise OfframpError(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise OfframpError(f"{path}: {error}; restore it from a backup, or move it away to start empty") from None
    db.row_factory = sqlite3.Row
    return db


class HubDatabase:
    """The running hub's database. One thread writes and another reads, so that a page never waits for the disk."""

    def __init__(self, folder: Path, alarms: Alarms) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._writer = open_to_write(folder)
        except BlockingIOError:
            raise OfframpError(f"{folder}: another hub is using this folder; give each its own") from None
        except OSError as error:
            raise UsageError(f"state_dir: {folder}: {error.strerror}") from None
        self._alarms = alarms
        self._reader = open_to_read(folder)
        self._writing, self._reading = ThreadPoolExecutor(1, "write"), ThreadPoolExecutor(1, "read")

    async def read(self, work: Work[Outcome]) -> Outcome:
        return await asyncio.get_running_loop().run_in_executor(self._reading, work, self._reader)

    async def write(self, work: Work[Outcome]) -> Outcome:
        """As one transaction, which is on the disk when this returns. While the disk fails, it keeps trying."""
        while True:
            try:
                outcome, changed = await asyncio.get_running_loop().run_in_executor(self._writing, self._commit, work)
            except sqlite3.OperationalError as error:
                self._alarms.set("disk", f"the hub cannot store anything ({error}); alerts wait at the broker")
                await asyncio.sleep(RETRY_S)
            else:
                if changed:
                    self._alarms.set("disk", None)
                return outcome

    def _commit(self, work: Work[Outcome]) -> tuple[Outcome, bool]:
        before = self._writer.total_changes
        with watched("the hub's database"), self._writer:
            return work(self._writer), self._writer.total_changes > before
