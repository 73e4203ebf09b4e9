"""Publishes each event's start and end in order, with its picture, and sends the chosen ones as alerts."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Mapping
from typing import Any

import msgspec

from gateway.events.journal import Journal, Unfinished
from gateway.events.pictures import EventPicture, EventPictures
from gateway.model.classifier import Running
from gateway.model.decision import Announcement
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Event
from gateway.offload.forwarder import Forwarder
from gateway.offload.results import Results
from gateway.process.alarms import Alarms
from gateway.process.lifetime import Chore, spawn, until

SAVED_WITHIN_S = 1  # an end that is not saved by a crash is only published twice
MOST_UNCONFIRMED = 10_000  # while the broker is away; past this, the oldest messages are dropped


class EventPublisher:
    def __init__(
        self, pipelines: Mapping[str, Running], results: Results, forwarder: Forwarder, journal: Journal, alarms: Alarms
    ) -> None:
        self._results, self._forwarder = results, forwarder
        self._journal, self._alarms = journal, alarms
        self._queue: deque[tuple[str, Event, EventPicture | None]] = deque()
        self._unconfirmed: dict[asyncio.Future[Receipt], None] = {}  # the oldest first
        self._sender, self.saver = Chore(self._publish_queued), Chore(self._save, SAVED_WITHIN_S)
        self.pictures = EventPictures(pipelines, results, journal, self.saver.request)

    def start(self) -> None:
        """End the events that the last process left open."""
        for each in list(self._journal.unfinished.values()):
            for event in [each.end] if each.start_is_out else [each.start, each.end]:
                self.publish(each.pipeline, msgspec.structs.replace(event, late=True), None)

    async def stop(self) -> None:
        await until(lambda: not (self._sender.running or (self._unconfirmed and self._results.client.connected)), 0.5)
        if self.saver.requested:
            await self._journal.save()

    def publish(self, pipeline: str, event: Event, picture: EventPicture | None) -> None:
        if event.phase == "start":
            end = msgspec.structs.replace(event, phase="end", end=event.start)
            self._journal.unfinished.setdefault(event.id, Unfinished(pipeline, event, end))
        elif entry := self._journal.unfinished.get(event.id):
            entry.end = event
            self._journal.remember(pipeline, event)
            self.saver.request()  # the broker may be away for longer than this process lives
        self._queue.append((pipeline, event, picture))
        self._sender.request()

    async def _save(self) -> None:
        problem = "they cannot be saved in the state folder, so a crash would leave open events without their ends"
        self._alarms.set("events", None if await self._journal.save() else problem)

    async def _publish_queued(self) -> None:
        batch, self._queue = self._queue, deque()
        jpegs = asyncio.gather(*(self.pictures.jpeg(picture) for _, _, picture in batch))
        if any(event.phase == "start" for _, event, _ in batch):
            await self._save()  # before anyone hears of the start
        for (pipeline, event, picture), jpeg in zip(batch, await jpegs, strict=True):
            may_show = picture and self.pictures.may_show(pipeline, event.source, picture.masks)
            self._send(pipeline, event, jpeg if may_show else None, picture)

    def _send(self, pipeline: str, event: Event, jpeg: bytes | None, picture: EventPicture | None) -> None:
        results, topics, route = self._results, self._results.topics, picture.route if picture else None
        if jpeg and picture and not event.late:
            self.pictures.retain(pipeline, event.source, jpeg, picture.masks)
        published = results.send(topics.event(event.gateway, pipeline), msgspec.json.encode(event))
        safe: list[Awaitable[Any]] = [published]
        if stored := self._forwarder.take_alert(pipeline, event, jpeg or b"", route):
            safe.append(stored)
        results.listeners.tell(Announcement(pipeline, event, jpeg))
        self._unconfirmed[published] = None
        if len(self._unconfirmed) > MOST_UNCONFIRMED:
            self._drop(next(iter(self._unconfirmed)))
        spawn(self._confirm(event, published, safe))

    def _drop(self, published: asyncio.Future[Receipt]) -> None:
        del self._unconfirmed[published]
        if not published.done():
            published.set_result(Receipt("too many events wait for the broker"))

    async def _confirm(self, event: Event, published: asyncio.Future[Receipt], safe: list[Awaitable[Any]]) -> None:
        await asyncio.gather(*safe)
        self._unconfirmed.pop(published, None)
        if event.phase == "end":
            self._journal.unfinished.pop(event.id, None)
        elif entry := self._journal.unfinished.get(event.id):
            entry.start_is_out = True
        self.saver.request()
