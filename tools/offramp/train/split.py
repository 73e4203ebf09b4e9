"""Which samples are held out for calibration."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from gateway.model.ladder import Mask

# Thresholds hardly move past this many samples, and training has a use for the rest.
ENOUGH_HELD_OUT = 5000
FEWEST_HELD_OUT = 16


def hold_out(groups: Sequence[Hashable], classes: NDArray[np.int64], taught: Mask, share: float) -> Mask:
    """About `share` of each class, in whole groups, and never all of a class.

    `taught` marks what the teacher was trained on. It is too sure of those, so calibration cannot use them.
    The seed has no say, so that models trained on the same DATA hold out the same samples.
    """
    members: dict[Hashable, list[int]] = {}
    for row, group in enumerate(groups):
        if group is not None:
            members.setdefault(group, []).append(row)
    classes = np.unique(classes, return_inverse=True)[1]
    totals = np.bincount(classes[[row for rows in members.values() for row in rows]], minlength=classes.max() + 1)
    wanted = totals * min(max(share, FEWEST_HELD_OUT / len(classes)), ENOUGH_HELD_OUT / len(classes), 0.5)
    ordered = list(members.values())
    ordered = [ordered[at] for at in np.random.default_rng(0).permutation(len(ordered))]
    ordered = [rows for rows in ordered if not taught[rows].all()]
    ordered.sort(key=lambda rows: bool(taught[rows].any()))
    held, counts = np.zeros(len(classes), bool), np.zeros_like(totals)
    most, spare = 0.55 * totals.sum(), []  # about half
    for rows in ordered:
        present, added = np.unique(classes[rows], return_counts=True)
        if (counts[present] + added >= totals[present]).any():
            continue
        spare.append(rows)
        gap = wanted[present] - counts[present]
        if (np.abs(gap - added) / wanted[present]).sum() < (np.abs(gap) / wanted[present]).sum():
            held[rows] = True
            counts[present] += added
    # Where a class's groups are all larger than its share, it gives up the smallest.
    for rows in sorted(spare, key=len):
        present, added = np.unique(classes[rows], return_counts=True)
        leaves_enough = (counts[present] + added < totals[present]).all() and counts.sum() + len(rows) <= most
        if leaves_enough and not counts[present].all():
            held[rows] = True
            counts[present] += added
    return held


def hold_out_missing(
    groups: Sequence[Hashable], classes: NDArray[np.int64], taught: Mask, held: Mask, share: float
) -> tuple[list[Hashable], Mask, list[int]]:
    """For each class that no whole group could be held out for, hold out its last samples.

    Returns the new groups, the new mask, and those classes. The sample before the cut is on neither side, because
    it may overlap the next.
    """
    groups, held, cut = list(groups), held.copy(), []
    usable = np.array([group is not None for group in groups])
    for missing in np.setdiff1d(classes[usable], classes[held & ~taught]).tolist():
        rows = np.flatnonzero(usable & ~held & (classes == missing))
        count = min(math.ceil(min(share, ENOUGH_HELD_OUT / len(classes)) * len(rows)), len(rows) - 1)
        last = rows[~taught[rows]][::-1][:count]
        if not len(last):
            continue
        before = rows[rows < last.min()]
        if len(before) > FEWEST_HELD_OUT:
            groups[before[-1]] = None
        for row in last:
            groups[row] = ("last", missing)
        held[last] = True
        cut.append(missing)
    return groups, held, cut
