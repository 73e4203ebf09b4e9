"""Learn-then-Test (Angelopoulos et al., 2021): a plan whose loss is within the tolerance with a stated probability.

Plans are put in order on one part of the data, and tested in that order on the rest until one fails. The test is a
bet against "the loss is over the tolerance" (Waudby-Smith and Ramdas, 2023), which is tight when losses are rare.
"""

import math

import numpy as np

from offramp.calibration.goal import Goal
from offramp.calibration.grid import Grid
from offramp.calibration.outcomes import Outcomes, balancing, is_skewed
from offramp.calibration.scores import Floats, independent_units
from offramp.calibration.search import cheapest

ORDERING_FOLDS = 4  # one of them orders the plans
STEPS = 24
MAX_STAKE = 0.8  # of the gambler's wealth, so that one loss does not end the test


def certified(grid: Grid, ordering: Outcomes, testing: Outcomes, goal: Goal) -> int | None:
    """The last of the plans that pass, as a cell of `grid`, which was made from `ordering` alone."""
    assert goal.guarantee is not None
    needed = -math.log(1 - goal.guarantee)
    units = independent_units(testing.groups)
    weightings = [testing.weights]
    if is_skewed(testing.truth, testing.weights):
        weightings.append(testing.weights * balancing(testing.truth, testing.weights)[testing.truth])
    order = np.random.default_rng(0).permutation(units.max() + 1)

    def holds(thresholds: tuple[float, ...], weights: Floats) -> bool:
        scale = np.bincount(units, weights).max()
        gains = np.bincount(units, weights * (goal.tolerance - _losses(testing, thresholds)))[order] / scale
        # The best stake for a margin that is just large enough to prove, judged from the other part of the data.
        variance = (np.abs(_losses(ordering, thresholds)).sum() + 1) / len(ordering.weights)
        stake = min(math.sqrt(2 * needed / (variance * ((weights / scale) ** 2).sum())), MAX_STAKE)
        return bool(np.cumsum(np.log1p(stake * gains)).max() >= needed)

    passed = None
    for cell in dict.fromkeys(cheapest(grid, loss) for loss in np.linspace(0.1, 1.5, STEPS) * goal.tolerance):
        if not all(holds(grid.thresholds(cell), weights) for weights in weightings):
            break
        passed = cell
    return passed


def fewest_samples(goal: Goal) -> int:
    """How many independent samples it takes to prove the tolerance even of a plan that loses none of them."""
    assert goal.guarantee is not None
    tested = -math.log(1 - goal.guarantee) / math.log1p(MAX_STAKE * goal.tolerance)
    return math.ceil(tested * ORDERING_FOLDS / (ORDERING_FOLDS - 1))


def _losses(outcomes: Outcomes, thresholds: tuple[float, ...]) -> Floats:
    losses: Floats = outcomes.right[-1].astype(float) - outcomes.under(thresholds).right
    return losses
