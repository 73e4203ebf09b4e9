"""Publishes messages at a steady pace."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.mqtt.topics import level
from gateway.settings.broker import BrokerSettings
from offramp.broker import connect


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
    """Returns how many were sent."""
    count = 0
    async with connect(broker) as client:
        due_s = time.monotonic()
        for message in messages:
            if (early_s := due_s - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
            await client.send(topic.replace("+", level(message.source)), message.payload, qos, message.id)
            due_s += 1 / rate if rate else message.interval_s
            if broker.max_publish_rate:
                due_s = max(due_s, time.monotonic() + 1 / broker.max_publish_rate)
            count += 1
    return count
