"""Looks for the ways in which a broker would lose messages, as far as a client can see them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.mqtt.client import Client, Receiver
from gateway.mqtt.connection import Connection, Delivery, Identity
from gateway.process.alarms import Alarms
from gateway.process.lifetime import until
from gateway.settings.broker import BrokerSettings
from offramp.broker import tool_id

BURST = 1200  # just over what most brokers queue by default
PATIENCE_S = 10
QUIET_S = 0.5


@asynccontextmanager
async def _connected(
    broker: BrokerSettings, identity: Identity, topic: str | None = None, inbox: list[Delivery] | None = None
) -> AsyncIterator[tuple[Client, Connection]]:
    """Raises `ConnectionError`."""
    connections: list[Connection] = []

    async def keep(connection: Connection) -> None:
        connections.append(connection)

    alarms = Alarms()
    client = Client("broker", broker, identity, alarms, Receiver(on_session=keep))
    if topic:
        client.listen([topic], ([] if inbox is None else inbox).extend)
    client.start()
    try:
        await until(lambda: client.connected or alarms.active, PATIENCE_S)
        if not client.connected:
            raise ConnectionError(alarms.active.get("broker", "no answer"))
        yield client, connections[0]
    finally:
        await client.stop()


async def shortcomings(broker: BrokerSettings, shared: bool = False) -> list[str]:
    """Those that the broker states when a client connects, which it does only on MQTT 5."""
    try:
        async with _connected(broker, Identity(tool_id(broker))) as (_, connection):
            stated = connection.properties
    except ConnectionError as error:
        return [f"its limits could not be read: {error}"]
    found = []
    if getattr(stated, "MaximumQoS", 1) < 1:
        found.append("it allows only QoS 0, and Offramp needs QoS 1")
    if not getattr(stated, "RetainAvailable", 1):
        found.append("it keeps no retained messages, and Offramp's status needs them")
    if shared and not getattr(stated, "SharedSubscriptionAvailable", 1):
        found.append("it has no shared subscriptions; run only one worker, without `shared = true`")
    if (limit_bytes := getattr(stated, "MaximumPacketSize", broker.max_packet_bytes)) < broker.max_packet_bytes:
        found.append(f"it takes no message over {limit_bytes} bytes, and disconnects a device that sends one")
    return found


async def losses(broker: BrokerSettings, own_topic: str) -> list[str]:
    """Its shortcomings, and what it does with a burst for a client that is away, as a gateway is when it restarts."""
    found, client_id = await shortcomings(broker), tool_id(broker)
    try:
        try:
            found += await _try_a_burst(broker, Identity(client_id, persistent=True), f"{own_topic}/check")
        finally:
            async with _connected(broker, Identity(client_id)):  # which ends the session
                pass
    except ConnectionError as error:
        found.append(f"its queue could not be tried: {error}")
    return found


async def _try_a_burst(broker: BrokerSettings, away: Identity, topic: str) -> list[str]:
    found, inbox, mark = [], list[Delivery](), f'"{away.client_id[-8:]}"'.encode()
    async with _connected(broker, away, topic) as (_, connection):
        expiry_s = getattr(connection.properties, "SessionExpiryInterval", broker.session_expiry_s)
        if expiry_s < broker.session_expiry_s:
            found.append(f"it keeps a stopped gateway's input for only {expiry_s} s")
    burst = 1 if broker.max_publish_rate else BURST  # a broker that meters messages may also charge for them
    async with _connected(broker, Identity(tool_id(broker))) as (client, _):
        done, pending = await asyncio.wait([client.publish(topic, mark) for _ in range(burst)], timeout=PATIENCE_S)
        if refusal := next((each.result().refusal for each in done if each.result().refusal), None):
            raise ConnectionError(f"{topic}: {refusal}")
    async with _connected(broker, away, topic, inbox) as (_, connection):
        if not connection.session_present:
            return [*found, "it keeps no sessions, so samples that come while the gateway is away are lost"]
        seen = -1
        while seen < len(inbox) < len(done):
            seen = len(inbox)
            await until(lambda: len(inbox) >= len(done), QUIET_S)
    kept = sum(delivery.payload == mark for delivery in inbox)
    if not kept:
        found.append(f"nothing sent to {topic} was queued; either it queues nothing, or its ACL forbids that topic")
    elif kept < burst - len(pending):
        advice = "raise its limit (on Mosquitto, max_queued_messages)"
        found.append(f"it queued {kept} of {len(done)} messages for an absent client and dropped the rest; {advice}")
    return found
