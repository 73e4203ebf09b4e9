"""The methods that EdgeBoost compares: one local model, and the original to the cloud when it is unsure."""

from dataclasses import dataclass, replace

import numpy as np

from gateway.model.ladder import Probabilities, confidence, softmax
from gateway.model.manifest import ALWAYS_LEAVE
from gateway.settings.pipeline import Measure
from offramp.calibration.outcomes import Outcomes
from offramp.calibration.scores import Scores

SHARES = np.arange(101) / 100
THRESHOLDS = [step / 10 for step in range(1, 10)]


@dataclass(frozen=True)
class Point:
    offload_share: float
    accuracy: float
    sent_bytes: float
    threshold: float | None = None


@dataclass(frozen=True)
class Baseline:
    curve: list[Point]  # at each of SHARES
    at_threshold: list[Point]  # at each of THRESHOLDS


def baselines(scores: Scores, outcomes: Outcomes, edge: Probabilities) -> dict[str, Baseline]:
    """`edge` is the last local rung's calibrated probabilities."""
    raw = softmax(scores.rungs[len(outcomes.cost_ms) - 1].logits)
    return {
        "entropy": _baseline(outcomes, raw, "entropy"),
        "uncalibrated_margin": _baseline(outcomes, raw, "margin"),
        "calibrated_margin": _baseline(outcomes, edge, "margin"),
    }


def _baseline(ladder: Outcomes, edge: Probabilities, measure: Measure) -> Baseline:
    outcomes = replace(
        ladder,
        confidence=np.stack([confidence(edge, measure), ladder.confidence[-1]]),
        answers=np.stack([edge.argmax(axis=1), ladder.answers[-1]]),
        sent_bytes=ladder.sent_bytes[[0, -1]],
        cost_ms=(sum(ladder.cost_ms),),
    )
    order = np.argsort(outcomes.confidence[0], kind="stable")
    local, cloud = outcomes.right * 1.0
    offloaded, gained, sent = (
        np.cumsum(np.append(0, (values * outcomes.weights)[order])) / outcomes.weights.sum()
        for values in (1.0, cloud - local, outcomes.sent_bytes[1])
    )
    accuracies = outcomes.mean(local) + np.interp(SHARES, offloaded, gained)
    curve = zip(SHARES.tolist(), accuracies.tolist(), np.interp(SHARES, offloaded, sent).tolist(), strict=True)
    fixed = {threshold: outcomes.under((threshold, ALWAYS_LEAVE)) for threshold in THRESHOLDS}
    return Baseline(
        [Point(*point) for point in curve],
        [Point(each.offload_share, each.accuracy, each.mean_bytes, threshold) for threshold, each in fixed.items()],
    )
