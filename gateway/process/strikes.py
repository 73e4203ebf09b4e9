"""Finds a message that kills the process, by a decoder's crash or a lack of memory. It would come again for ever."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

MOST_STRIKES = 3
REMEMBERED = 16
FILE_BYTES = 1024  # it is overwritten in place, since ext4 takes a truncation as a reason to write to the card


class Strikes:
    """The file is not synced: it need outlast only the process. Only redelivered messages come here."""

    def __init__(self, path: Path) -> None:
        self._path, self._alone = path, threading.Lock()
        self._strikes: dict[str, int] = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            strikes = msgspec.json.decode(path.read_bytes(), type=dict[str, int])
            self._strikes = dict(list(strikes.items())[-REMEMBERED:])

    @contextmanager
    def handling(self, key: str) -> Iterator[bool]:
        """One message at a time. Gives whether the process has already ended too often with this one in hand."""
        with self._alone:
            self._strikes[key] = self._strikes.pop(key, 0) + 1
            self._save()
            yield self._strikes[key] > MOST_STRIKES
            del self._strikes[key]
            self._save()

    def _save(self) -> None:
        with suppress(OSError), os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(msgspec.json.encode(self._strikes).ljust(FILE_BYTES))
