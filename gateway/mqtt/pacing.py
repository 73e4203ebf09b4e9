"""Keeps a client within a broker's limits on the rate of messages."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from gateway.mqtt.outgoing import Publication

RETAINED_EVERY_S = 1.0  # AWS IoT takes one retained message a second on each topic, and discards the rest


class RateLimit:
    """Spaces messages evenly, so that no second holds more than the broker allows. `resume` ends a wait."""

    def __init__(self, per_second: float | None, resume: Callable[[], None]) -> None:
        self._per_second, self._resume, self._next_s = per_second, resume, 0.0
        self._timer: asyncio.TimerHandle | None = None

    def must_wait(self) -> bool:
        """If not, one message is counted."""
        if self._per_second is None:
            return False
        if (now_s := time.monotonic()) >= self._next_s:
            self._next_s = now_s + 1 / self._per_second
            return False
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._next_s - now_s, self._resume)
        return True


class RetainedPacing:
    """Holds each retained message until a second after the broker has confirmed the last one on its topic."""

    def __init__(self, send: Callable[[Publication], None]) -> None:
        self._send = send
        self._held: dict[str, deque[Publication]] = {}  # has a key for each topic that must wait

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def put(self, publication: Publication) -> None:
        if publication.topic in self._held:
            self._held[publication.topic].append(publication)
        else:
            self._held[publication.topic] = deque([publication])
            self._release(publication.topic)

    def _release(self, topic: str) -> None:
        if not self._held[topic]:
            del self._held[topic]
            return
        publication, loop = self._held[topic].popleft(), asyncio.get_running_loop()
        publication.receipt.add_done_callback(lambda _: loop.call_later(RETAINED_EVERY_S, self._release, topic))
        self._send(publication)
