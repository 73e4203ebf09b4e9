"""Sends chosen final results over the uplink, through the outbox and inside the budget."""

import asyncio
from collections import deque

import msgspec

from gateway.errors import BadSample
from gateway.model.decision import Decision
from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.mqtt.messages import Result
from gateway.offload.outbox import Outbox
from gateway.offload.row import Row
from gateway.offload.uplink import OVER_BUDGET, Uplink
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn

POLL_S = 0.25
AT_ONCE = 16
BASE64_SHARE = 0.75
RESULT_BYTES = 2000


class Forwarder:
    def __init__(self, outbox: Outbox, uplink: Uplink, alarms: Alarms) -> None:
        self._outbox, self._uplink, self._alarms = outbox, uplink, alarms
        self._waiting: deque[Row] = deque()
        self._running = False
        self.forwarded = self.dropped = 0

    def take(self, decision: Decision, data: bytes, route: Route) -> asyncio.Future[bool] | None:
        """The future is done once the disk has been tried. None: there is nothing to wait for."""
        key, data = f"{decision.key}:forward", data if route.forward_sample else b""
        if row := self._outbox.rows.get(key):
            return self._outbox.update(row)
        if not self._outbox.has_room(len(data)):
            self._drop("the outbox is full")
            return None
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
            sending: list[Row] = []
            while self._waiting and len(sending) < AT_ONCE:
                row = self._waiting[0]
                if self._outbox.running_s() - row.born_s > self._outbox.settings.max_age_s:
                    self._outbox.remove(self._waiting.popleft())
                    self._drop("it waited too long")
                elif self._uplink.has_room and self._uplink.affords(RESULT_BYTES, important=True):
                    self._uplink.reserved_bytes += row.size_bytes
                    sending.append(self._waiting.popleft())
                else:
                    break
            await (asyncio.gather(*map(self._send, sending)) if sending else asyncio.sleep(POLL_S))
        self._running = False

    async def _send(self, row: Row) -> None:
        """A sample that does not fit the packet or the budget is left out, so that its result still goes."""
        topic = self._uplink.topics.forward(self._uplink.gateway, row.pipeline)
        result = msgspec.to_builtins(msgspec.msgpack.decode(row.provisional, type=Result))
        receipt = None
        if sample := await self._sample(row, topic):
            receipt = await self._uplink.publish(
                topic, msgspec.json.encode(result | {"sample": sample}), important=True
            )
        if receipt is None or receipt is OVER_BUDGET or receipt.too_large:
            receipt = await self._uplink.publish(topic, msgspec.json.encode(result), important=True)
        self._uplink.reserved_bytes -= row.size_bytes
        if receipt is OVER_BUDGET:
            self._waiting.append(row)
            return
        self._outbox.remove(row)
        if receipt.refusal:
            self._drop(receipt.refusal)
        else:
            self.forwarded += 1
            self._alarms.set("forward", None)

    async def _sample(self, row: Row, topic: str) -> bytes | None:
        data, route = row.size_bytes and await self._outbox.payload(row), self._outbox.routes[row.route]
        limit_bytes = int((self._uplink.client.room_bytes(topic) - RESULT_BYTES) * BASE64_SHARE)
        try:
            return await self._uplink.encode(route, data, route.top_rung, limit_bytes) if data else None
        except BadSample:
            return None

    def _drop(self, why: str) -> None:
        self.dropped += 1
        self._alarms.set("forward", f"a result was not forwarded: {why}")
