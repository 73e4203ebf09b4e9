"""Sends alerts and chosen final results over the uplink, through the outbox and inside the budget."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from gateway.errors import BadSample
from gateway.model.decision import Completion, Decision
from gateway.model.route import Route
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Event
from gateway.offload.open_alerts import OpenAlerts
from gateway.offload.outbox import Outbox
from gateway.offload.permissions import Permissions
from gateway.offload.row import Forward
from gateway.offload.uplink import OVER_BUDGET, WITHDRAWN, Uplink, Upload
from gateway.policy.account import Priority
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.state import StateFolder

POLL_S = 0.25
AT_ONCE = 16
BASE64_SHARE = 0.75
MOST_REFUSALS = 16
LONGEST_PAUSE_S = 600
UNHEARD_PAUSE_GROWTH = 1.25  # so a consumer that returns waits for at most a quarter of the time that it was away
HELD_CHECKED_EVERY_S = 60

_Sending = tuple[Forward, Awaitable[Receipt]]


class Forwarder:
    """Keeps each result until the broker has passed it to a subscriber. Each topic has a queue of its own."""

    def __init__(
        self,
        outbox: Outbox,
        uplink: Uplink,
        permissions: Permissions,
        state: StateFolder,
        alarms: Alarms,
        make_room: Callable[[str, int, bool], bool],
    ) -> None:
        self._outbox, self._uplink, self._permissions = outbox, uplink, permissions
        self._open_alerts, self._alarms, self._make_room = OpenAlerts(state), alarms, make_room
        self._queues: dict[str, deque[Forward]] = {}  # by topic
        self._problems: dict[str, str] = {}  # by topic: why its queue stands still
        self._held: list[Forward] = []  # the settings in force do not forward them; later ones may
        self.forwarded = self.dropped = 0

    def take(self, final: Decision | Completion, data: bytes, route: Route) -> asyncio.Future[bool] | None:
        """The future is done once the disk has been tried. None: there is nothing to wait for."""
        packed = msgspec.msgpack.encode(final.result)
        return self._store(Forward(f"{final.key}:forward", final.pipeline, route.key, packed), data, route)

    def take_alert(self, pipeline: str, event: Event, jpeg: bytes, route: Route | None) -> asyncio.Future[bool] | None:
        """An event is an alert if the settings choose it, or if its start was one. `route` is its picture's."""
        packed = msgspec.msgpack.encode(event)
        row = Forward(f"{event.id}:{event.phase}", pipeline, route.key if route else "", packed, alert=True)
        follows_start = self._open_alerts.is_owed(event) or f"{event.id}:start" in self._outbox.rows
        if not (follows_start or self._permissions.allows_forward(row, event.label)):
            return None
        has_picture = route and self._allows_attachment(row, route)
        return self._store(row, jpeg if has_picture else b"", route, even_if_full=follows_start)

    def _store(
        self, row: Forward, data: bytes, route: Route | None, even_if_full: bool = False
    ) -> asyncio.Future[bool] | None:
        if known := self._outbox.rows.get(row.key):
            return self._outbox.update(known)
        if not self._make_room(row.pipeline, len(data), True):
            if not ((data and self._make_room(row.pipeline, 0, True)) or even_if_full):
                self._drop("the outbox is full")
                return None
            data = b""
        row.size_bytes, row.born_s = len(data), self._outbox.running_s()
        self.enqueue(row)
        return self._outbox.add(row, data, route)

    def enqueue(self, row: Forward) -> None:
        self._queue_for(row).append(row)

    def _queue_for(self, row: Forward) -> deque[Forward]:
        topic = self._topic(row)
        if topic not in self._queues:
            self._queues[topic] = deque()
            spawn(self._run(topic, self._queues[topic]))
        return self._queues[topic]

    def check_held(self) -> None:
        """They return to the front of their queues, so that an end stays behind its start."""
        while self._held:
            row = self._held.pop()
            self._queue_for(row).appendleft(row)

    async def _run(self, topic: str, queue: deque[Forward]) -> None:
        pause_s, text_first, traffic = 0.0, False, self._uplink.client.traffic
        while queue:
            # Alerts go one at a time, or an end with no picture would overtake its start.
            rows = self._next_rows(queue, 1 if pause_s or queue[0].alert else AT_ONCE, text_first)
            receipts = await asyncio.gather(*(sending for _, sending in rows))
            waiting = [row for (row, _), its in zip(rows, receipts, strict=True) if not await self._settle(row, its)]
            # The others keep their order, but one that the broker refuses must not hold them up.
            queue.extendleft(row for row in reversed(waiting) if not row.failures)
            queue.extend(row for row in waiting if row.failures)
            if not rows:
                await asyncio.sleep(POLL_S if queue else 0)
            elif len(waiting) < len(rows):
                pause_s, text_first = 0, False
                self._report(topic, None)
            else:
                refusal, text_first = receipts[0].refusal, receipts[0] not in (OVER_BUDGET, WITHDRAWN)
                what = "alerts" if waiting[0].alert else "results"
                self._report(topic, f"{what} wait: {refusal or f'nothing subscribes to {topic}'}")
                pause_s = min(POLL_S + pause_s * (2 if waiting[0].failures else UNHEARD_PAUSE_GROWTH), LONGEST_PAUSE_S)
                await self._pause(POLL_S if receipts[0] is OVER_BUDGET else pause_s, traffic.connects)
        del self._queues[topic]
        self._report(topic, None)

    async def _pause(self, pause_s: float, connects: int) -> None:
        """A new connection ends it early."""
        while pause_s > 0 and self._uplink.client.traffic.connects == connects:
            await asyncio.sleep(POLL_S)
            pause_s -= POLL_S

    def _next_rows(self, queue: deque[Forward], most: int, text_first: bool) -> list[_Sending]:
        """Those to send now. The caller must await each."""
        rows: list[_Sending] = []
        while queue and len(rows) < most:
            if self._outbox.running_s() - queue[0].born_s > self._outbox.settings.max_age_s:
                self._outbox.remove(queue.popleft())
                self._drop("it waited too long")
            elif not self._is_allowed(queue[0]):
                if not self._held:
                    asyncio.get_running_loop().call_later(HELD_CHECKED_EVERY_S, self.check_held)
                self._held.append(queue.popleft())
            # The first does not wait for room: on a slow link, requests take it all as soon as it is free.
            elif self._uplink.has_room if rows else self._uplink.client.connected:
                row = queue.popleft()
                rows.append((row, self._retry(row) if text_first else self._send(row, self._upload_with_sample(row))))
            else:
                break
        return rows

    async def _send(self, row: Forward, upload: Awaitable[Receipt] | None) -> Receipt:
        return await _receipt_of(upload) or await self._send_text(row)

    async def _retry(self, row: Forward) -> Receipt:
        """After a try that reached nobody. The sample costs many bytes, so it follows only once the text arrives."""
        receipt = await self._send_text(row)
        if receipt.refusal or not receipt.heard:
            return receipt
        with_sample = await _receipt_of(self._upload_with_sample(row))
        return with_sample if with_sample and not with_sample.refusal else receipt

    async def _send_text(self, row: Forward) -> Receipt:
        return await self._uplink.publish(self._topic(row), _as_json(row), partial(self._is_allowed, row), "result")

    async def _settle(self, row: Forward, receipt: Receipt) -> bool:
        """Whether it has left the outbox."""
        if receipt.refusal is None and receipt.heard:
            if row.alert and isinstance(event := row.message(), Event):
                await self._open_alerts.note_delivered(event)
            self.forwarded += 1
        else:
            row.failures += receipt.refusal is not None and receipt not in (OVER_BUDGET, WITHDRAWN)
            if row.failures < MOST_REFUSALS:
                return False
            self._drop(str(receipt.refusal))
        self._outbox.remove(row)
        return True

    def _upload_with_sample(self, row: Forward) -> Awaitable[Receipt] | None:
        """At a lower priority than the text: samples would use up the part of the budget that is left for that."""
        if not row.size_bytes:
            return None
        route = self._outbox.routes[row.route]
        priority: Priority = "important" if row.alert else "ordinary"

        async def pack(limit_bytes: int) -> bytes:
            if not (data := await self._outbox.payload(row)):
                raise BadSample("the disk has lost it")
            if row.alert:
                return _as_json(row, picture=data)
            limit_bytes = int((limit_bytes - len(_as_json(row, sample=b""))) * BASE64_SHARE) - 2
            encode = partial(route.payload, data, route.top_rung, limit_bytes)
            return _as_json(row, sample=await self._uplink.encode(encode, suspect=row.key))

        allowed = partial(self._allows_attachment, row, route)
        if allowed() and self._uplink.affords(0, priority):
            return self._uplink.upload(Upload(self._topic(row), pack, row.size_bytes, allowed, priority))
        return None

    def _topic(self, row: Forward) -> str:
        topics = self._uplink.topics
        return (topics.alert if row.alert else topics.forward)(self._uplink.gateway, row.pipeline)

    def _is_allowed(self, row: Forward) -> bool:
        message = row.message()
        is_owed = isinstance(message, Event) and self._open_alerts.is_owed(message)
        return is_owed or self._permissions.allows_forward(row, message.label)

    def _allows_attachment(self, row: Forward, route: Route) -> bool:
        permissions = self._permissions
        return permissions.allows_forward(row, row.message().label) and permissions.allows_attachment(row, route)

    def _report(self, topic: str, problem: str | None) -> None:
        if problem:
            self._problems[topic] = problem
        elif self._problems.pop(topic, None) is None:
            return
        self._alarms.set("forward", next(iter(self._problems.values()), None))

    def _drop(self, why: str) -> None:
        self.dropped += 1
        self._alarms.set_for_a_while("not forwarded", f"a result or an alert was dropped: {why}")


async def _receipt_of(upload: Awaitable[Receipt] | None) -> Receipt | None:
    """None if the sample cannot go, such as when it does not fit the packet or the budget."""
    with suppress(BadSample):
        if upload and (receipt := await upload) not in (OVER_BUDGET, WITHDRAWN) and not receipt.too_large:
            return receipt
    return None


def _as_json(row: Forward, **extra: bytes) -> bytes:
    return msgspec.json.encode(msgspec.to_builtins(row.message()) | extra)
