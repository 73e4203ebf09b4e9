"""What a set of decisions comes to, with 95% intervals."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offramp.calibration.outcomes import Decisions, Outcomes, balancing, is_skewed
from offramp.calibration.scores import independent_units

Z = NormalDist().inv_cdf(0.975)
FEW_EXAMPLES = 10  # of one class: too few to measure its recall


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Recall:
    label: int
    examples: int
    recall: float
    top_recall: float  # the top rung's


@dataclass(frozen=True)
class Figures:
    labelled: bool  # otherwise every accuracy and recall is agreement with the top rung
    accuracy: Estimate
    loss: Estimate  # against the top rung
    offload_share: Estimate
    top_accuracy: float
    balanced_accuracy: float
    top_balanced_accuracy: float
    skewed: bool
    sent_bytes: float
    top_sent_bytes: float  # if every sample went straight to the top rung
    compute_ms: float
    full_compute_ms: float  # if every sample ran every local rung
    exit_shares: tuple[float, ...]
    recalls: tuple[Recall, ...]  # of the classes that occur, the worst first
    unfamiliar_share: float = 0.0  # to the gateway

    @property
    def quality(self) -> str:
        """What to call `accuracy`."""
        return "accuracy" if self.labelled else "agreement"


def figures_of(decisions: Decisions) -> Figures:
    outcomes = decisions.outcomes
    truth, weights = outcomes.truth, outcomes.weights
    right, top = decisions.right * 1.0, outcomes.right[-1] * 1.0
    balance = balancing(truth, weights)[truth]
    counts, mass, ours, theirs = (np.bincount(truth, each) for each in (None, weights, weights * right, weights * top))
    recalls = [
        Recall(int(at), int(counts[at]), float(ours[at] / mass[at]), float(theirs[at] / mass[at]))
        for at in np.flatnonzero(mass)
    ]
    return Figures(
        labelled=outcomes.labelled,
        accuracy=estimate(outcomes, right),
        loss=estimate(outcomes, top - right, least=-1),
        offload_share=estimate(outcomes, decisions.offloaded * 1.0),
        top_accuracy=outcomes.mean(top),
        balanced_accuracy=outcomes.mean(right * balance),
        top_balanced_accuracy=outcomes.mean(top * balance),
        skewed=is_skewed(truth, weights),
        sent_bytes=decisions.mean_bytes,
        top_sent_bytes=outcomes.mean(outcomes.sent_bytes[-1]),
        compute_ms=decisions.compute_ms,
        full_compute_ms=sum(outcomes.cost_ms),
        exit_shares=decisions.exit_shares,
        recalls=tuple(sorted(recalls, key=lambda each: (each.recall, -each.examples))),
        unfamiliar_share=0.0 if outcomes.unknown is None else outcomes.mean(outcomes.unknown[0]),
    )


def estimate(outcomes: Outcomes, values: NDArray[Any], least: float = 0) -> Estimate:
    """The mean of values from `least` to 1. A group counts as one observation, however many samples it has.

    Imagined samples at both ends (Agresti and Coull) keep the interval open where every value is the same.
    """
    mean, units = outcomes.mean(values), independent_units(outcomes.groups)
    shares = outcomes.weights / outcomes.weights.sum()
    freedom = max(int(units.max()), 1)
    between = (np.bincount(units, shares * (values - mean)) ** 2).sum() * (freedom + 1) / freedom
    samples, imagined = 1 / (shares**2).sum(), 1 if least < 0 else 2
    centre = (mean * samples + imagined * (least + 1)) / (samples + 2 * imagined)
    variance = between + imagined * ((least - centre) ** 2 + (1 - centre) ** 2) / (samples + 2 * imagined) ** 2
    student = Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)
    reach = student * float(np.sqrt(variance))
    return Estimate(mean, float(max(min(centre - reach, mean), least)), float(min(max(centre + reach, mean), 1)))
