"""What would come of each sample at each rung, and so of any plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.model.ladder import Confidence, confidence, exits_at, softmax
from gateway.model.manifest import NEVER_LEAVE, LocalRung, Rung
from gateway.settings.pipeline import Measure
from offramp.calibration.scores import Floats, Indices, Scores, climb
from offramp.calibration.temperature import fit_powers

# Counting right answers is noisy: on 500 samples a loss is uncertain by twice the default tolerance, and a search
# finds the luckiest thresholds. Each answer's probability of being right, given all rungs, is steadier but can be
# biased. The search uses a mean of the two, in which the probabilities weigh as much as this many samples.
SMOOTHING_SAMPLES = 4000
FEW_EXAMPLES = 10  # of one class: too few to measure its recall


@dataclass(frozen=True)
class Outcomes:
    """Arrays are [rungs, samples], or [samples]."""

    confidence: Confidence
    answers: Indices
    sent_bytes: Floats
    cost_ms: tuple[float, ...]  # of each local rung
    truth: Indices
    weights: Floats
    groups: Indices

    def rows(self, rows: Indices) -> "Outcomes":
        by_rung = (self.confidence[:, rows], self.answers[:, rows], self.sent_bytes[:, rows])
        return Outcomes(*by_rung, self.cost_ms, self.truth[rows], self.weights[rows], self.groups[rows])

    @property
    def right(self) -> NDArray[np.bool_]:
        matches: NDArray[np.bool_] = self.answers == self.truth
        return matches

    def mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def under(self, thresholds: Sequence[float]) -> "Decisions":
        exits = exits_at(self.confidence, thresholds)
        reached = np.arange(len(thresholds))[:, None] <= exits
        sent = reached & (np.array(thresholds) < NEVER_LEAVE)[:, None]
        return Decisions(self, exits, (self.sent_bytes * sent).sum(axis=0))


@dataclass(frozen=True)
class Decisions:
    """Where each sample leaves the ladder, and what that comes to."""

    outcomes: Outcomes
    exits: Indices
    sent_bytes: Floats

    def at_exit(self, by_rung: NDArray[Any]) -> NDArray[Any]:
        return by_rung[self.exits, np.arange(len(self.exits))]

    @property
    def answers(self) -> Indices:
        return self.at_exit(self.outcomes.answers)

    @property
    def right(self) -> NDArray[np.bool_]:
        return self.at_exit(self.outcomes.right)

    @property
    def offloaded(self) -> NDArray[np.bool_]:
        return self.exits >= len(self.outcomes.cost_ms)

    @property
    def accuracy(self) -> float:
        return self.outcomes.mean(self.right)

    @property
    def offload_share(self) -> float:
        return self.outcomes.mean(self.offloaded)

    @property
    def mean_bytes(self) -> float:
        return self.outcomes.mean(self.sent_bytes)

    @property
    def compute_ms(self) -> float:
        spent = np.cumsum(self.outcomes.cost_ms)
        return self.outcomes.mean(spent[np.minimum(self.exits, len(spent) - 1)])

    @property
    def exit_shares(self) -> tuple[float, ...]:
        return tuple(self.outcomes.mean(self.exits == rung) for rung in range(len(self.outcomes.answers)))

    @property
    def agreement(self) -> float | None:
        """With the cloud, of the samples that stay local."""
        local = ~self.offloaded
        if len(self.outcomes.answers) == len(self.outcomes.cost_ms) or not local.any():
            return None
        agrees = self.answers == self.outcomes.answers[-1]
        return float(np.average(agrees[local], weights=self.outcomes.weights[local]))


def outcomes_of(rungs: Sequence[Rung], scores: Scores, measure: Measure) -> Outcomes:
    seen = [(confidence(each, measure), each.argmax(axis=1)) for each in climb(rungs, scores)]
    return Outcomes(
        confidence=np.stack([sureness for sureness, _ in seen]),
        answers=np.stack([answers for _, answers in seen]),
        sent_bytes=np.stack([rung.sent_bytes for rung in scores.rungs]),
        cost_ms=tuple(rung.cost_ms for rung in rungs if isinstance(rung, LocalRung)),
        truth=scores.truth,
        weights=scores.weights,
        groups=scores.groups,
    )


def is_skewed(truth: Indices, weights: Floats) -> bool:
    """Whether some classes are far commoner than others, by more than chance."""
    mass = np.bincount(truth, weights)
    shares = mass[mass > 0] / mass.sum()
    samples, freedom = weights.sum() ** 2 / (weights**2).sum(), len(shares) - 1
    chi_squared = samples * (len(shares) * (shares**2).sum() - 1)
    return bool(shares.max() >= 2 * shares.min() and chi_squared > freedom + 5 * np.sqrt(2 * freedom))


def balancing(truth: Indices, weights: Floats) -> Floats:
    """For each class, the factor that turns a weighted mean over samples into a mean over classes."""
    mass = np.bincount(truth, weights)
    factors: Floats = np.divide(mass.sum() / np.count_nonzero(mass), mass, out=np.zeros(len(mass)), where=mass > 0)
    return factors


def losses_of(rungs: Sequence[Rung], scores: Scores, outcomes: Outcomes) -> Floats:
    """[kinds, rungs, samples]: what leaving at a rung loses against the top rung. The tolerance holds for each kind.

    The first is accuracy. On skewed data the second is balanced accuracy, and the third is the same by counting
    alone, so that no misjudged probability can hide the loss of a rare class.
    """
    if scores.labels is not None:
        # A small copy knows nothing that the original does not. Any weight fitted to it is luck, and flatters it.
        local = len(outcomes.cost_ms)
        logits = [rung.logits for rung in (*scores.rungs[: min(local, len(rungs) - 1)], scores.rungs[-1])]
        powers, _ = fit_powers(logits, scores.labels, scores.weights, [0] * (len(logits) - 1) + [1])
        belief = softmax(np.tensordot(powers.astype(np.float32), np.stack(logits), 1))
        likely = belief[np.arange(len(scores)), outcomes.answers].astype(float)
    else:
        likely = np.stack([each.max(axis=1) for each in climb(rungs, scores)]).astype(float)
        likely[-1] = 1
    samples = scores.weights.sum() ** 2 / (scores.weights**2).sum()
    smoothing = SMOOTHING_SAMPLES / (SMOOTHING_SAMPLES + samples)
    credits = [smoothing * likely + (1 - smoothing) * outcomes.right]
    if is_skewed(outcomes.truth, scores.weights):
        factors = np.zeros(scores.rungs[0].logits.shape[1])
        present = balancing(outcomes.truth, scores.weights)
        factors[: len(present)] = present
        credits += [credits[0] * factors[outcomes.answers], outcomes.right * factors[outcomes.truth]]
    stacked = np.stack(credits)
    losses: Floats = stacked[:, -1:] - stacked
    return losses
