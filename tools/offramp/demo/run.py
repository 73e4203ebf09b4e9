"""The demo, from start to summary."""

import asyncio
import signal
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import aiomqtt
import msgspec
from rich.console import Console

from gateway.errors import OfframpError
from gateway.mqtt.messages import Result
from gateway.mqtt.topics import Topics
from gateway.settings.broker import BrokerSettings
from offramp.broker import connect, subscribe
from offramp.demo.broker import embedded_broker, free_port
from offramp.demo.camera import FRAMES_A_SECOND, TOPIC, Camera
from offramp.demo.daemons import ID, PIPELINE, daemon, gateway_config, worker_config
from offramp.demo.dashboard import Dashboard
from offramp.demo.link import Link
from offramp.demo.tally import Tally
from offramp.demo.view import showing, summary

START_WITHIN_S = 60  # a Pi's first start reads everything from its SD card
LAST_ANSWERS_WITHIN_S = 5
TICK_S = 0.1

TOPICS = Topics()
RESULTS = TOPICS.result(ID, PIPELINE)
STATUSES = {TOPICS.status(ID), TOPICS.worker_status(ID)}


async def demo(seconds: float | None) -> None:
    """Without `seconds`, the camera shows each image once, and goes on while the dashboard is open."""
    console, stop = Console(highlight=False, markup=False), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="offramp-demo-")))
        url = await stack.enter_async_context(embedded_broker())
        worker = await stack.enter_async_context(daemon("worker", worker_config(url), folder / "worker.toml"))
        link, http_port = await stack.enter_async_context(Link(url).serving()), free_port()
        config = gateway_config(url, link.url, http_port)
        gateway = await stack.enter_async_context(daemon("run", config, folder / "gateway.toml"))
        console.print(f"A camera, a gateway and a worker on {url}. Ctrl-C ends it.")
        console.print("The images are Fashion-MNIST's (Zalando Research); neither model has seen them.")
        camera = await asyncio.to_thread(Camera)
        tally, online = Tally(len(camera.edge.manifest.rungs)), set[str]()
        settings = BrokerSettings.model_validate({"url": url, "protocol": "3.1.1"})
        client = await stack.enter_async_context(connect(settings))
        await subscribe(client, RESULTS, *STATUSES)
        listening = asyncio.create_task(_listen(client, tally, online))
        stack.callback(listening.cancel)
        dashboard = await stack.enter_async_context(Dashboard(http_port, link, client).serving())
        show = stack.enter_context(showing(tally, console))

        async def watch(done: Callable[[], object], within_s: float = float("inf")) -> None:
            deadline_s = asyncio.get_running_loop().time() + within_s
            while not done() and asyncio.get_running_loop().time() < deadline_s:
                await asyncio.sleep(TICK_S)
                worker.check()
                gateway.check()
                if listening.done():
                    listening.result()
                show()

        await watch(lambda: stop.is_set() or online == STATUSES, START_WITHIN_S)
        if stop.is_set():
            return
        if online != STATUSES:
            raise OfframpError(f"the demo's gateway and worker did not come online within {START_WITHIN_S} s")
        console.print(f"Dashboard: {dashboard.url}  (drain the battery there, or cut the link)", style="bold")
        filming = asyncio.create_task(_film(camera, client, tally, seconds, stop, dashboard))
        stack.callback(filming.cancel)
        await watch(filming.done)
        filming.result()
        link.switch(up=True)
        await watch(lambda: not tally.waiting, LAST_ANSWERS_WITHIN_S)
    console.print(summary(tally, len(camera)))


async def _film(
    camera: Camera,
    client: aiomqtt.Client,
    tally: Tally,
    seconds: float | None,
    stop: asyncio.Event,
    dashboard: Dashboard,
) -> None:
    clock = asyncio.get_running_loop().time
    started_s, number = clock(), 0

    def goes_on() -> bool:
        return (number < len(camera) or dashboard.watched) if seconds is None else clock() - started_s < seconds

    while goes_on() and not stop.is_set():
        frame = await asyncio.to_thread(camera.frame, number)
        number += 1
        tally.waiting[str(number)] = frame
        await client.publish(TOPIC, frame.message(str(number)), qos=1)
        await asyncio.sleep(started_s + number / FRAMES_A_SECOND - clock())


async def _listen(client: aiomqtt.Client, tally: Tally, online: set[str]) -> None:
    async for message in client.messages:
        if message.topic.value == RESULTS:
            tally.add(msgspec.json.decode(message.payload, type=Result))
        elif msgspec.json.decode(message.payload or b"{}").get("online"):
            online.add(message.topic.value)
