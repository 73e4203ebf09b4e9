"""Long jobs on the event loop, done a little at a time so that others get their turn."""

import asyncio
from collections import deque
from collections.abc import Iterator

STEPS_IN_A_TURN = 256


class Turns:
    """Runs generators on the event loop, one after another, and lets the loop go after each few hundred steps."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[Iterator[None]] = deque()

    def add(self, steps: Iterator[None]) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._begin, steps)

    def _begin(self, steps: Iterator[None]) -> None:
        self._jobs.append(steps)
        if len(self._jobs) == 1:
            self._take_a_turn()

    def _take_a_turn(self) -> None:
        for _ in range(STEPS_IN_A_TURN):
            if next(self._jobs[0], StopIteration):
                self._jobs.popleft()
                if not self._jobs:
                    return
        self._loop.call_soon(self._take_a_turn)
