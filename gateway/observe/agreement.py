"""How often the cloud agrees with a confident answer, from audits."""

import math
from collections.abc import Mapping
from functools import lru_cache

import msgspec
import numpy as np

from gateway.model.classifier import Running
from gateway.model.decision import Audit, Listener

EACH_TAIL = 0.025
HALVINGS = 24


@lru_cache(256)
def interval(hits: int, tries: int) -> tuple[float, float]:
    """Clopper and Pearson's. It covers at least 95% of the time, even with few audits and agreement near 100%."""
    return 1 - _highest(tries - hits, tries), _highest(hits, tries)


def _highest(hits: int, tries: int) -> float:
    """The highest rate at which so few hits would still be no surprise."""
    if hits == tries:
        return 1.0
    counts = np.arange(hits, max(0, hits - 30 - 5 * math.isqrt(tries)) - 1, -1)  # the rest of the tail is nothing
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    log_ways = ways + np.append(0, np.cumsum(np.log(counts[:-1] / (tries - counts[:-1] + 1))))
    low, high = hits / tries, 1.0
    for _ in range(HALVINGS):
        rate = (low + high) / 2
        tail = np.exp(log_ways + counts * math.log(rate) + (tries - counts) * math.log1p(-rate)).sum()
        low, high = (rate, high) if tail > EACH_TAIL else (low, rate)
    return high


class AuditStatus(msgspec.Struct, frozen=True):
    count: int
    agreed: int
    sent_bytes: int
    agreement: float | None
    low: float
    high: float


class Agreement(Listener):
    """Counts the audits of each pipeline's present model, so a new model starts afresh."""

    def __init__(self, pipelines: Mapping[str, Running]) -> None:
        self._pipelines = pipelines
        self._totals: dict[str, tuple[str, int, int, int]] = {}  # the model, its audits, those that agreed, bytes

    def on_audit(self, audit: Audit) -> None:
        name, model = audit.decision.pipeline, audit.decision.result.model
        if name in self._pipelines and self._pipelines[name].classifier.runner.model == model:
            count, agreed, sent_bytes = self._totals_of(name, model)
            self._totals[name] = model, count + 1, agreed + audit.agrees, sent_bytes + audit.sent_bytes

    def status(self, pipeline: str, model: str) -> AuditStatus:
        count, agreed, sent_bytes = self._totals_of(pipeline, model)
        (low, high), share = interval(agreed, count), round(agreed / count, 4) if count else None
        return AuditStatus(count, agreed, sent_bytes, share, math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4)

    def _totals_of(self, pipeline: str, model: str) -> tuple[int, int, int]:
        totals = self._totals.get(pipeline)
        return totals[1:] if totals and totals[0] == model else (0, 0, 0)
