"""How long each local rung takes on this machine."""

import dataclasses
import statistics
import time

from msgspec.structs import replace

from gateway.model.bundle import Bundle
from gateway.model.runner import Runner
from offramp.calibration.scoring import ScoredData

TIMED_SAMPLES = 60


def timed(bundle: Bundle, runner: Runner, data: ScoredData) -> Bundle:
    """With each rung's median time for one sample. It is processor time, which other programs disturb little."""
    rungs = bundle.manifest.rungs
    feeds = [
        [rung.input.decode(each)[None] if rung.input else None for rung in rungs]
        for each in data.samples(TIMED_SAMPLES)
    ]
    spent: list[list[int]] = [[] for _ in rungs]
    for inputs in feeds:
        features = None
        for index, tensor in enumerate(inputs):
            feed = features if tensor is None else tensor
            assert feed is not None
            start = time.thread_time_ns()
            _, features = runner.run(index, feed)
            spent[index].append(time.thread_time_ns() - start)
    costs = (replace(rung, cost_ms=statistics.median(ns) / 1e6) for rung, ns in zip(rungs, spent, strict=True))
    return dataclasses.replace(bundle, manifest=replace(bundle.manifest, rungs=tuple(costs)))
