"""The rows of video, cameras and events. The scene is noisy, and a thing crosses it every ten seconds."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import av

from bench.interfaces.daemons import exchange, pipeline
from bench.interfaces.figure import TENFOLD_LIMIT, Figure, Row, Stopwatch, command, tenfold
from bench.interfaces.kinds import Frames, scratch_folder
from rig.models import yard_bundle
from rig.site import wait_for
from rig.video import crossing, write_video, yard

SIZE, VISIT_EVERY_S = (640, 360), 10
ON_VIDEO = {
    "classify": ("classify", "model.bundle", "scenes/gate.mp4", "--look=motion", "--events"),
    "evaluate": ("evaluate", "model.bundle", "scenes", "--look=motion"),
}


def rows() -> Iterator[Row]:
    yield from (Row(f"{name} video", partial(_on_video, words), tenfold(20)) for name, words in ON_VIDEO.items())
    yield Row("gateway cameras", _cameras, tenfold(2))
    yield Row("gateway events", _events, tenfold(12))


@cache
def _video(seconds: int) -> Path:
    def draw(time_s: float) -> object:
        return yard(time_s, crossing(time_s % VISIT_EVERY_S, 2, 5, size=SIZE, shape=(60, 90)), SIZE)

    return Path(write_video(scratch_folder() / "gate.mp4", draw, seconds, crf="26"))


def _decode(video: Path, times: int = 1) -> None:
    for _ in range(times):
        with av.open(str(video)) as container:
            for _ in container.decode(video=0):
                pass


def _on_video(words: tuple[str, ...], site: Any, seconds: int) -> list[Figure]:
    yard_bundle().save(site.folder / "model.bundle")
    (scenes := site.folder / "scenes").mkdir()
    (scenes / "gate.mp4").symlink_to(_video(seconds))
    visits = (f"gate,red,{at + 2},{at + 5}\n" for at in range(0, seconds, VISIT_EVERY_S))
    (scenes / "visits.csv").write_text("scene,label,start_s,end_s\n" + "".join(visits))
    figure = command(site.folder, f"{seconds} s of {SIZE[0]}x{SIZE[1]}", *words)
    return [figure.against("decoding alone", partial(_decode, _video(seconds)))]


def _cameras(site: Any, count: int) -> list[Figure]:
    """Each plays a file in real time, so the processor time is the figure."""
    broker, video = site.broker(), _video(VISIT_EVERY_S)
    yard_bundle().save(site.folder / "model.bundle")
    cameras = "".join(f'[cameras.c{n}]\nurl = "{video}"\n' for n in range(count))
    probe = site.probe(broker)
    gateway = site.gateway(
        broker, f'{cameras}[pipelines.yard]\ncameras = "*"\nbundle = "model.bundle"\nlook = "motion"'
    )
    probe.online()
    stopwatch = Stopwatch(gateway)
    time.sleep(VISIT_EVERY_S)
    figure = stopwatch.read(f"{count} cameras for {VISIT_EVERY_S} s")
    wait_for(lambda: len({event["source"] for event in probe.json_on("offramp/gateway/gw/event/+")}) == count)
    return [figure.against("decoding alone", partial(_decode, video, count))]


def _events(site: Any, count: int) -> list[Figure]:
    """That many cameras show a new state at once. The time is until the last alert, with its picture, has been sent."""
    broker, frames = site.recommended_broker(), Frames(cameras=count)
    tables = pipeline(site, frames.bundle()) + 'look = "changes"\nalert = ["red", "green", "blue"]'
    gateway = site.gateway(broker, tables)
    site.probe(broker, "offramp/gateway/gw/status").online()
    figure, _ = exchange(broker, gateway, frames.messages(count), "offramp/gateway/gw/alert/+", count)
    return [replace(figure, input=f"{count} alerts", beside=TENFOLD_LIMIT)]
