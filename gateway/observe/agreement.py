"""How often the cloud agrees with a confident answer, from audits."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gateway.model.decision import Audit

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


@dataclass
class _Score:
    count: int = 0
    agreed: int = 0
    sent_bytes: int = 0


class Agreement:
    """Counted for each model apart, so a new one starts afresh, and a late audit of the old one is not its."""

    def __init__(self) -> None:
        self._scores: dict[str, dict[str, _Score]] = {}

    def on_audit(self, audit: Audit) -> None:
        by_model = self._scores.setdefault(audit.decision.pipeline, {})
        score = by_model.setdefault(audit.decision.result.model, _Score())
        score.count += 1
        score.agreed += audit.agrees
        score.sent_bytes += audit.sent_bytes

    def status(self, pipeline: str, model: str) -> dict[str, object]:
        score = self._scores.get(pipeline, {}).get(model) or _Score()
        self._scores[pipeline] = {model: score}
        low, high = interval(score.agreed, score.count)
        return {
            **vars(score),
            "agreement": round(score.agreed / score.count, 4) if score.count else None,
            "low": math.floor(low * 1e4) / 1e4,
            "high": math.ceil(high * 1e4) / 1e4,
        }
