"""Sends chosen final results over the uplink, through the outbox and inside the budget."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress

import msgspec

from gateway.errors import BadSample
from gateway.model.decision import Decision
from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Result
from gateway.offload.consent import Consent
from gateway.offload.outbox import Outbox
from gateway.offload.room import Room
from gateway.offload.row import Row
from gateway.offload.uplink import OVER_BUDGET, Parcel, Uplink
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn

POLL_S = 0.25
AT_ONCE = 16
BASE64_SHARE = 0.75
RESULT_BYTES = 2000
MOST_REFUSALS = 16
LONGEST_PAUSE_S = 600


class Forwarder:
    def __init__(self, outbox: Outbox, uplink: Uplink, room: Room, consent: Consent, alarms: Alarms) -> None:
        self._outbox, self._uplink, self._room, self._consent, self._alarms = outbox, uplink, room, consent, alarms
        self._pause_s = 0.0  # while the broker refuses them
        self._waiting: deque[Row] = deque()
        self._running = False
        self.forwarded = self.dropped = 0

    def take(self, decision: Decision, data: bytes, route: Route) -> asyncio.Future[bool] | None:
        """The future is done once the disk has been tried. None: there is nothing to wait for."""
        key, data = f"{decision.key}:forward", data if route.forward_sample else b""
        if row := self._outbox.rows.get(key):
            return self._outbox.update(row)
        if not self._room.make(decision.pipeline, len(data), important=True):
            if not (data and self._room.make(decision.pipeline, 0, important=True)):
                self._drop("the outbox is full")
                return None
            data = b""
        result, now_s = msgspec.msgpack.encode(decision.result), self._outbox.running_s()
        row = Row(key, decision.pipeline, route.key, Rule("", ()), 0, b"", result, b"", len(data), now_s, forward=True)
        self.enqueue(row)
        return self._outbox.add(row, data, route)

    def enqueue(self, row: Row) -> None:
        self._waiting.append(row)
        if not self._running:
            self._running = True
            spawn(self._run())

    async def _run(self) -> None:
        while self._waiting:
            sending: list[Awaitable[bool]] = []
            while self._waiting and len(sending) < (1 if self._pause_s else AT_ONCE):
                # The first does not wait for room: on a slow link, requests take it all as soon as it is free.
                goes = self._uplink.has_room if sending else self._uplink.client.connected
                if self._outbox.running_s() - self._waiting[0].born_s > self._outbox.settings.max_age_s:
                    self._outbox.remove(self._waiting.popleft())
                    self._drop("it waited too long")
                elif goes and self._uplink.affords(RESULT_BYTES, important=True):
                    row = self._waiting.popleft()
                    sending.append(self._send(row, self._upload_with_sample(row)))
                else:
                    break
            if not sending:
                await asyncio.sleep(POLL_S)
            elif any(await asyncio.gather(*sending)):
                self._pause_s = 0
            else:
                self._pause_s = min(max(2 * self._pause_s, POLL_S), LONGEST_PAUSE_S)
                await asyncio.sleep(self._pause_s)
        self._running = False

    async def _send(self, row: Row, upload: Awaitable[Receipt] | None) -> bool:
        """Whether the broker took it. A sample that does not fit the packet or the budget is left out."""
        receipt = None
        with suppress(BadSample):
            receipt = await upload if upload else None
        if receipt is None or receipt is OVER_BUDGET or receipt.too_large:
            receipt = await self._uplink.publish(self._topic(row), _message(row), important=True)
        if not receipt.refusal:
            self._outbox.remove(row)
            self.forwarded += 1
            self._alarms.set("forward", None)
            return True
        row.failures += receipt is not OVER_BUDGET
        if row.failures < MOST_REFUSALS:
            self._waiting.append(row)
            self._alarms.set("forward", f"results wait: {receipt.refusal}")
        else:
            self._outbox.remove(row)
            self._drop(receipt.refusal)
        return False

    def _upload_with_sample(self, row: Row) -> Awaitable[Receipt] | None:
        """Not as an important one: samples would use up the part of the budget that is kept for the results."""
        route = self._outbox.routes[row.route]

        async def pack(limit_bytes: int) -> bytes:
            if not (data := await self._outbox.payload(row)):
                raise BadSample("the disk has lost it")
            limit_bytes = int((limit_bytes - RESULT_BYTES) * BASE64_SHARE)
            return _message(row, sample=await self._uplink.encode(route, data, route.top_rung, limit_bytes))

        if row.size_bytes and self._consent.lets_forward_sample(row.pipeline, route):
            return self._uplink.upload(Parcel(self._topic(row), pack, row.size_bytes))
        return None

    def _topic(self, row: Row) -> str:
        return self._uplink.topics.forward(self._uplink.gateway, row.pipeline)

    def _drop(self, why: str) -> None:
        self.dropped += 1
        self._alarms.set("forward", f"a result was not forwarded: {why}")


def _message(row: Row, **extra: bytes) -> bytes:
    return msgspec.json.encode(msgspec.to_builtins(msgspec.msgpack.decode(row.provisional, type=Result)) | extra)
