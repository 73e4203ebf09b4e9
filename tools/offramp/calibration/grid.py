"""Every combination of thresholds at once, by running sums over a histogram of the samples' confidences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gateway.errors import UsageError
from gateway.model.ladder import Confidence, passes
from gateway.model.manifest import ALWAYS_LEAVE, NEVER_LEAVE
from offramp.calibration.losses import Losses
from offramp.calibration.outcomes import Outcomes
from offramp.calibration.scores import Doubles, Indices

MAX_CELLS = 600_000
MAX_LEVELS = 400  # thresholds tried for one rung
MAX_RUNGS = 12


@dataclass(frozen=True)
class Grid:
    """Each array has one value for each cell, which is one choice of a level for every rung below the top."""

    levels: tuple[Doubles, ...]
    loss: Doubles  # the worst estimate, with the safety margin; infinite where the cell is no valid plan
    offload_share: Doubles
    sent_bytes: Doubles
    compute_ms: Doubles
    full_compute_ms: float  # of all local rungs

    def thresholds(self, cell: int) -> tuple[float, ...]:
        chosen = np.unravel_index(cell, [len(levels) for levels in self.levels]) if self.levels else ()
        return (*(float(levels[at]) for levels, at in zip(self.levels, chosen, strict=True)), ALWAYS_LEAVE)


def grid_of(outcomes: Outcomes, losses: Losses) -> Grid:
    rungs, local = len(outcomes.confidence), len(outcomes.cost_ms)
    if rungs > MAX_RUNGS:
        raise UsageError(f"the ladder has {rungs} rungs, and calibration takes at most {MAX_RUNGS}")
    count = min(int(MAX_CELLS ** (1 / max(rungs - 1, 1))), MAX_LEVELS)
    levels = tuple(_levels(outcomes.confidence[rung], count, first=rung == 0) for rung in range(rungs - 1))
    # The lowest level at which each sample climbs on from each rung.
    climbs_from = [
        np.sum([passes(outcomes.confidence[rung], level) for level in each.tolist()], axis=0)
        for rung, each in enumerate(levels)
    ]
    shape = tuple(len(each) for each in levels)
    shares = outcomes.weights / outcomes.weights.sum()

    def reaching(rung: int, values: Doubles | float) -> Doubles:
        """The mean over all samples of `values` for those that reach `rung`, under each choice below it."""
        below = shape[:rung]
        cells: Indices = np.zeros(len(shares), np.intp)
        for size, level in zip(below, climbs_from, strict=False):
            cells = cells * size + level
        sums = np.bincount(cells, shares * values, int(np.prod(below))).astype(float).reshape(below)
        for axis in range(rung):
            np.cumsum(sums, axis, out=sums)
        return sums.reshape(below + (1,) * (len(shape) - rung))

    def total(parts: list[Doubles]) -> Doubles:
        return np.broadcast_to(sum(parts, np.zeros(())), shape).ravel()

    def asked(rung: int) -> NDArray[np.bool_]:
        if rung == rungs - 1:
            return np.ones((), bool)
        return (levels[rung] < NEVER_LEAVE).reshape((-1,) + (1,) * (len(shape) - rung - 1))

    def mean_at_exit(by_rung: Doubles) -> Doubles:
        steps = np.diff(by_rung, axis=0, prepend=0)  # what each rung changes, for the samples that reach it
        return total([reaching(rung, step) for rung, step in enumerate(steps)])

    worst = np.max([mean_at_exit(each) for each in losses.estimates], axis=0)
    # A copy is blended with the rung just below it, so no plan may skip one copy and then send the next.
    skips = [np.where(~asked(rung) & asked(rung + 1), np.inf, 0) for rung in range(local, rungs - 2)]
    return Grid(
        levels,
        loss=losses.with_margin(worst, mean_at_exit(losses.risk)) + total(skips),
        offload_share=total([reaching(local, 1.0)] if rungs > local else []),
        sent_bytes=total([reaching(rung, outcomes.sent_bytes[rung]) * asked(rung) for rung in range(local, rungs)]),
        compute_ms=total([reaching(rung, cost) for rung, cost in enumerate(outcomes.cost_ms)]),
        full_compute_ms=sum(outcomes.cost_ms),
    )


def _levels(confidence: Confidence, count: int, first: bool) -> Doubles:
    """Thresholds midway between samples, so that rounding on another processor changes no decision.

    The later rungs see mostly the doubtful samples, so their levels are closer together there.
    """
    ordered = np.sort(confidence).astype(float)
    distinct = np.unique(ordered)
    shares = np.linspace(0, 1, count)[1:-1] ** (1 if first else 1.7)
    below = np.unique(np.searchsorted(distinct, ordered[(shares * (len(ordered) - 1)).astype(int)]))
    below = below[below < len(distinct) - 1]
    return np.array([ALWAYS_LEAVE, *(distinct[below] + distinct[below + 1]) / 2, NEVER_LEAVE])
