"""Finds a sample that kills the process, by a decoder's crash or a lack of memory. It would come again for ever."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.process.state import StateFolder

MOST_CRASHES = 3
REMEMBERED = 16
CRASHED_TOO_OFTEN = "the gateway has crashed or hung on it several times; it may need more memory"


class CrashCounter:
    """Counts how often the process has ended with each sample in hand."""

    def __init__(self, state: StateFolder, name: str) -> None:
        self._state, self._name, self._alone = state, name, threading.Lock()
        self._counts = dict(list((state.read_unsynced(name, dict[str, int]) or {}).items())[-REMEMBERED:])

    @contextmanager
    def handling(self, key: str) -> Iterator[bool]:
        """One sample at a time. Gives whether it has crashed too often. An exception counts as a crash."""
        with self._alone:
            self._counts[key] = self._counts.pop(key, 0) + 1
            self._state.write_unsynced(self._name, self._counts)
            yield self._counts[key] > MOST_CRASHES
            del self._counts[key]
            self._state.write_unsynced(self._name, self._counts)
