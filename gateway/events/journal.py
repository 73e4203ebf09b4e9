"""The events whose ends the broker does not have yet. They are on disk, so every start gets its end after a crash."""

import asyncio
from collections.abc import Callable

import msgspec

from gateway.events.machine import REMEMBERED_EVENTS, ToldEvent
from gateway.inputs.fields import seconds_of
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
    told: dict[str, list[ToldEvent]] = {}  # each pipeline's recent events
    pictures: dict[str, RetainedPicture] = {}  # by topic


class Journal:
    """The record of events in the state folder.

    `late_events` gives the unpublished events that late answers have shown. They are saved as unfinished.
    """

    def __init__(self, state: StateFolder, late_events: Callable[[], dict[str, Unfinished]]) -> None:
        saved = state.read("events", _Saved) or _Saved()
        self.unfinished, self.told, self.pictures = saved.unfinished, saved.told, saved.pictures
        self.has_late_events = False  # on the disk
        self._state, self._late_events, self._saving = state, late_events, asyncio.Lock()
        self._next_save: asyncio.Future[bool] | None = None
        self._written = b""

    def remember(self, pipeline: str, end: Event) -> None:
        """So that a late answer does not tell this event again after a restart."""
        span = end.source, end.label, seconds_of(end.start), seconds_of(end.end)
        self.told[pipeline] = [*self.told.get(pipeline, ()), span][-REMEMBERED_EVENTS:]

    def save(self) -> asyncio.Future[bool]:
        """Whether the disk took it. All who ask during one write share the next."""
        self._next_save = self._next_save or asyncio.ensure_future(self._save())
        return self._next_save

    async def _save(self) -> bool:
        async with self._saving:
            late = self._late_events()
            self._next_save, self.has_late_events = None, bool(late)
            content = msgspec.json.encode(_Saved(self.unfinished | late, self.told, self.pictures))
            if content != self._written and await asyncio.to_thread(self._state.write, "events", msgspec.Raw(content)):
                self._written = content
            return content == self._written
