"""The embedded broker, on a free loopback port."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amqtt.broker import Broker


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[str]:
    """Gives its URL. It speaks MQTT 3.1.1 only, and has no shared subscriptions."""
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # it reports each ordinary disconnection
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anonymous})
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()
