"""The embedded broker, on a free loopback port."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from amqtt.broker import Broker


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[str]:
    """Gives its URL. It speaks MQTT 3.1.1 only, and has no shared subscriptions."""
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # it reports each ordinary disconnection
    asyncio.get_running_loop().set_exception_handler(_report_unless_a_client_vanished)
    address = f"127.0.0.1:{free_port()}"
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anonymous})
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()


def _report_unless_a_client_vanished(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """amqtt's task for a connection can raise when its client is cut off."""
    if "client_connected_cb" not in context["message"]:
        loop.default_exception_handler(context)
