"""Publishes on the uplink, with no more bytes on their way than it can carry soon, or than the budget has left."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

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
SMALLEST_LIMIT_BYTES = 16_000  # a broker that hangs up on less has another reason
LEARNT_LIMIT_S = 3600

OVER_BUDGET = Receipt("the budget has no room for it")


@dataclass(frozen=True, slots=True)
class Parcel:
    """A message that holds a sample."""

    topic: str
    pack: Callable[[int], Awaitable[bytes]]  # within this many bytes, if it can; raises `BadSample`
    size_bytes: int  # as far as is known before it is packed
    important: bool = False
    on_send: Callable[[int], None] = lambda _: None  # with the size of each try, before any reply can come


class Uplink:
    def __init__(self, client: Client, topics: Topics, gateway: str, account: Account | None) -> None:
        self.client, self.account, self.topics, self.gateway = client, account, topics, gateway
        self.meter = LinkMeter()
        self.on_reply: list[Callable[[Reply], None]] = []  # each ignores the tokens that are not its own
        self.on_room: Callable[[], None] = lambda: None
        self._reserved_bytes = 0  # of parcels that are being packed or uploaded
        self._learnt_limit = 0, 0.0  # bytes that got through where more did not, and until when to keep to them
        self._encoders = ThreadPoolExecutor(cores(), "encode")
        client.filters = (*client.filters, topics.reply(gateway))
        client.on_messages = self._on_messages
        client.on_change.append(lambda: self.meter.connection_changed(client.connected, time.monotonic()))

    @property
    def has_room(self) -> bool:
        most_bytes = self.meter.bytes_per_s * min(LONGEST_DRAIN_S, self.client.broker.keepalive_s / 4)
        return self.client.connected and self._reserved_bytes < min(most_bytes, MOST_BYTES_IN_FLIGHT)

    def request_topic(self, model: str) -> str:
        return self.topics.request(model, self.gateway)

    def affords(self, payload_bytes: int, important: bool = False) -> bool:
        """Whether the budget has room to move this much, in either direction."""
        return self.account is None or self.account.affords(payload_bytes, important)

    def upload(self, parcel: Parcel) -> Awaitable[Receipt]:
        """It takes its room at once, and must be awaited. Raises `BadSample` if it cannot be made to fit a packet."""
        self._reserved_bytes += parcel.size_bytes
        return self._upload(parcel)

    async def publish(self, topic: str, payload: bytes, important: bool = False) -> Receipt:
        if not self.affords(len(payload), important):
            return OVER_BUDGET
        async with self.account.spending(len(payload)) if self.account else nullcontext():
            upload = self.meter.began(len(payload), time.monotonic())
            receipt = await self.client.publish(topic, payload)
            self.meter.ended(upload, not receipt.refusal, time.monotonic())
        return receipt

    async def _upload(self, parcel: Parcel) -> Receipt:
        limit_bytes, held_bytes, halved = self.client.room_bytes(parcel.topic), parcel.size_bytes, False
        if time.monotonic() < self._learnt_limit[1]:
            limit_bytes = min(limit_bytes, self._learnt_limit[0])
        try:
            while True:
                message = await parcel.pack(limit_bytes)
                self._reserved_bytes += len(message) - held_bytes
                held_bytes = len(message)
                self.on_room()
                if self.affords(len(message), parcel.important):
                    parcel.on_send(len(message))
                receipt = await self.publish(parcel.topic, message, parcel.important)
                if receipt.too_large and len(message) > limit_bytes:
                    raise BadSample(receipt.refusal)
                if not receipt.too_large or len(message) < SMALLEST_LIMIT_BYTES:
                    break
                limit_bytes, halved = len(message) // 2, True  # the broker has a limit that it does not state
            if halved and not receipt.refusal:
                self._learnt_limit = limit_bytes, time.monotonic() + LEARNT_LIMIT_S
            return receipt
        finally:
            self._reserved_bytes -= held_bytes
            self.on_room()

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

    def _on_messages(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            if reply := unpack_reply(delivery.payload):
                for handle in self.on_reply:
                    handle(reply)
