"""What a daemon tells systemd, and the watchdog that ends a process whose work has stopped moving."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gateway.errors import OfframpError

STUCK_AFTER_S = 900  # where systemd sets no watchdog; a TensorRT build for a new batch size can take ten minutes

_busy: dict[int, tuple[str, float]] = {}  # by thread: its job, and when it began


def notify(state: str) -> None:
    """One datagram of the sd_notify protocol. Without systemd, nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.settimeout(1)
            systemd.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


@contextmanager
def watched(job: str) -> Iterator[None]:
    """Around one piece of a thread's work. Waiting for work, or for a broker, belongs outside."""
    _busy[threading.get_ident()] = job, time.monotonic()
    try:
        yield
    finally:
        del _busy[threading.get_ident()]


async def watchdog() -> None:
    """Feeds systemd's watchdog for as long as the event loop turns and no thread is stuck."""
    limit_s = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or STUCK_AFTER_S
    seen: set[tuple[str, float]] = set()
    while True:
        # Only work that the last look saw too, so that a process which was suspended is not taken for stuck.
        busy = set(_busy.copy().values())
        for job, began_s in busy & seen:
            if time.monotonic() - began_s > limit_s:
                raise OfframpError(f"{job} has been stuck for over {limit_s:g} s")
        seen = busy
        notify("WATCHDOG=1")
        await asyncio.sleep(limit_s / 4)
