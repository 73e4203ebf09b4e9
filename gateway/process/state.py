"""The state folder: one gateway's own, with small records that are replaced in one step."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from gateway.errors import OfframpError, UsageError
from gateway.process.logs import log

FORMAT = 1
UNSYNCED_BYTES = 1024  # such a file is overwritten in place: ext4 takes a truncation as a reason to write to the card

Record = TypeVar("Record")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that then replaces `path` in one step. After a power cut, `path` is the old file or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        yield file
    move_into_place(partial, path)


def move_into_place(partial: Path, path: Path) -> None:
    _sync(partial)
    partial.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def set_aside(path: Path) -> Path:
    """Move a damaged file out of the way. It is never deleted."""
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    path.rename(aside)
    log.error("set a damaged file aside", file=str(aside))
    return aside


class StateFolder:
    """The folder in which a gateway keeps its records between runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise UsageError(f"state_dir: {path}: {error.strerror}") from None
            log.error("cannot make the state folder", folder=str(path), problem=error.strerror)
            return  # classifying needs no disk
        self._lock = os.open(path, os.O_RDONLY)  # locking the folder itself needs no room on the disk
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OfframpError(f"{path}: another gateway is using this state folder; give each its own") from None
        found = self.read("format", int)
        if found is None:
            self.write("format", FORMAT)
        elif found != FORMAT:
            raise OfframpError(f"{path}: it has format {found}, and this Offramp reads {FORMAT}; upgrade Offramp")

    def read(self, name: str, kind: type[Record]) -> Record | None:
        path = self.path / f"{name}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            with suppress(OSError):
                set_aside(path)
            return None

    def was_damaged(self, name: str) -> bool:
        return any(self.path.glob(f"{name}.json.damaged-*"))

    def write(self, name: str, record: object) -> bool:
        """Whether the disk took it. It waits for the disk, so call it off the event loop."""
        try:
            with replacing(self.path / f"{name}.json") as file:
                file.write(msgspec.json.encode(record))
        except OSError as error:
            log.error("cannot write to the state folder", record=name, problem=error.strerror)
            return False
        return True

    def read_unsynced(self, name: str, kind: type[Record]) -> Record | None:
        """A power cut can leave such a record torn, which is no damage."""
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / f"{name}.json").read_bytes(), type=kind)
        return None

    def write_unsynced(self, name: str, record: object) -> None:
        """For a small record that changes often, and need outlast only the process. It does not wait for the disk."""
        path, flags = self.path / f"{name}.json", os.O_WRONLY | os.O_CREAT
        with suppress(OSError), os.fdopen(os.open(path, flags, 0o600), "wb") as file:
            file.write(msgspec.json.encode(record).ljust(UNSYNCED_BYTES))
