"""Finds out whether the broker is holding messages back. MQTT does not say how long a message has waited."""

import asyncio
import time

from gateway.mqtt.connection import Connection
from gateway.process.lifetime import spawn, wait

SMALLEST_WINDOW = 10  # no known broker allows fewer unacknowledged messages
PING_AGAIN_S = 2  # an overloaded broker drops its answers too
WHILE_BEHIND_S, WHILE_CAUGHT_UP_S = 0.1, 1  # between checks


class BrokerBacklog:
    """Finds out for how long the broker has been holding messages back.

    A broker with a backlog keeps its window of unacknowledged messages full.
    It answers a ping only after it has handled the acknowledgements before that. So if the window has room when the
    answer comes, the broker holds nothing more. The window's size is not stated, so it is taken to be the most that
    has been seen in it. With a distant broker, that includes the messages that were still on their way.
    """

    def __init__(self) -> None:
        self.since_s: float | None = float("-inf")  # when it was last known to be empty; None: it is
        self._checking: Connection | None = None

    def begin(self) -> None:
        """From now on, there may be one."""
        if self.since_s is None:
            self.since_s = time.monotonic()

    def check(self, connection: Connection) -> None:
        if self._checking is not connection:
            self._checking = connection
            spawn(self._check_until_empty(connection))

    async def _check_until_empty(self, connection: Connection) -> None:
        while not connection.closed.done():
            self.begin()
            acknowledged, answer = connection.acknowledged, connection.send_ping()
            if await wait(answer, PING_AGAIN_S) and not connection.closed.done():
                connection.most_unacknowledged = max(connection.most_unacknowledged, answer.result() - acknowledged)
                in_window = connection.acknowledged + connection.unacknowledged - acknowledged
                if in_window < max(SMALLEST_WINDOW, connection.most_unacknowledged):
                    self.since_s = None
                    await asyncio.sleep(WHILE_CAUGHT_UP_S)
                    break
            await asyncio.sleep(WHILE_BEHIND_S)
        if self._checking is connection:
            self._checking = None
