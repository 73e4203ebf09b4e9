"""What both demos run on: a broker, a gateway, a worker, a link that can be cut, and the dashboard."""

import asyncio
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiomqtt
import msgspec

from gateway.errors import OfframpError
from gateway.mqtt.topics import Topics
from gateway.settings.broker import BrokerSettings
from gateway.settings.load import ENVIRONMENT_PREFIX
from offramp.broker import connect, subscribe
from offramp.demo.broker import embedded_broker, free_port
from offramp.demo.daemons import ID, ChildDaemon, daemon, gateway_config, worker_config
from offramp.demo.dashboard import Baselines, DemoDashboard
from offramp.demo.link import SwitchedLink

START_WITHIN_S = 120  # a Pi's first start reads everything from its SD card
TICK_S = 0.1

TOPICS = Topics()
STATUSES = {TOPICS.status(ID), TOPICS.worker_status(ID)}


@dataclass
class Stage:
    """The running parts. `stop` is set by Ctrl-C."""

    client: aiomqtt.Client
    link: SwitchedLink
    dashboard: DemoDashboard
    stop: asyncio.Event
    daemons: list[ChildDaemon]
    listening: asyncio.Task[None]
    statuses: dict[str, dict[str, object]]  # by topic

    async def until(
        self, done: Callable[[], object], within_s: float = float("inf"), meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Raises `OfframpError` if a daemon ends."""
        deadline_s = asyncio.get_running_loop().time() + within_s
        while not done() and asyncio.get_running_loop().time() < deadline_s:
            await asyncio.sleep(TICK_S)
            for each in self.daemons:
                each.check()
            if self.listening.done():
                self.listening.result()
            meanwhile()

    async def is_ready(self) -> bool:
        """Waits for the gateway and the worker. False if the visitor gives up first."""

        def online() -> bool:
            return all(self.statuses.get(topic, {}).get("online") for topic in STATUSES)

        await self.until(lambda: self.stop.is_set() or online(), START_WITHIN_S)
        if not (self.stop.is_set() or online()):
            raise OfframpError(f"the demo's gateway and worker did not come online within {START_WITHIN_S} s")
        return not self.stop.is_set()


@asynccontextmanager
async def staged(
    tables: str,
    cameras: Mapping[str, str],
    cloud_bundle: Path,
    topic: str,
    on_message: Callable[[bytes], None],
    scores: Callable[[], Baselines],
) -> AsyncIterator[Stage]:
    """`tables` has the gateway's pipeline, and `cameras` its urls. `on_message` gets what it publishes on `topic`."""
    stop, statuses = asyncio.Event(), dict[str, dict[str, object]]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def listen(client: aiomqtt.Client) -> None:
        async for message in client.messages:
            if message.topic.value == topic:
                on_message(message.payload)
            else:
                statuses[message.topic.value] = msgspec.json.decode(message.payload or b"{}")

    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="offramp-demo-")))
        url = await stack.enter_async_context(embedded_broker())
        client = await stack.enter_async_context(
            connect(BrokerSettings.model_validate({"url": url, "protocol": "3.1.1"}))
        )
        await subscribe(client, topic, *STATUSES)
        listening = asyncio.create_task(listen(client))
        stack.callback(listening.cancel)
        worker = await stack.enter_async_context(
            daemon("worker", worker_config(url, cloud_bundle), folder / "worker.toml", {})
        )
        link, http_port = await stack.enter_async_context(SwitchedLink(url).serving()), free_port()
        config = gateway_config(url, link.url, http_port) + tables
        urls = {f"{ENVIRONMENT_PREFIX}CAMERAS__{name}__URL": url for name, url in cameras.items()}  # kept off the disk
        gateway = await stack.enter_async_context(daemon("run", config, folder / "gateway.toml", urls))
        dashboard = await stack.enter_async_context(DemoDashboard(http_port, link, client, scores).serving())
        yield Stage(client, link, dashboard, stop, [worker, gateway], listening, statuses)
