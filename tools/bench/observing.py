"""What an open dashboard and a trial's record cost in throughput.

    python -m bench.observing X.bundle DATA [--samples none|uncertain|all]

Two gateways, one plain and one watched, take the same samples. First they run side by side, so that both meet the same
machine, which gives their processor time for each sample. Then they take bursts in turn, for their throughput. The
viewer asks for what the page asks for, as often; a browser would run on another machine.
"""

import json
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import psutil

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import open_bundle
from offramp.kinds import read_data
from rig.site import temporary_site, wait_for
from rig.web import Web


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
@click.option("--burst", default=600, help="Samples in each burst.")
@click.option("--rounds", default=8)
def main(bundle: Path, data: Path, samples: str, burst: int, rounds: int) -> None:
    messages, web = payloads(bundle, data), Web()
    in_flight = max(16, min(256, 2_000_000 * len(messages) // sum(map(len, messages))))
    with temporary_site() as site:
        broker = site.broker("allow_anonymous true\nmax_queued_messages 1000000")
        probe = site.probe(broker, "offramp/gateway/+/status")
        gateways = {}
        for id, extra in (("plain", ""), ("watched", f'{web.table}[trial]\nsamples = "{samples}"\n')):
            pipeline = f'topics = ["{id}/in"]\nbundle = "{bundle.resolve()}"\noffload = false\nthreshold = 0.3'
            gateways[id] = psutil.Process(site.gateway(broker, f"{extra}[pipelines.p]\n{pipeline}", id).child.pid)
            probe.online(id)
        results = site.probe(broker, "offramp/gateway/+/result/p")

        def measure(ids: Sequence[str], count: int) -> tuple[float, list[float]]:
            """Samples a second, and each gateway's processor seconds for a sample."""
            results.messages.clear()
            began_s, before_s = time.perf_counter(), [sum(gateways[id].cpu_times()[:2]) for id in ids]
            for number, message in enumerate(islice(cycle(messages), count)):
                while number * len(ids) - len(results.messages) > in_flight * len(ids):
                    time.sleep(0.002)
                for id in ids:
                    probe.send(f"{id}/in", message)
            wait_for(lambda: len(results.messages) >= count * len(ids), 120)
            rate = count / (time.perf_counter() - began_s)
            time.sleep(0.3)  # the record's last write
            used_s = [sum(gateways[id].cpu_times()[:2]) - before for id, before in zip(ids, before_s, strict=True)]
            return rate, [each / count for each in used_s]

        rates: dict[str, list[float]] = {id: [] for id in gateways}
        with viewing(web):
            measure(list(gateways), burst // 4)
            plain_s, watched_s = measure(list(gateways), 4 * burst)[1]
            for number in range(rounds):
                for id in sorted(rates, reverse=bool(number % 2)):
                    rates[id].append(measure([id], burst)[0])
        costs = f"{1e3 * plain_s:.3f} ms plain, {1e3 * watched_s:.3f} ms watched ({watched_s / plain_s - 1:+.1%})"
        click.echo(f"processor time for each sample: {costs}")
        click.echo("MB resident: " + ", ".join(f"{p.memory_info().rss / 1e6:.0f} {id}" for id, p in gateways.items()))
        if rounds > 1:
            falls = [100 * (1 - watched / plain) for plain, watched in zip(*rates.values(), strict=True)]
            error = statistics.stdev(falls) / len(falls) ** 0.5
            click.echo("samples/s: " + ", ".join(f"{statistics.median(each):,.0f} {id}" for id, each in rates.items()))
            click.echo(f"throughput falls by {statistics.mean(falls):.1f}%, with a standard error of {error:.1f}")
        click.echo(f"the record: {probe.status('watched')['trial']}")


if __name__ == "__main__":
    main()
