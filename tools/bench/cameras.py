"""What watching cameras costs, and whether it lasts. It needs Linux, Mosquitto and the rig's RTSP server."""

import random
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import click
import psutil
from PIL import Image

from gateway.inputs.fields import seconds_of
from rig.models import YARD, yard_bundle
from rig.pictures import saved
from rig.site import temporary_site, wait_for
from rig.video import RED, RtspServer, crossing, write_video, yard

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
WARM_UP_S = 6


@click.group(help=__doc__)
def main() -> None:
    pass


def cameras_table(urls: list[str]) -> str:
    return "".join(f'[cameras.camera{n}]\nurl = "{url}"\n' for n, url in enumerate(urls))


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@main.command()
@click.argument("bundle", type=FILE)
@click.argument("videos", type=FILE, nargs=-1, required=True)
@click.option("--seconds", default=20)
@click.option("--saver", is_flag=True, help="With the battery low.")
def cpu(bundle: Path, videos: tuple[Path, ...], seconds: int, saver: bool) -> None:
    """The CPU for each camera, beside decoding alone. Each video, an H.264 MP4 of 30 s or more, is one RTSP camera."""
    with temporary_site() as site:
        broker, server = site.broker(), RtspServer(site, videos)
        probe = site.probe(broker)
        probe.send("battery", b"5" if saver else b"100", retain=True)
        pipeline = f'[pipelines.yard]\ncameras = ["*"]\nbundle = "{bundle}"\nlook = "motion"\noffload = false\n'
        tables = '[battery]\ntopic = "battery"\n' + cameras_table([server.url(video.stem) for video in videos])
        gateway = psutil.Process(site.gateway(broker, tables + pipeline).child.pid)
        probe.online()
        time.sleep(WARM_UP_S)
        before_s, results = cpu_s(gateway), len(probe.results())
        time.sleep(seconds)
        percent = 100 * (cpu_s(gateway) - before_s) / seconds / len(videos)
        memory_mb, results = gateway.memory_full_info().pss / 2**20, len(probe.results()) - results
        print(f"{percent:.2f}% of a core for each camera, {memory_mb:.0f} MB, {results} results")
        print(f"alarms: {probe.status()['alarms'] or 'none'}")
    print(f"{100 * sum(map(decoding_share, videos)) / len(videos):.2f}% to decode every frame of the same files")


def decoding_share(video: Path, seconds: float = 8) -> float:
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        started_s = time.process_time()
        next(frame for frame in container.decode(video=0) if (frame.time or 0) >= seconds)
        return (time.process_time() - started_s) / seconds


@main.command()
@click.argument("bundle", type=FILE)
@click.argument("video", type=FILE)
@click.option("--frames", "count", default=3000)
def frames(bundle: Path, video: Path, count: int) -> None:
    """Frames a second that one topic takes with each look, as a flood of 720p JPEGs at QoS 1."""
    with av.open(str(video)) as container:
        images = (
            Image.fromarray(frame.to_ndarray(format="rgb24")) for frame in islice(container.decode(video=0), 0, 600, 2)
        )
        jpegs = [saved(image.resize((1280, 720), Image.Resampling.BILINEAR), quality=75) for image in images]
    for look in ("frames", "motion", "changes"):
        with temporary_site() as site:
            broker = site.broker("allow_anonymous true\nmax_queued_messages 100000")
            probe = site.probe(broker, "offramp/gateway/gw/error/+")
            pipeline = f'[pipelines.door]\ntopics = ["frame"]\nbundle = "{bundle}"\nlook = "{look}"\noffload = false\n'
            gateway = psutil.Process(site.gateway(broker, pipeline).child.pid)
            site.probe(broker, "offramp/gateway/gw/status").online()
            sent, started_s, before_s = count // (5 if look == "frames" else 1), time.monotonic(), cpu_s(gateway)
            for jpeg in islice(cycle(jpegs + jpegs[::-1]), sent):
                probe.send("frame", jpeg)
            probe.send("frame", b"the end")  # its error shows that all before it has been read
            wait_for(probe.errors, 120)
            rate, each_ms = sent / (time.monotonic() - started_s), 1000 * (cpu_s(gateway) - before_s) / sent
            print(f'look = "{look}": {rate:.0f} frames a second, {each_ms:.2f} ms of CPU each')


@main.command()
@click.option("--count", default=6)
def latency(count: int) -> None:
    """From a thing appearing all at once, which is the worst case, to its event. The gateway is sure of it."""
    starts_s = [3 + 4.27 * n for n in range(count)]  # at every stage between two key frames

    def draw(time_s: float) -> Any:
        return yard(time_s, [(RED, 100, 60, 40, 50)] * any(0 <= time_s - start_s < 1.5 for start_s in starts_s))

    with temporary_site() as site:
        yard_bundle().save(site.folder / "yard.bundle")
        clip = write_video(site.folder / "gate.mp4", draw, starts_s[-1] + 4, fps=15, key_every=30)
        broker, link = site.broker(), site.link(RtspServer(site, [clip]))
        probe = site.probe(broker)
        pipeline = YARD + 'cameras = ["*"]\nlook = "motion"\nquiet_s = 1'
        site.gateway(broker, cameras_table([f"rtsp://127.0.0.1:{link.port}/gate"]) + pipeline)
        wait_for(lambda: link.bytes["down"] > 5000)  # the first frame
        first_s, delays_s = time.monotonic(), list[float]()
        for start_s in starts_s:
            wait_for(lambda: phases(probe)["start"] > len(delays_s))
            delays_s.append(time.monotonic() - first_s - start_s)
    print("seconds to the event:", ", ".join(f"{delay_s:.2f}" for delay_s in delays_s))


@main.command()
@click.argument("bundle", type=FILE)
@click.argument("cloud", type=FILE)
@click.argument("videos", type=FILE, nargs=-1, required=True)
def live(bundle: Path, cloud: Path, videos: tuple[Path, ...]) -> None:
    """The events of H.264 MP4 videos that are played over RTSP, to compare with `offramp classify --events`."""
    with temporary_site() as site:
        broker, server = site.broker(), RtspServer(site, videos)
        probe = site.probe(broker)
        site.worker(broker, [cloud])
        probe.online("w", "worker")
        links = [site.link(server) for _ in videos]
        tables = cameras_table(
            [f"rtsp://127.0.0.1:{link.port}/{video.stem}" for link, video in zip(links, videos, strict=True)]
        )
        tables += "".join(
            f'[pipelines.p{n}]\ncameras = ["camera{n}"]\nbundle = "{bundle}"\n' for n in range(len(videos))
        )
        gateway = site.gateway(broker, tables)
        wait_for(lambda: links[0].bytes["down"] > 5000)
        first_s, lengths_s = time.time(), [length_s(video) for video in videos]
        time.sleep(max(lengths_s) + 1)
        gateway.stop()
        for n, video in enumerate(videos):
            for event in probe.json_on(f"offramp/gateway/gw/event/p{n}"):
                if event["end"] and (start_s := seconds_of(event["start"]) - first_s) < lengths_s[n]:
                    end_s = seconds_of(event["end"]) - first_s
                    print(f"{video.name}: {event['label']} from {start_s:.1f} s to {end_s:.1f} s")


def length_s(video: Path) -> float:
    with av.open(str(video)) as container:
        return (container.duration or 0) / av.time_base


def visits(time_s: float) -> Any:
    return yard(time_s, crossing(time_s % 10, 2, 5.6))


@main.command()
@click.option("--cameras", "count", default=16)
@click.option("--seconds", default=120, help="Of cutting cameras off, before the kills.")
@click.option("--kills", default=20)
def soak(count: int, seconds: int, kills: int) -> None:
    """Cut a camera off every few seconds and watch for leaks. Then kill the gateway, and count events with no end."""
    with temporary_site() as site:
        yard_bundle().save(site.folder / "yard.bundle")
        broker = site.broker()
        server = RtspServer(site, [write_video(site.folder / "gate.mp4", visits, seconds + 30)])
        links, probe = [site.link(server) for _ in range(count)], site.probe(broker)
        tables = cameras_table([f"rtsp://127.0.0.1:{link.port}/gate" for link in links])
        gateway = site.gateway(broker, tables + YARD + 'cameras = ["*"]\nlook = "motion"\nquiet_s = 2')
        probe.online()
        process, chance = psutil.Process(gateway.child.pid), random.Random(0)
        print("seconds  cuts      MB  threads  handles")
        for cuts in range(1, seconds // 2 + 1):
            time.sleep(2)
            if cuts % max(seconds // 12, 1) == 0:
                counts = f"{process.num_threads():7}  {process.num_fds():7}"
                print(f"{2 * cuts:7}  {cuts:4}  {process.memory_info().rss / 1e6:6.1f}  {counts}", flush=True)
            chance.choice(links).cut()
        for _ in range(kills):
            started = phases(probe)["start"]
            wait_for(lambda: phases(probe)["start"] > started)  # noqa: B023
            time.sleep(chance.uniform(0, 2))
            chance.choice(links).cut()
            gateway.kill()
            gateway.start()
        started = phases(probe)["start"]
        wait_for(lambda: phases(probe)["start"] > started)
        gateway.stop()
        with suppress(AssertionError):
            wait_for(lambda: phases(probe)["start"] == phases(probe)["end"], 5)
        told = phases(probe)
        print(f"{kills} kills: {told['start']} events started, and {told['start'] - told['end']} have no end")


def phases(probe: Any) -> Counter[str]:
    events = {(event["id"], event["phase"]) for event in probe.json_on("offramp/gateway/+/event/#")}
    return Counter(phase for _, phase in events)


if __name__ == "__main__":
    main()
