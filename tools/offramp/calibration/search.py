"""Picks the normal plan, and a spread of others, from the grid."""

import numpy as np
from numpy.typing import NDArray

from gateway.model.manifest import Plan
from offramp.calibration.goal import Goal
from offramp.calibration.grid import Grid
from offramp.calibration.scores import Doubles, Indices

ROUNDING = 1e-9
# A plan may send up to this many times the fewest bytes, if that saves time or accuracy. Otherwise one byte saved would
# outweigh every early exit. Within that, each 1% more bytes must save BYTES_PRICE % of the model time.
SAME_BYTES = 1.1
BYTES_PRICE = 3
# Accuracy is never given away for nothing. Using up the whole allowed loss must save this share of the model time, and
# in any case each point must save POINT_PRICE of it.
ALLOWANCE_PRICE = 0.05
POINT_PRICE = 0.02
SAME_LOSS = 0.001
SAME_SHARE = 0.005
# Losses past the normal plan's, for the cheaper plans; and offloads as parts of its own, for a poor link or a budget.
EXTRA_LOSSES = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.0475, 0.06, 0.08, 0.11, 0.15, 0.2, 0.3, 1.0)
OFFLOAD_PARTS = (0, 0.03, 0.06, 0.125, 0.25, 0.375, 0.5, 0.75)


def normal_cell(grid: Grid, goal: Goal) -> int:
    if goal.offload_share is None:
        return cheapest(grid, goal.tolerance)
    allowed = grid.offload_share <= goal.offload_share + ROUNDING
    return _most_accurate(grid, _least(allowed, -grid.offload_share, slack=SAME_SHARE))


def cheapest(grid: Grid, loss: float) -> int:
    """The fewest bytes within this loss. Among plans with about as few, it weighs model time against loss."""
    price = max(POINT_PRICE * 100, ALLOWANCE_PRICE / max(loss, Goal.tolerance))
    return _thriftiest(grid, np.flatnonzero(grid.loss <= loss + ROUNDING), price)


def spread_of_cells(grid: Grid, normal: Plan, loss: float) -> list[int]:
    """From more careful than the normal plan down to the cheapest: some save bytes, some compute, some both."""
    least = max(grid.loss.min(), min(loss, 0) - SAME_LOSS)
    cells = [cheapest(grid, least + max(loss - least, 0) * part) for part in (0, 0.25, 0.5)]
    bytes_part = grid.sent_bytes / max(normal.sent_bytes, ROUNDING)
    compute_part = grid.compute_ms / max(normal.compute_ms, ROUNDING)
    offload_part = grid.offload_share / max(normal.offload_share, ROUNDING)
    # As the battery drains, a plan must save compute without paying for it in offloads.
    no_dearer = (offload_part <= 1.001) & (bytes_part <= 1.001)
    prices = [compute_part * weight + (bytes_part + offload_part) / 2 for weight in (1, 4)]
    for extra in EXTRA_LOSSES:
        within = no_dearer & (grid.loss <= loss + extra)
        halved = within & (offload_part <= 0.5)
        for allowed, price in ((within, bytes_part), (within, prices[0]), (within, prices[1]), (halved, compute_part)):
            if allowed.any():
                cells.append(_thriftiest(grid, _least(allowed, price)))
    cells += [_most_accurate(grid, np.flatnonzero(no_dearer & (offload_part <= part))) for part in OFFLOAD_PARTS]
    return list(dict.fromkeys(cells))


def _least(allowed: NDArray[np.bool_], values: Doubles, slack: float = ROUNDING) -> Indices:
    return np.flatnonzero(allowed & (values <= values[allowed].min() + slack))


def _most_accurate(grid: Grid, cells: Indices) -> int:
    return _thriftiest(grid, cells[grid.loss[cells] <= grid.loss[cells].min() + SAME_LOSS])


def _thriftiest(grid: Grid, cells: Indices, loss_price: float = POINT_PRICE * 100) -> int:
    """Costs are in shares of the time that all local rungs take."""
    fewest_bytes = grid.sent_bytes[cells].min()
    cells = cells[grid.sent_bytes[cells] <= fewest_bytes * SAME_BYTES + ROUNDING]
    costs = (
        BYTES_PRICE * grid.sent_bytes[cells] / max(fewest_bytes, ROUNDING)
        + grid.compute_ms[cells] / max(grid.full_compute_ms, ROUNDING)
        + loss_price * np.maximum(grid.loss[cells], 0)
    )
    cells = cells[costs <= costs.min() + ROUNDING]
    for values in (grid.offload_share, grid.loss):
        cells = cells[values[cells] <= values[cells].min() + ROUNDING]
    return int(cells[0])
