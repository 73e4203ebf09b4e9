"""The events whose ends the broker does not have yet. They are on disk, so every start gets its end after a crash."""

import asyncio

import msgspec

from gateway.events.machine import Span
from gateway.mqtt.messages import Event
from gateway.process.state import StateFolder


class Unfinished(msgspec.Struct):
    pipeline: str
    start: Event
    end: Event  # as it would be if the event ended now
    start_is_out: bool = False


class _Saved(msgspec.Struct):
    unfinished: dict[str, Unfinished] = {}  # by the event's id
    told: dict[str, list[Span]] = {}  # each pipeline's recent events


class Journal:
    def __init__(self, state: StateFolder) -> None:
        saved = state.read("events", _Saved) or _Saved()
        self.unfinished, self.told = saved.unfinished, saved.told
        self._state, self._saving = state, asyncio.Lock()

    async def save(self) -> bool:
        """Whether the disk took it."""
        async with self._saving:
            return await asyncio.to_thread(self._state.write, "events", _Saved(dict(self.unfinished), dict(self.told)))
