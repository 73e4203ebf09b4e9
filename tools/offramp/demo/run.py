"""The demo with a simulated camera and labelled images, from start to summary."""

import asyncio

import msgspec
from rich.console import Console

from gateway.mqtt.messages import Result
from offramp.demo import CLOUD_BUNDLE, EDGE_BUNDLE
from offramp.demo.camera import FRAMES_A_SECOND, TOPIC, DemoCamera
from offramp.demo.daemons import ID, quoted
from offramp.demo.stage import TOPICS, Stage, staged
from offramp.demo.tally import DemoTally
from offramp.demo.view import showing, summary

LAST_ANSWERS_WITHIN_S = 5
PIPELINE = f"""
[pipelines.clothes]
topics = ["{TOPIC}"]
bundle = {quoted(EDGE_BUNDLE)}
field = "image"
id_field = "id"
audit = 0.05
"""


async def demo(seconds: float | None) -> None:
    """Without `seconds`, the camera shows each image once, and goes on while the dashboard is open."""
    console, camera = Console(highlight=False, markup=False), await asyncio.to_thread(DemoCamera)
    tally = DemoTally(len(camera.edge.manifest.rungs))

    def count(payload: bytes) -> None:
        tally.add(msgspec.json.decode(payload, type=Result))

    console.print("A camera, a gateway and a worker on this machine. Ctrl-C ends it.")
    console.print("The images are Fashion-MNIST's (Zalando Research); neither model has seen them.")
    async with staged(PIPELINE, {}, CLOUD_BUNDLE, TOPICS.result(ID, "clothes"), count, tally.comparison) as stage:
        if not await stage.is_ready():
            return
        console.print(f"Dashboard: {stage.dashboard.url}  (drain the battery there, or cut the link)", style="bold")
        filming = asyncio.create_task(_film(camera, stage, tally, seconds))
        try:
            with showing(tally, console) as show:
                await stage.until(filming.done, meanwhile=show)
                filming.result()
                stage.link.switch(up=True)
                await stage.until(lambda: not tally.waiting, LAST_ANSWERS_WITHIN_S, show)
        finally:
            filming.cancel()
    console.print(summary(tally, len(camera)))


async def _film(camera: DemoCamera, stage: Stage, tally: DemoTally, seconds: float | None) -> None:
    clock = asyncio.get_running_loop().time
    started_s, number = clock(), 0

    def goes_on() -> bool:
        return (number < len(camera) or stage.dashboard.watched) if seconds is None else clock() - started_s < seconds

    while goes_on() and not stage.stop.is_set():
        frame = await asyncio.to_thread(camera.frame, number)
        number += 1
        tally.waiting[str(number)] = frame
        await stage.client.publish(TOPIC, frame.message(str(number)), qos=1)
        await asyncio.sleep(started_s + number / FRAMES_A_SECOND - clock())
