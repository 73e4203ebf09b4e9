"""A connection for commands that must know when the broker refuses a message. It uses the daemons' own client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

from gateway.errors import OfframpError
from gateway.mqtt.client import Client, Receipt
from gateway.mqtt.connection import Delivery, Identity
from gateway.process.alarms import Alarms
from gateway.process.lifetime import until, wait
from gateway.process.logs import configure_logs
from gateway.settings.broker import BrokerSettings
from offramp.broker import tool_id

CONNECT_PATIENCE_S = 25
PUBLISH_PATIENCE_S = 60
MOST_UNCONFIRMED = 32
REFUSED = "the broker refused it: "


class Channel:
    """Publishes and waits for the broker's answer, and keeps the latest message on each subscribed topic."""

    def __init__(self, client: Client, filters: Sequence[str], listener: Callable[[Delivery], None]) -> None:
        self.client = client
        self.latest: dict[str, bytes] = {}  # by topic
        self._listener = listener
        client.listen(filters, self._receive)

    async def publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        await self.confirmed(topic, self.client.publish(topic, payload, retain))

    async def retain_all(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Several at a time, and drawn from `messages` only as the broker takes them."""
        unconfirmed = []
        for topic, payload in messages:
            unconfirmed.append((topic, self.client.publish(topic, payload, retain=True)))
            if len(unconfirmed) == MOST_UNCONFIRMED:
                await self.confirmed(*unconfirmed.pop(0))
        for each in unconfirmed:
            await self.confirmed(*each)

    async def confirmed(self, topic: str, receipt: asyncio.Future[Receipt]) -> None:
        if not await wait(receipt, PUBLISH_PATIENCE_S):
            raise OfframpError(f"{self.client.broker.address}: the broker did not confirm a message on {topic}")
        if refusal := receipt.result().refusal:
            raise OfframpError(f"the broker refused a message to {topic}: {refusal.removeprefix(REFUSED)}")

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            self.latest[delivery.topic] = delivery.payload
            self._listener(delivery)


@asynccontextmanager
async def open_channel(
    broker: BrokerSettings, filters: Sequence[str] = (), listener: Callable[[Delivery], None] = lambda _: None
) -> AsyncIterator[Channel]:
    configure_logs("error", "text")
    alarms, identity = Alarms(), Identity(tool_id(broker))
    channel = Channel(client := Client("broker", broker, identity, alarms), filters, listener)
    client.start()
    try:
        await until(lambda: client.connected or bool(alarms.active), CONNECT_PATIENCE_S)
        if alarms.active or not client.connected:
            raise OfframpError(next(iter(alarms.active.values()), f"{broker.address}: the broker did not answer"))
        yield channel
    finally:
        await client.stop()
