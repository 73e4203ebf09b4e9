"""The rows of teaching, and of a gateway that learns from the cloud."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from bench.interfaces.figure import TENFOLD_LIMIT, Figure, Row, Stopwatch, command, tenfold
from bench.interfaces.kinds import Frames, data_folder, scratch_folder
from rig.models import COLOURS
from rig.site import wait_for
from rig.taught import YARD, save_taught_pair, shade

IN_FLIGHT = 8


def rows() -> Iterator[Row]:
    yield Row("teach words", _words, tenfold(3))
    yield Row("teach examples", _examples, tenfold(30))
    yield Row("gateway learning", _learning, tenfold(200))


@cache
def _models() -> Path:
    """Tiny ones, which have been exported once, as they have after a user's first `teach`."""
    from rig.image_text import save_backbone, save_image_text_model  # they need torch

    folder = scratch_folder()
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    save_image_text_model(folder / "siglip")
    save_backbone(folder / "backbone")
    command(folder, "", "teach", "--cloud-model=siglip", "--network=backbone", "-o", "first.bundle", "yellow")
    return folder


def _teach(site: Any, input: str, *words: object) -> list[Figure]:
    options = "--cloud-model", _models() / "siglip", "--network", _models() / "backbone", "-o", "model.bundle"
    return [replace(command(site.folder, input, "teach", *options, *words), beside=TENFOLD_LIMIT)]


def _words(site: Any, count: int) -> list[Figure]:
    return _teach(site, f"{count} words", *(f"{COLOURS[n % 3]} thing {count + n}" for n in range(count)))


def _examples(site: Any, count: int) -> list[Figure]:
    return _teach(site, Frames().described(count), "--examples", data_folder(Frames(), count))


def _learning(site: Any, count: int) -> list[Figure]:
    """From an untaught start, with a worker, until every frame has its final result."""
    broker, frames = site.recommended_broker(), [shade(COLOURS[n % 3], n) for n in range(count)]
    save_taught_pair(site.folder)
    statuses, probe = site.probe(broker, "offramp/+/+/status"), site.probe(broker, "offramp/gateway/gw/result/+")
    site.worker(broker, ["yard-cloud.bundle"])
    gateway = site.gateway(broker, YARD + 'look = "frames"')
    statuses.online(), statuses.online("w", "worker")

    def finals() -> int:
        return sum(b'"final":true' in message.payload for message in list(probe.messages))

    stopwatch = Stopwatch(gateway)
    for sent, frame in enumerate(frames, 1):
        probe.send("frames", frame)
        if sent % IN_FLIGHT == 0 or sent == count:
            wait_for(lambda sent=sent: finals() == sent)
    return [stopwatch.read(f"{count:,} frames", f"it asked the cloud about {len(probe.messages) - count}")]
