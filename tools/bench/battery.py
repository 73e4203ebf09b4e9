"""A live gateway and worker at a full battery and at 10%: model time, offloads, and an important class's recall."""

import json
import random
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from gateway.model.bundle import open_bundle
from offramp.data.example import Example
from offramp.kinds import read_data
from rig.site import temporary_site, wait_for

BURST = 200
# Recall does not depend on a class's share, so all of its samples are sent, and costs are weighted to these shares.
COMMON_SHARE, IMPORTANT_SHARE = 0.9, 0.005
FILE = click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True)


def answers(probe: Any, topic: str, examples: list[Example]) -> list[dict[str, Any]]:
    probe.messages[:] = probe.on("offramp/+/+/status")
    finals: dict[str, dict[str, Any]] = {}
    for start in range(0, len(examples), BURST):
        seen, burst = len(probe.messages), examples[start : start + BURST]
        for n, example in enumerate(burst, start):
            probe.send(topic, example.data(), id=str(n))
        while len(finals) < start + len(burst):
            fresh = wait_for(lambda: probe.messages[seen:])  # noqa: B023
            seen += len(fresh)
            results = (json.loads(message.payload) for message in fresh if "/result/" in message.topic)
            finals |= {result["id"]: result for result in results if result["final"]}
    return [finals[str(n)] for n in range(len(examples))]


@click.command(help=__doc__)
@click.argument("bundle", type=FILE)
@click.argument("cloud", type=FILE)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--common", required=True, help="The class that makes up 90% of the skewed stream.")
@click.option("--important", required=True, multiple=True, help="A class that makes up 0.5% of it; each in turn.")
@click.option("--samples", default=3000, help="Of the even stream.")
def main(bundle: Path, cloud: Path, data: Path, common: str, important: tuple[str, ...], samples: int) -> None:
    manifest = open_bundle(bundle).manifest
    spent_ms, examples = np.cumsum([rung.cost_ms for rung in manifest.rungs]), read_data(data, manifest.input)
    even = random.Random(0).sample(examples, samples)
    tables = '[battery]\ntopic = "ups"\n'
    for n, labels in enumerate([[], *([label] for label in important)]):
        tables += (
            f'[pipelines.p{n}]\ntopics = "p{n}"\nbundle = "{bundle}"\naudit = 0\nimportant = {json.dumps(labels)}\n'
        )
    with temporary_site() as site:
        broker = site.broker()
        probe = site.probe(broker, "offramp/gateway/+/#")
        site.worker(broker, [cloud])
        site.gateway(broker, tables)
        probe.online()
        for percent, plan in ((100, "normal"), (10, "saver")):
            began_s = time.monotonic()
            probe.send("ups", str(percent))
            wait_for(lambda: probe.status()["pipelines"]["p0"]["plan"] == plan)  # noqa: B023
            click.echo(f"battery {percent}%: {plan} in the status after {time.monotonic() - began_s:.1f} s")
            results = answers(probe, "p0", even)
            accuracy = np.mean([result["label"] == each.label for result, each in zip(results, even, strict=True)])
            click.echo(f"  even stream: accuracy {accuracy:.1%}, {_costs(results, spent_ms, np.ones(samples))}")
            for n, label in enumerate(important, 1):
                rare = [each for each in examples if each.label == label]
                rest = [each for each in even[: samples // 3] if each.label != label]
                results = answers(probe, f"p{n}", rare + rest)
                kinds = np.array([0] * len(rare) + [1 if each.label == common else 2 for each in rest])
                shares = np.array([IMPORTANT_SHARE, COMMON_SHARE, 1 - IMPORTANT_SHARE - COMMON_SHARE])
                recall = np.mean([result["label"] == label for result in results[: len(rare)]])
                costs = _costs(results, spent_ms, (shares / np.bincount(kinds))[kinds])
                click.echo(f"  skewed, {label} important: recall {recall:.1%}, {costs}")
    click.echo(f"the first exit alone takes {1000 * spent_ms[0]:.0f} µs")


def _costs(results: list[dict[str, Any]], spent_ms: Any, weights: Any) -> str:
    model_ms = np.average([spent_ms[result["exit"] - 1] for result in results], weights=weights)
    offloaded = np.average([result["decided_by"] == "cloud" for result in results], weights=weights)
    return f"model time {1000 * model_ms:.0f} µs, {offloaded:.1%} offloaded"


if __name__ == "__main__":
    main()
