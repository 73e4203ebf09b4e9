"""Publishes on the uplink, with no more bytes on their way than it can carry soon, or than the budget has left."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gateway.errors import BadSample
from gateway.model.route import Route
from gateway.mqtt.client import Client, Receipt
from gateway.mqtt.connection import Delivery
from gateway.mqtt.requests import Reply, unpack_reply
from gateway.mqtt.topics import Topics
from gateway.policy.account import Account
from gateway.process.logs import log
from gateway.readings.link import LinkMeter
from gateway.settings.runtime import cores

LONGEST_DRAIN_S = 2  # a live sample never waits longer than this behind others
MOST_BYTES_IN_FLIGHT = 8_000_000

OVER_BUDGET = Receipt("the budget has no room for it")


class Uplink:
    def __init__(self, client: Client, topics: Topics, gateway: str, account: Account | None) -> None:
        self.client, self.account, self.topics, self.gateway = client, account, topics, gateway
        self.meter = LinkMeter()
        self.on_reply: list[Callable[[Reply], None]] = []  # each ignores the tokens that are not its own
        self.reserved_bytes = 0  # of requests that are being prepared or uploaded
        self._unconfirmed_cost_bytes = 0.0
        self._encoders = ThreadPoolExecutor(cores(), "encode")
        client.filters = (*client.filters, topics.reply(gateway))
        client.on_messages = self._on_messages
        client.on_change.append(lambda: self.meter.connection_changed(client.connected, time.monotonic()))

    @property
    def has_room(self) -> bool:
        most_bytes = self.meter.bytes_per_s * min(LONGEST_DRAIN_S, self.client.broker.keepalive_s / 4)
        return self.client.connected and self.reserved_bytes < min(most_bytes, MOST_BYTES_IN_FLIGHT)

    def request_topic(self, model: str) -> str:
        return self.topics.request(model, self.gateway)

    def affords(self, payload_bytes: int, important: bool = False) -> bool:
        """Whether the budget has room to move this much, in either direction."""
        if self.account is None:
            return True
        cost_bytes = self.account.cost_bytes(payload_bytes) + self._unconfirmed_cost_bytes
        return cost_bytes <= self.account.budget.room_bytes(important)

    async def encode(self, route: Route, data: bytes, rung: int, limit_bytes: int) -> bytes:
        """Raises only `BadSample`: a stored sample that ended the process would do so again at every start."""
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._encoders, route.payload, data, rung, limit_bytes)
        except BadSample:
            raise
        except Exception as error:
            log.exception("a sample set off a fault", model=route.model)
            raise BadSample(f"it cannot be encoded ({type(error).__name__})") from error

    async def publish(self, topic: str, payload: bytes, important: bool = False) -> Receipt:
        if not self.affords(len(payload), important):
            return OVER_BUDGET
        cost_bytes = self.account.cost_bytes(len(payload)) if self.account else 0
        self._unconfirmed_cost_bytes += cost_bytes
        upload = self.meter.began(len(payload), time.monotonic())
        receipt = await self.client.publish(topic, payload)
        self.meter.ended(upload, not receipt.refusal, time.monotonic())
        self._unconfirmed_cost_bytes -= cost_bytes
        return receipt

    def _on_messages(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            if reply := unpack_reply(delivery.payload):
                for handle in self.on_reply:
                    handle(reply)
