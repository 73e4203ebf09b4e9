"""What an open dashboard and a trial's record cost in throughput.

    python -m bench.observing X.bundle DATA [--samples none|uncertain|all]

Two gateways take the same bursts in turn, one plain and one watched, so that both meet the same machine. The viewer
asks for what the page asks for, as often; a browser would run on another machine.
"""

import json
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import psutil

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import open_bundle
from offramp.data.kinds import read_data
from tests.rig import temporary_site, wait_for
from tests.web import Web


def payloads(bundle: Path, data: Path) -> list[bytes]:
    spec = open_bundle(bundle).manifest.input
    samples = [example.data() for example in read_data(data, spec)[:500]]
    if isinstance(spec, SensorInput):
        return [json.dumps(spec.decode(each).T.astype(float).round(4).tolist()).encode() for each in samples]
    if isinstance(spec, ImageInput):
        return samples
    raise click.UsageError("give a bundle for frames or sensors")


@contextmanager
def viewing(web: Any) -> Iterator[None]:
    closed = threading.Event()

    def view() -> None:
        had: set[int] = set()
        while True:
            shown = {each["number"] for view in web.state()["pipelines"].values() for each in view["recent"]}
            for number in shown - had:
                web.ask(f"/thumbnail/{number}")
            had = shown
            if closed.wait(1):
                return

    viewer = threading.Thread(target=view)
    viewer.start()
    yield
    closed.set()
    viewer.join()


@click.command()
@click.argument("bundle", type=Path)
@click.argument("data", type=Path)
@click.option("--samples", default="uncertain", help="The trial's setting.")
@click.option("--burst", default=400, help="Samples in each burst.")
@click.option("--rounds", default=8)
def main(bundle: Path, data: Path, samples: str, burst: int, rounds: int) -> None:
    messages, web = list(islice(cycle(payloads(bundle, data)), burst)), Web()
    with temporary_site() as site:
        broker = site.broker("allow_anonymous true\nmax_queued_messages 1000000")
        probe = site.probe(broker, "offramp/gateway/+/status")
        gateways = {}
        for id, extra in (("plain", ""), ("watched", f'{web.table}[trial]\nsamples = "{samples}"\n')):
            pipeline = f'topics = ["{id}/in"]\nbundle = "{bundle.resolve()}"\noffload = false\nthreshold = 0.3'
            gateways[id] = psutil.Process(site.gateway(broker, f"{extra}[pipelines.p]\n{pipeline}", id).child.pid)
            probe.online(id)
        results = site.probe(broker, "offramp/gateway/+/result/p")

        def measure(id: str) -> tuple[float, float]:
            """Samples a second, and processor seconds for each. The whole burst waits at the broker first."""
            gateway = gateways[id]
            results.messages.clear()
            gateway.suspend()
            [probe.send(f"{id}/in", message) for message in messages][-1].wait_for_publish()
            began_s, used_s = time.perf_counter(), sum(gateway.cpu_times()[:2])
            gateway.resume()
            wait_for(lambda: len(results.messages) >= burst, 120)
            rate = burst / (time.perf_counter() - began_s)
            time.sleep(0.3)  # the record's last write
            return rate, (sum(gateway.cpu_times()[:2]) - used_s) / burst

        figures: dict[str, list[tuple[float, float]]] = {"plain": [], "watched": []}
        with viewing(web):
            measure("plain"), measure("watched")
            for number in range(rounds):
                for id in sorted(figures, reverse=bool(number % 2)):
                    figures[id].append(measure(id))
        for id, each in figures.items():
            rate, cost_s = map(statistics.median, zip(*each, strict=True))
            memory_mb = gateways[id].memory_info().rss / 1e6
            click.echo(f"{id}: {rate:,.0f} samples/s, {1e3 * cost_s:.3f} ms of processor each, {memory_mb:.0f} MB")
        falls = [100 * (1 - watched[0] / plain[0]) for plain, watched in zip(*figures.values(), strict=True)]
        error = statistics.stdev(falls) / len(falls) ** 0.5
        click.echo(f"throughput falls by {statistics.mean(falls):.1f}%, with a standard error of {error:.1f}")
        click.echo(f"the record: {probe.status('watched')['trial']}")


if __name__ == "__main__":
    main()
