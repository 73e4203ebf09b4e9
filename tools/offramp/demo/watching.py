"""The demo on real video: it watches a camera for the visitor's own words, and prints each event."""

import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import msgspec
from rich.console import Console

from gateway.mqtt.messages import Event
from gateway.settings.camera import CameraSettings
from gateway.settings.load import errors_at, validated
from offramp.demo import CLIPS
from offramp.demo.daemons import ID, quoted
from offramp.demo.stage import TOPICS, staged
from offramp.report.words import size
from offramp.watch import printable

PIPELINE = "yard"


def camera_urls(camera: str | None) -> dict[str, str]:
    """By name. It asks for a password that the url lacks, since anyone on the machine can read a command line."""
    if camera is None:
        return {clip.stem: str(clip) for clip in sorted(CLIPS.glob("*.mp4"))}
    if camera == "-":
        camera = click.prompt("The camera's url", hide_input=True, err=True)
    with errors_at("--camera: "):  # this makes a file's path absolute, and the gateway runs in another folder
        settings = validated(CameraSettings, {"url": camera}, Path())
    url, (username, password) = settings.url.get_secret_value(), settings.login()
    if username and password is None:
        password = click.prompt(f"Password of {username}", "", hide_input=True, show_default=False, err=True)
        login = f"{quote(username, safe='')}:{quote(password, safe='')}"
        url = settings.origin.replace("://", f"://{login}@") + settings.target
    return {"camera": url}


async def watch(bundle: Path, cloud_bundle: Path, cameras: dict[str, str], seconds: float | None) -> None:
    """Until Ctrl-C, or for `seconds`."""
    console, started, alarms = Console(highlight=False, markup=False, soft_wrap=True), set[str](), set[str]()
    tables = f'\n[pipelines.{PIPELINE}]\ncameras = ["*"]\nbundle = {quoted(bundle)}\n'

    def print_event(payload: bytes) -> None:
        event = msgspec.json.decode(payload, type=Event)
        started.add(event.id)
        decider = "the cloud" if event.decided_by == "cloud" else "the gateway"
        news = "has gone" if event.end else f"appeared ({event.confidence:.0%}, decided by {decider})"
        console.print(printable(f"{time.strftime('%X')}  {event.source}: {event.label} {news}"))

    async with staged(tables, cameras, cloud_bundle, TOPICS.event(ID, PIPELINE), print_event, scores=dict) as stage:

        def status() -> dict[str, Any]:
            return stage.statuses[TOPICS.status(ID)]

        def print_new_alarms() -> None:
            for name, problem in status().get("alarms", {}).items():
                if name.startswith("camera") and (line := f"{name}: {problem}") not in alarms:
                    alarms.add(line)
                    console.print(printable(line), style="red")

        if not await stage.is_ready():
            return
        console.print(f"Dashboard: {stage.dashboard.url}  (Ctrl-C ends the demo)", style="bold")
        await stage.until(stage.stop.is_set, seconds or float("inf"), print_new_alarms)
        totals = status()["pipelines"][PIPELINE]
    console.print(
        f"\nSummary: {len(started)} events. The gateway looked {totals['samples']} times, asked the cloud about "
        f"{totals['offloaded']}, and sent it {size(totals['sent_bytes'])}."
    )
