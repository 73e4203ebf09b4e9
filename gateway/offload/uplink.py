"""Publishes on the uplink, with no more bytes on their way than it can carry soon."""

import time

from gateway.mqtt.client import Client, Receipt

FIRST_BYTES_PER_S = 16_000
LONGEST_DRAIN_S = 2  # a live sample never waits longer than this behind others
MOST_BYTES_IN_FLIGHT = 8_000_000
SMOOTHING = 0.25


class Uplink:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.bytes_per_s: float = FIRST_BYTES_PER_S
        self.reserved_bytes = 0  # of requests that are being prepared or uploaded
        self._confirmed_bytes = 0

    @property
    def has_room(self) -> bool:
        drain_s = min(LONGEST_DRAIN_S, self.client.broker.keepalive_s / 4)
        return self.client.connected and self.reserved_bytes < min(self.bytes_per_s * drain_s, MOST_BYTES_IN_FLIGHT)

    async def publish(self, topic: str, payload: bytes) -> Receipt:
        """The rate is what the broker confirmed while this message was on its way, over the time that took."""
        began_s, confirmed_before = time.monotonic(), self._confirmed_bytes
        receipt = await self.client.publish(topic, payload)
        if not receipt.refusal:
            self._confirmed_bytes += len(payload)
            rate = (self._confirmed_bytes - confirmed_before) / max(time.monotonic() - began_s, 1e-4)
            self.bytes_per_s += SMOOTHING * (rate - self.bytes_per_s)
        return receipt
