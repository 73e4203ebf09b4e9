"""A short connection to a broker, for the operator's commands."""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiomqtt

from gateway.errors import OfframpError, UsageError
from gateway.settings.broker import BrokerSettings
from gateway.settings.daemon import Brokers
from gateway.settings.load import blaming, environment, overlaid, read_toml, validated

TIMEOUT_S = 10


def find_brokers(url: str | None, config: Path | None) -> Brokers:
    """From `--broker` or `-c`. The file may be a gateway's, a worker's, or hold nothing but `[broker]`."""
    if (url is None) == (config is None):
        raise UsageError("give the broker with either --broker URL or -c FILE")
    if config is None:
        with blaming("--broker: "):
            return validated(Brokers, overlaid(environment(Brokers), {"broker": {"url": url}}), Path())
    tables = {key: table for key, table in read_toml(config).items() if key in Brokers.model_fields}
    with blaming(f"{config}: "):
        return validated(Brokers, overlaid(tables, environment(Brokers)), config.parent)


@asynccontextmanager
async def connect(broker: BrokerSettings) -> AsyncIterator[aiomqtt.Client]:
    """Under a client id of its own, so that it never evicts the gateway whose file it read."""
    username, password = broker.login()
    client = aiomqtt.Client(
        broker.host,
        broker.port,
        username=username,
        password=password,
        identifier=f"{broker.client_id or 'offramp'}:tool:{secrets.token_hex(4)}",
        protocol=aiomqtt.ProtocolVersion.V5 if broker.protocol == "5" else aiomqtt.ProtocolVersion.V311,
        tls_context=broker.tls_context(),
        timeout=TIMEOUT_S,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )
    client.pending_calls_threshold = 1000
    try:
        async with client:
            yield client
    except aiomqtt.MqttError as error:
        raise OfframpError(f"{broker.address}: {error}") from None


async def subscribe(client: aiomqtt.Client, *filters: str) -> None:
    for text in filters:
        (code,) = await client.subscribe(text, qos=1)
        if getattr(code, "value", code) >= 0x80:
            raise OfframpError(f"the broker refused a subscription to {text}")
