"""Learn-then-Test (Angelopoulos et al., 2021): a plan whose loss is within the tolerance with a stated probability.

Plans are put in order on one part of the data, and tested in that order on the rest until one fails. The test is a
bet against "the loss is over the tolerance" (Waudby-Smith and Ramdas, 2023), which is tight when losses are rare.
"""

import math

import numpy as np

from offramp.calibration.goal import Goal
from offramp.calibration.grid import grid_of
from offramp.calibration.losses import Losses
from offramp.calibration.outcomes import Outcomes, balancing, is_skewed
from offramp.calibration.scores import Doubles, independent_units
from offramp.calibration.search import cheapest

ORDERING_FOLDS = 8  # one of them orders the plans: that takes far less data than the test does
RISKS = np.geomspace(0.002, 8, 80)  # as multiples of the tolerance
MAX_STAKE = 0.8  # of the gambler's wealth, so that one loss does not end the test


def certified(ordering: Outcomes, losses: Losses, testing: Outcomes, goal: Goal) -> tuple[float, ...] | None:
    """The thresholds of the last plan to pass. `losses` are those of `ordering`."""
    assert goal.guarantee is not None
    needed = -math.log(1 - goal.guarantee)
    units = independent_units(testing.groups)
    weightings = [testing.weights]
    if is_skewed(testing.truth, testing.weights):
        weightings.append(testing.weights * balancing(testing.truth, testing.weights)[testing.truth])
    order = np.random.default_rng(0).permutation(units.max() + 1)

    def holds(thresholds: tuple[float, ...], weights: Doubles) -> bool:
        scale = np.bincount(units, weights).max()
        gains = np.bincount(units, weights * (goal.tolerance - _losses(testing, thresholds)))[order] / scale
        # Each stake suits the variance seen before it, and is a little under what a normal loss would call for.
        seen = len(ordering.weights) * len(gains) / len(units)
        earlier = (np.abs(_losses(ordering, thresholds)).sum() + 1) * ((weights / scale) ** 2).mean()
        variance = (earlier + np.cumsum(gains**2) - gains**2) / (seen + np.arange(len(gains)))
        stakes = np.minimum(1 / (np.sqrt(variance * len(gains) / (2 * needed)) + 0.6), MAX_STAKE)
        return bool(np.cumsum(np.log1p(stakes * gains)).max() >= needed)

    # The first failure ends the test, so the order must start safe: lucky gains do not count, and doubt does.
    risks = np.maximum(np.concatenate([losses.plain[:1], losses.balanced]), 0)
    risks[:, :-1] += 10 * goal.tolerance * (1 - ordering.confidence[:-1])
    grid, passed = grid_of(ordering, Losses(risks, risks[:0], losses.risk)), None
    for cell in dict.fromkeys(cheapest(grid, risk) for risk in RISKS * goal.tolerance):
        if not all(holds(grid.thresholds(cell), weights) for weights in weightings):
            break
        passed = grid.thresholds(cell)
    return passed


def fewest_samples(goal: Goal) -> int:
    """How many independent samples it takes to prove the tolerance even of a plan that loses none of them."""
    assert goal.guarantee is not None
    tested = -math.log(1 - goal.guarantee) / math.log1p(MAX_STAKE * goal.tolerance)
    return math.ceil(tested * ORDERING_FOLDS / (ORDERING_FOLDS - 1))


def _losses(outcomes: Outcomes, thresholds: tuple[float, ...]) -> Doubles:
    losses: Doubles = outcomes.right[-1].astype(float) - outcomes.under(thresholds).right
    return losses
