"""Keeps the resident size to what is in use, and bounds what all threads together use for large samples."""

import ctypes
import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.settings.runtime import cores

# Beside the gateway itself and a queue of the largest messages, this keeps the process under 410 MB.
SHARED_BYTES = 170_000_000
UNCOUNTED_BYTES = 6_000_000  # an ordinary frame needs less, and never waits behind a large one
TRIMMED_ABOVE_BYTES = 60_000_000

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
MAPPED_ABOVE_BYTES = 12_000_000  # above a decoded 1080p frame, whose memory is quicker to reuse than to map again
CORES_FOR_EACH_HEAP = 8

_changed = threading.Condition()
_waiting: deque[object] = deque()
_used_bytes = 0


def share_freed_memory() -> None:
    """Call before any thread starts. glibc would give each thread a heap that stays as large as it has ever been."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(M_ARENA_MAX, math.ceil(cores() / CORES_FOR_EACH_HEAP))
        set_option(M_MMAP_THRESHOLD, MAPPED_ABOVE_BYTES)
        set_option(M_TRIM_THRESHOLD, 2 * MAPPED_ABOVE_BYTES)


def return_freed_memory() -> None:
    """Loading a model leaves glibc holding several freed copies of its weights. Other C libraries have no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextmanager
def reserved(size_bytes: int) -> Iterator[None]:
    """Wait, in order of arrival, until this much is free. A thread must hold only one reservation at a time."""
    global _used_bytes
    if size_bytes <= UNCOUNTED_BYTES:
        yield
        return
    size_bytes, turn = min(size_bytes, SHARED_BYTES), object()
    with _changed:
        _waiting.append(turn)
        try:
            _changed.wait_for(lambda: _waiting[0] is turn and _used_bytes + size_bytes <= SHARED_BYTES)
        finally:
            _waiting.remove(turn)
            _changed.notify_all()
        _used_bytes += size_bytes
    try:
        yield
    finally:
        if size_bytes > TRIMMED_ABOVE_BYTES:
            return_freed_memory()
        with _changed:
            _used_bytes -= size_bytes
            _changed.notify_all()
