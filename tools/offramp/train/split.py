"""Which samples are held out for calibration."""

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
    spare = []
    for rows in ordered:
        present, added = np.unique(classes[rows], return_counts=True)
        if (counts[present] + added >= totals[present]).any():
            continue
        spare.append(rows)
        gap = wanted[present] - counts[present]
        if (np.abs(gap - added) / wanted[present]).sum() < (np.abs(gap) / wanted[present]).sum():
            held[rows] = True
            counts[present] += added
    if spare and not held.any():
        held[min(spare, key=len)] = True
    return held
