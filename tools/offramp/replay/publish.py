"""Publishes messages at a steady pace."""

import asyncio
import time
from collections.abc import Iterable

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gateway.mqtt.topics import level
from gateway.settings.broker import BrokerSettings
from offramp.broker import connect
from offramp.replay.messages import Replayed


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
            properties = None
            if message.id and broker.protocol == "5":
                properties = Properties(PacketTypes.PUBLISH)
                properties.UserProperty = ("id", message.id)
            await client.publish(topic.replace("+", level(message.source)), message.payload, qos, properties=properties)
            due_s += 1 / rate if rate else message.interval_s
            count += 1
    return count
