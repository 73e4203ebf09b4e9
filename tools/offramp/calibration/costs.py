"""How long each local rung takes on this machine."""

import statistics
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.model.manifest import LocalRung
from gateway.model.runner import Runner

TIMED_SAMPLES = 40


def timed_rungs(runner: Runner, samples: Sequence[bytes]) -> tuple[LocalRung, ...]:
    """The rungs with their median time for one sample. It is processor time, which other programs disturb little."""
    rungs = runner.manifest.rungs
    spent: list[list[int]] = [[] for _ in rungs]
    for data in samples:
        features = None
        for index, rung in enumerate(rungs):
            feed = rung.input.decode(data)[None] if rung.input else features
            assert feed is not None
            start = time.thread_time_ns()
            _, features = runner.run(index, feed)
            spent[index].append(time.thread_time_ns() - start)
    return tuple(replace(rung, cost_ms=statistics.median(ns) / 1e6) for rung, ns in zip(rungs, spent, strict=True))
