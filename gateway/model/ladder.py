"""Leave or climb: the one rule that the gateway, calibration, evaluation, learning and reports all call.

Everything here is pure, and vectorised over rows of samples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gateway.errors import UsageError
from gateway.model.manifest import ALWAYS_LEAVE, NEVER_LEAVE, Manifest, Rung
from gateway.settings.pipeline import Measure

Logits = NDArray[np.float32]
Probabilities = NDArray[np.float32]
Confidence = NDArray[np.float32]
Mask = NDArray[np.bool_]

# Keeps logarithms finite, and stops one rung's certainty from overruling the next rung altogether.
SMALLEST_PROBABILITY = 1e-30
# A sample plausibly belongs to a class from this probability up, or from this multiple of chance if that is lower.
PLAUSIBLE = 0.02
PLAUSIBLE_TIMES_CHANCE = 2


def softmax(logits: Logits) -> Probabilities:
    odds: Probabilities = np.exp(logits - logits.max(axis=-1, keepdims=True))
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


def log(probabilities: Probabilities) -> Logits:
    logits: Logits = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))
    return logits


def calibrated(logits: Logits, rung: Rung, previous: Probabilities | None = None) -> Probabilities:
    """A rung's probabilities, given those of the last rung that ran before it."""
    scaled = logits / np.float32(rung.temperature)
    if rung.blend and previous is not None:
        scaled += np.float32(rung.blend) * log(previous)
    return softmax(scaled)


def confidence(probabilities: Probabilities, measure: Measure) -> Confidence:
    """From 0 to 1 for each row, and higher is surer. For "entropy", one less the share of the greatest entropy."""
    sureness: Confidence
    if measure == "margin":
        top_two = np.partition(probabilities, -2, axis=-1)[..., -2:]
        sureness = top_two[..., 1] - top_two[..., 0]
    elif measure == "entropy":
        sureness = 1 + (probabilities * log(probabilities)).sum(axis=-1) / math.log(probabilities.shape[-1])
    else:
        sureness = probabilities.max(axis=-1)
    return sureness


def passes(sureness: Confidence, threshold: float) -> Mask:
    return sureness > threshold


@dataclass(frozen=True)
class Rule:
    """A plan in force: where samples leave the ladder. Rungs count from 0, local then cloud."""

    name: str
    thresholds: tuple[float, ...]
    measure: Measure = "margin"
    important: tuple[int, ...] = ()  # the classes that must not be missed
    tolerance: float | None = None  # for a head that sets its own threshold: the accuracy that it may give up

    def leaves(self, probabilities: Probabilities, rung: int) -> Mask:
        """For each row, whether the sample is sure enough to leave at this rung."""
        if self.thresholds[rung] == ALWAYS_LEAVE:
            sure = np.ones(probabilities.shape[:-1], bool)
        else:
            sure = passes(confidence(probabilities, self.measure), self.thresholds[rung])
        if self.important and rung < len(self.thresholds) - 1:
            sure &= ~self.holds_back(probabilities)
        return sure

    def holds_back(self, probabilities: Probabilities) -> Mask:
        """Whether each sample may be of an important class, and would leave as another."""
        return self.may_be_important(probabilities) & ~np.isin(probabilities.argmax(axis=-1), self.important)

    def may_be_important(self, probabilities: Probabilities) -> Mask:
        plausible = min(PLAUSIBLE, PLAUSIBLE_TIMES_CHANCE / probabilities.shape[-1])
        likely: Mask = probabilities[..., list(self.important)].max(axis=-1, initial=0) >= plausible
        return likely

    def next_cloud_rung(self, after: int) -> int:
        """The rung that a sample climbs to from the last local rung, or from a cloud rung."""
        return next(rung for rung in range(after + 1, len(self.thresholds)) if self.thresholds[rung] < NEVER_LEAVE)


def exits(probabilities: Sequence[Probabilities], rule: Rule) -> NDArray[np.intp]:
    """The rung at which each sample leaves, given every rung's probabilities for every sample."""
    leaving = [rule.leaves(scores, rung) for rung, scores in enumerate(probabilities[:-1])]
    return _first(leaving, len(probabilities[-1]))


def exits_at(confidences: Sequence[Confidence] | Confidence, thresholds: Sequence[float]) -> NDArray[np.intp]:
    """The same from each rung's confidence, for trying many plans on the same samples."""
    leaving = [passes(confidences[rung], thresholds[rung]) for rung in range(len(confidences) - 1)]
    return _first(leaving, len(confidences[-1]))


def _first(leaving: list[Mask], samples: int) -> NDArray[np.intp]:
    rungs: NDArray[np.intp] = np.argmax([*leaving, np.ones(samples, bool)], axis=0)
    return rungs


def normal_rule(manifest: Manifest) -> Rule:
    """The normal plan; an uncalibrated bundle runs to its last local exit."""
    if calibration := manifest.calibration:
        return Rule("normal", calibration.plans[calibration.normal].thresholds, calibration.measure)
    if manifest.taught and manifest.cloud:
        return Rule("normal", (NEVER_LEAVE, ALWAYS_LEAVE), tolerance=manifest.taught.tolerance)
    return no_exits_rule(manifest, "uncalibrated")


def no_exits_rule(manifest: Manifest, name: str = "no-exits") -> Rule:
    return Rule(name, (NEVER_LEAVE,) * (len(manifest.rungs) - 1) + (ALWAYS_LEAVE,))


def fixed_rule(manifest: Manifest, threshold: float | Sequence[float], measure: Measure = "margin") -> Rule:
    """Thresholds set by hand, as in the papers: what fails the last local one goes to the cloud as it is.

    For "entropy" they are in nats, and a sample leaves below them.
    """
    count = len(manifest.rungs)
    local = list(threshold) if isinstance(threshold, Sequence) else [threshold] * count
    if len(local) != count:
        raise UsageError(f"threshold: give one number, or one for each of the bundle's {count} local rungs")
    if min(local) < 0 or (measure != "entropy" and max(local) > 1):
        raise UsageError(f"threshold: a {measure} must be {'0 or more' if measure == 'entropy' else 'from 0 to 1'}")
    if measure == "entropy":
        local = [1 - nats / math.log(len(manifest.labels)) for nats in local]
    return Rule("fixed", (*local, *(NEVER_LEAVE,) * (len(manifest.cloud_rungs) - 1), ALWAYS_LEAVE), measure)
