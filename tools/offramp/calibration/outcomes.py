"""What would come of each sample at each rung, and so of any plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.model.ladder import Confidence, Mask, confidence, exits_at
from gateway.model.manifest import NEVER_LEAVE, LocalRung, Rung
from gateway.settings.pipeline import Measure
from offramp.calibration.scores import Doubles, Indices, Scores, climb, effective_samples


@dataclass(frozen=True)
class Outcomes:
    """Arrays are [rungs, samples], or [samples]."""

    confidence: Confidence
    answers: Indices
    sent_bytes: Doubles
    cost_ms: tuple[float, ...]  # of each local rung
    truth: Indices
    weights: Doubles
    groups: Indices
    labelled: bool  # otherwise `truth` is the top rung's answers
    unknown: Mask | None = None  # a sample never leaves where it is unknown, unless that is the top rung

    def rows(self, rows: Indices) -> "Outcomes":
        by_rung = (self.confidence[:, rows], self.answers[:, rows], self.sent_bytes[:, rows])
        by_sample = (self.truth[rows], self.weights[rows], self.groups[rows])
        unknown = None if self.unknown is None else self.unknown[:, rows]
        return Outcomes(*by_rung, self.cost_ms, *by_sample, self.labelled, unknown)

    @property
    def right(self) -> NDArray[np.bool_]:
        matches: NDArray[np.bool_] = self.answers == self.truth
        return matches

    def mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def under(self, thresholds: Sequence[float]) -> "Decisions":
        sureness = self.confidence if self.unknown is None else np.where(self.unknown, -np.inf, self.confidence)
        exits = exits_at(sureness, thresholds)
        reached = np.arange(len(thresholds))[:, None] <= exits
        sent = reached & (np.array(thresholds) < NEVER_LEAVE)[:, None]
        return Decisions(self, exits, (self.sent_bytes * sent).sum(axis=0))


@dataclass(frozen=True)
class Decisions:
    """Where each sample leaves the ladder, and what that comes to."""

    outcomes: Outcomes
    exits: Indices
    sent_bytes: Doubles

    def at_exit(self, by_rung: NDArray[Any]) -> NDArray[Any]:
        return by_rung[self.exits, np.arange(len(self.exits))]

    @property
    def answers(self) -> Indices:
        """-1 stands for "unknown"."""
        answers, unknown = self.at_exit(self.outcomes.answers), self.outcomes.unknown
        return answers if unknown is None else np.where(self.at_exit(unknown), -1, answers)

    @property
    def right(self) -> NDArray[np.bool_]:
        matches: NDArray[np.bool_] = self.answers == self.outcomes.truth
        return matches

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
        labelled=scores.labels is not None,
    )


def is_skewed(truth: Indices, weights: Doubles) -> bool:
    """Whether some classes are far commoner than others, by more than chance."""
    mass = np.bincount(truth, weights)
    shares = mass[mass > 0] / mass.sum()
    samples, freedom = effective_samples(weights), len(shares) - 1
    chi_squared = samples * (len(shares) * (shares**2).sum() - 1)
    return bool(shares.max() >= 2 * shares.min() and chi_squared > freedom + 5 * np.sqrt(2 * freedom))


def balancing(truth: Indices, weights: Doubles) -> Doubles:
    """For each class, the factor that turns a weighted mean over samples into a mean over classes."""
    mass = np.bincount(truth, weights)
    factors: Doubles = np.divide(mass.sum() / np.count_nonzero(mass), mass, out=np.zeros(len(mass)), where=mass > 0)
    return factors
