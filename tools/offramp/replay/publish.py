"""Publishes messages at a steady pace."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gateway.errors import OfframpError
from gateway.mqtt.connection import Connection, ConnectionLost
from gateway.mqtt.topics import level
from gateway.settings.broker import BrokerSettings
from offramp.channel import Channel, open_channel

LARGEST_PACKET_BYTES = 2**28  # MQTT's own limit
MOST_UNSENT_BYTES = 1_000_000  # at QoS 0, where nothing else slows the command to the link's speed


@dataclass(frozen=True, slots=True)
class Replayed:
    """One message to publish."""

    payload: bytes
    interval_s: float  # until the next, where no rate is given
    id: str | None = None
    source: str = "replay"  # takes the place of a `+` in the topic


async def publish(
    messages: Iterable[Replayed], broker: BrokerSettings, topic: str, qos: int, rate: float | None
) -> int:
    """Returns how many were sent. Like a simple device, it sends any size, and stops if the connection ends."""
    count = unsent_bytes = 0
    async with open_channel(broker) as channel:
        client, connection, due_s = channel.client, channel.client.connection, time.monotonic()
        client.max_packet_bytes = LARGEST_PACKET_BYTES
        try:
            for message in messages:
                await asyncio.sleep(due_s - time.monotonic())
                if connection is None or connection.closed.done():
                    raise ConnectionLost(connection.closed.result() if connection else "the connection ended")
                filled = topic.replace("+", level(message.source))
                if qos:
                    await _confirmed(channel, connection, filled, message)
                else:
                    connection.publish(filled, message.payload, retain=False, id=message.id, qos=0)
                    if (unsent_bytes := unsent_bytes + len(message.payload)) > MOST_UNSENT_BYTES:
                        unsent_bytes = 0
                        await connection.ping()
                due_s += 1 / rate if rate else message.interval_s
                if broker.max_publish_rate:
                    due_s = max(due_s, time.monotonic() + 1 / broker.max_publish_rate)
                count += 1
            if connection:
                await connection.ping()  # the broker answers only after it has read all that came before
        except ConnectionLost as error:
            problem = str(error).replace("closed", "ended")  # one wording, whether or not the broker said goodbye
            raise OfframpError(f"{broker.address}: {problem}") from None
    return count


async def _confirmed(channel: Channel, connection: Connection, topic: str, message: Replayed) -> None:
    receipt = channel.client.publish(topic, message.payload, id=message.id)
    ends: list[asyncio.Future[Any]] = [receipt, connection.closed]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)  # the client cuts a connection that stays silent
    if not receipt.done():
        raise ConnectionLost(connection.closed.result())
    await channel.confirmed(topic, receipt)
