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


class RetainedPicture(msgspec.Struct, frozen=True):
    """An event's picture that the broker holds."""

    pipeline: str
    source: str
    masks: frozenset[str]  # what it hides


class _Saved(msgspec.Struct):
    unfinished: dict[str, Unfinished] = {}  # by the event's id
    told: dict[str, list[Span]] = {}  # each pipeline's recent events
    pictures: dict[str, RetainedPicture] = {}  # by topic


class Journal:
    def __init__(self, state: StateFolder) -> None:
        saved = state.read("events", _Saved) or _Saved()
        self.unfinished, self.told, self.pictures = saved.unfinished, saved.told, saved.pictures
        self._state, self._saving = state, asyncio.Lock()

    async def save(self) -> bool:
        """Whether the disk took it."""
        async with self._saving:
            saved = _Saved(dict(self.unfinished), dict(self.told), dict(self.pictures))
            return await asyncio.to_thread(self._state.write, "events", saved)
