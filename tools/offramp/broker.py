"""Finds the broker for a command, and connects those that only listen.

aiomqtt does not say when a broker refuses a message, so commands that must know use `offramp.channel`.
"""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiomqtt

from gateway.errors import OfframpError, UsageError
from gateway.mqtt.client import NO_SUCH_VERSION
from gateway.settings.broker import BrokerSettings
from gateway.settings.daemon import Brokers
from gateway.settings.load import environment, errors_at, overlaid, read_toml, validated

TIMEOUT_S = 10


def find_brokers(url: str | None, config: Path | None) -> Brokers:
    """From `--broker` or `-c`. The file may be a gateway's, a worker's, or hold nothing but `[broker]`."""
    if (url is None) == (config is None):
        raise UsageError("give the broker with either --broker URL or -c FILE")
    if config is None:
        with errors_at("--broker: "):
            return validated(Brokers, overlaid(environment(Brokers), {"broker": {"url": url}}), Path())
    tables = {key: table for key, table in read_toml(config).items() if key in Brokers.model_fields}
    with errors_at(f"{config}: "):
        return validated(Brokers, overlaid(tables, environment(Brokers)), config.parent)


def tool_id(broker: BrokerSettings) -> str:
    """A client id of its own, so that a command never disconnects the gateway whose file it read."""
    return f"{broker.client_id or 'offramp'}:tool:{secrets.token_hex(4)}"


@asynccontextmanager
async def connect(broker: BrokerSettings) -> AsyncIterator[aiomqtt.Client]:
    """On MQTT 3.1.1 if the broker refuses version 5, as the daemons do."""
    try:
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(_client(broker, version_5=broker.protocol == "5"))
            except aiomqtt.MqttCodeError as error:
                if NO_SUCH_VERSION not in str(error):
                    raise
                client = await stack.enter_async_context(_client(broker, version_5=False))
            yield client
    except aiomqtt.MqttError as error:
        raise OfframpError(f"{broker.address}: {error}") from None


def _client(broker: BrokerSettings, version_5: bool) -> aiomqtt.Client:
    username, password = broker.login()
    return aiomqtt.Client(
        broker.host,
        broker.port,
        username=username,
        password=password,
        identifier=tool_id(broker),
        protocol=aiomqtt.ProtocolVersion.V5 if version_5 else aiomqtt.ProtocolVersion.V311,
        tls_context=broker.tls_context(),
        timeout=TIMEOUT_S,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )


async def subscribe(client: aiomqtt.Client, *filters: str) -> None:
    for text in filters:
        (code,) = await client.subscribe(text, qos=1)
        if getattr(code, "value", code) >= 0x80:
            raise OfframpError(f"the broker refused a subscription to {text}")
