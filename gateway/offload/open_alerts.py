"""The events whose start has been delivered as an alert, and whose end has not."""

import asyncio
from collections import deque

from gateway.mqtt.messages import Event
from gateway.process.state import StateFolder

MOST_REMEMBERED = 10_000  # an end that was lost leaves its event here


class OpenAlerts:
    """A list of those events, kept in the state folder. The text of their ends may leave, whatever the settings say."""

    def __init__(self, state: StateFolder) -> None:
        self._ids = deque(state.read("alerts", list[str]) or (), maxlen=MOST_REMEMBERED)
        self._state, self._saving = state, asyncio.Lock()

    def is_owed(self, event: Event) -> bool:
        """Whether this is the end of an alert whose start was delivered."""
        return event.phase == "end" and event.id in self._ids

    async def note_delivered(self, event: Event) -> None:
        """It returns once the disk has been tried."""
        if event.id in self._ids:
            self._ids.remove(event.id)
        if event.phase == "start":
            self._ids.append(event.id)
        async with self._saving:
            await asyncio.to_thread(self._state.write, "alerts", list(self._ids))
