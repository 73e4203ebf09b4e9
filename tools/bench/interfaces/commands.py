"""The rows of the commands that run to an end. Their times include the start of Python."""

import gzip
import json
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench.interfaces.daemons import flood, pipeline
from bench.interfaces.figure import TENFOLD_LIMIT, Figure, Row, Stopwatch, command, tenfold
from bench.interfaces.kinds import Flows, Frames, Kind, Sensors, data_folder, renamed
from bench.interfaces.outbox import bursts
from gateway.model.runner import Runner
from rig.fleet import TRUSTING, Operator
from rig.models import meter_bundle
from rig.site import wait_for

COUNTS = {Frames(): 60, Sensors(): 2000, Flows(): 2000}
ON_DATA = {
    "classify": ("classify", "model.bundle", "data"),
    "evaluate": ("evaluate", "model.bundle", "data", "--cloud=cloud.bundle", "--report=report.html"),
    "calibrate": ("calibrate", "model.bundle", "data", "--cloud=cloud.bundle"),
}


def rows() -> Iterator[Row]:
    yield Row("help", _help, ("--version", "--help"))
    for name, words in ON_DATA.items():
        yield from (
            Row(f"{name} {kind.name}", partial(_on_data, kind, words), tenfold(n)) for kind, n in COUNTS.items()
        )
    yield from (Row(f"train {kind.name}", partial(_train, kind), tenfold(n)) for kind, n in COUNTS.items())
    yield from (Row(f"push {kind.name}", partial(_push, kind), tenfold(2)) for kind in COUNTS)
    yield Row("trial report", _report, tenfold(10_000))


def _help(site: Any, option: str) -> list[Figure]:
    runs = sorted((command(site.folder, f"`{option}`", option) for _ in range(5)), key=lambda run: run.time_s)
    return [replace(runs[2], beside="limit: 0.3 s")]


def _on_data(kind: Kind, words: tuple[str, ...], site: Any, count: int) -> list[Figure]:
    kind.bundle().save(site.folder / "model.bundle")
    renamed(kind.bundle(), "cloud").save(site.folder / "cloud.bundle")
    (site.folder / "data").symlink_to(data := data_folder(kind, count))
    figure = command(site.folder, kind.described(count), *words)
    return [figure.against(kind.plain_name, partial(kind.plain_on_data, Runner(kind.bundle()), data))]


def _train(kind: Kind, site: Any, count: int) -> list[Figure]:
    words = ("train", data_folder(kind, count), *kind.train_options, "--epochs=1", "-o", "model.bundle")
    return [replace(command(site.folder, kind.described(count), *words), beside=TENFOLD_LIMIT)]


def _push(kind: Kind, site: Any, megabytes: int) -> list[Figure]:
    """Until the gateway has confirmed. The processor time and the memory are the gateway's."""
    broker, padding = site.broker(), random.Random(0).randbytes(megabytes * 10**6)
    operator = Operator(site, broker, site.probe(broker, "offramp/gateway/+/status"))
    replace(renamed(kind.bundle(), "new"), trained_on=padding).save(site.folder / "new.bundle")
    stopwatch = Stopwatch(operator.gateway(pipeline(site, kind.bundle()) + TRUSTING))
    operator.push('[pipelines.model]\nbundle = "new.bundle"').check_returncode()
    figure = stopwatch.read(f"{megabytes} MB")
    plain = site.probe(broker, "plain")
    stopwatch = Stopwatch(broker)
    plain.send("plain", padding)
    wait_for(lambda: plain.messages)
    return [replace(figure, beside=f"as one message: {stopwatch.read('').time}")]


def _report(site: Any, count: int) -> list[Figure]:
    gateway, _ = flood(site, pipeline(site, meter_bundle()) + "[trial]", bursts(count), count)
    gateway.stop()
    figure = command(site.folder, f"{count:,} samples", "trial", "report", "state-gw")
    assert f"{count:,} samples" in (site.folder / "printed").read_text()
    logs = [log.read_bytes() for log in site.folder.rglob("*.jsonl.gz")]
    lines = (line for log in logs for line in gzip.decompress(log).splitlines())
    return [figure.against("gzip and json", lambda: sum(map(len, map(json.loads, lines))))]
