"""A live gateway behind a loopback proxy that throttles, delays and drops its uplink. The models are tiny, and the
frames are real, so that the link is what limits."""

import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from rig.models import DOOR, colour_bundle, large_bundle
from rig.site import temporary_site, wait_for

FRAMES_PER_S = 5
PHOTOS = click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))


def started(site: Any, uplink: str) -> tuple[Any, Any, Any]:
    colour_bundle().save(site.folder / "small.bundle")
    large_bundle().save(site.folder / "large.bundle")
    broker, cloud = site.broker(), site.broker()
    link, probe = site.link(cloud), site.probe(broker)
    site.worker(cloud, ["large.bundle"])
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{uplink}\n{DOOR}')
    probe.online()
    return gateway, link, probe


def send(probe: Any, photos: Iterator[Path], name: str, seconds: float) -> tuple[list[float], list[int]]:
    """The first answers' latencies, and the outbox's length after each."""
    latencies_ms, outbox, began_s = [], [], time.monotonic()
    for n in range(round(seconds * FRAMES_PER_S)):
        payload, seen, id = next(photos).read_bytes(), len(probe.messages), f"{name}-{n}"
        time.sleep(max(0, began_s + n / FRAMES_PER_S - time.monotonic()))
        sent_s = time.monotonic()
        probe.send("cameras/1/frame", payload, id=id)
        mark = f'"id":"{id}"'.encode()
        answer = wait_for(lambda: [m for m in probe.messages[seen:] if mark in m.payload])[0]  # noqa: B023
        latencies_ms.append(1000 * (answer.timestamp - sent_s))
        if n % FRAMES_PER_S == 0:
            outbox.append(probe.status()["outbox"])
    return latencies_ms, outbox


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@PHOTOS
@click.option("--seconds", default=60, help="Of the throttled phase.")
def faults(photos: Path, seconds: int) -> None:
    """Local latency and the outbox through a good, a slow, a dead and a good link again."""
    frames = cycle(sorted(photos.glob("*.JPEG")))
    with temporary_site() as site:
        _, link, probe = started(site, "keepalive_s = 5")

        def phase(name: str, lasts_s: float) -> None:
            latencies_ms, outbox = send(probe, frames, name, lasts_s)
            status, half = probe.status(), len(outbox) // 2
            click.echo(
                f"{name:9} link {status['link']['quality']:5} local answer p50 {np.median(latencies_ms):.1f} ms,"
                f" p95 {np.quantile(latencies_ms, 0.95):.1f} ms; outbox at most {max(outbox[:half])} in the first half"
                f" and {max(outbox[half:])} in the second"
            )

        phase("good", 8)
        link.bytes_per_s, link.delay_s = 32_000, 0.1
        phase("256kbit/s", seconds)
        link.drop()
        phase("dropped", 20)
        link.bytes_per_s, link.delay_s = None, 0
        link.restore()
        phase("restored", 20)
        wait_for(lambda: not probe.status()["outbox"], 120)
        ids, finals = {each["id"] for each in probe.results()}, {each["id"] for each in probe.results(final=True)}
        late, local = len(probe.results(late=True)), len(probe.results(reason="link"))
        click.echo(f"{len(finals)} of {len(ids)} final; {late} late; {local} kept local by the link")


@main.command()
@PHOTOS
def budget(photos: Path) -> None:
    """Asks for several times a budget, from now to the end of the clock's hour, and counts what crosses the proxy."""
    size_bytes = 20_000_000
    with temporary_site() as site:
        _, link, probe = started(site, f'budget = "{size_bytes}B/hour"')
        send(probe, cycle(sorted(photos.glob("*.JPEG"))), "frame", 3595 - time.time() % 3600)
        charged, crossed = probe.status()["budget"]["spent_bytes"], sum(link.bytes.values())
        click.echo(
            f"charged {charged / size_bytes:.1%} of the budget; MQTT bytes alone were {crossed / size_bytes:.1%}"
        )


@main.command()
@click.option("--minutes", default=30.0)
def idle(minutes: float) -> None:
    """What a gateway with no input costs."""
    with temporary_site() as site:
        gateway, link, probe = started(site, 'budget = "200MB/day"')
        time.sleep(5)
        process = psutil.Process(gateway.child.pid)

        def totals() -> Any:
            cpu_s = sum(process.cpu_times()[:2])
            return np.array([probe.status()["budget"]["spent_bytes"], sum(link.bytes.values()), cpu_s])

        before = totals()
        time.sleep(60 * minutes)
        charged, crossed, cpu_s = (totals() - before) * 24 * 60 / minutes
        click.echo(f"{charged / 1000:.0f} kB a day with IP and TCP, {crossed / 1000:.0f} kB of it MQTT")
        click.echo(f"{cpu_s / 86400:.2%} of a core")


if __name__ == "__main__":
    main()
