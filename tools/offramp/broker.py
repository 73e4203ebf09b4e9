"""A short connection to a broker, for the operator's commands."""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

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


class Client(aiomqtt.Client):
    """aiomqtt takes a refused message for a delivered one, and a hang-up for a timeout; it has no public hook."""

    def __init__(self, broker: BrokerSettings, version_5: bool) -> None:
        """Under a client id of its own, so that it never evicts the gateway whose file it read."""
        username, password = broker.login()
        super().__init__(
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
        self.pending_calls_threshold = 1000
        self.version_5 = version_5
        self.refusal: ReasonCode | None = None  # of the last message
        self.hang_up: str | None = None

    async def send(self, topic: str, payload: bytes, qos: int = 1, id: str | None = None) -> None:
        """Raises `OfframpError` if the broker refuses it. Only MQTT 5 can say so, or carry the id."""
        properties = None
        if id and self.version_5:
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = ("id", id)
        await self.publish(topic, payload, qos, properties=properties)
        if self.refusal:
            raise OfframpError(f"the broker refused a message to {topic}: {self.refusal}")

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any) -> None:
        self.refusal = reason_code if reason_code.is_failure else None
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_disconnect(
        self, client: Any, userdata: Any, flags: Any, reason_code: ReasonCode, properties: Any = None
    ) -> None:
        super()._on_disconnect(client, userdata, flags, reason_code, properties)
        if self._disconnected.done() and not self._disconnected.cancelled() and self._disconnected.exception():
            cause = "" if reason_code == "Unspecified error" else f": {reason_code}"
            self.hang_up = f"the broker ended the connection{cause}"


def tool_id(broker: BrokerSettings) -> str:
    return f"{broker.client_id or 'offramp'}:tool:{secrets.token_hex(4)}"


@asynccontextmanager
async def connect(broker: BrokerSettings) -> AsyncIterator[Client]:
    """On MQTT 3.1.1 if the broker refuses version 5, as the daemons do."""
    client = Client(broker, broker.protocol == "5")
    try:
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(client)
            except aiomqtt.MqttCodeError as error:
                if not (client.version_5 and NO_SUCH_VERSION in str(error)):
                    raise
                client = await stack.enter_async_context(Client(broker, version_5=False))
            yield client
    except aiomqtt.MqttError as error:
        raise OfframpError(f"{broker.address}: {client.hang_up or error}") from None


async def subscribe(client: aiomqtt.Client, *filters: str) -> None:
    for text in filters:
        (code,) = await client.subscribe(text, qos=1)
        if getattr(code, "value", code) >= 0x80:
            raise OfframpError(f"the broker refused a subscription to {text}")
