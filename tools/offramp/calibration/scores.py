"""Every rung's raw scores for a set of samples: all that calibration and evaluation need to know of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gateway.model.condensed import as_replied
from gateway.model.ladder import Logits, Mask, Probabilities, calibrated, log, softmax
from gateway.model.manifest import CloudRung, Manifest, Rung

Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class RungScores:
    logits: Logits  # [samples, classes]; a cloud rung's are as a gateway receives them
    sent_bytes: Doubles  # to reach this rung
    unfamiliar: Mask | None = None  # to the model that this rung is part of; None for saved scores

    def rows(self, rows: Indices) -> "RungScores":
        unfamiliar = None if self.unfamiliar is None else self.unfamiliar[rows]
        return RungScores(self.logits[rows], self.sent_bytes[rows], unfamiliar)


@dataclass(frozen=True)
class Scores:
    rungs: tuple[RungScores, ...]  # local, then cloud
    labels: Indices | None
    weights: Doubles
    groups: Indices  # samples of one group are not independent

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def truth(self) -> Indices:
        """The labels or, without any, the top rung's answers."""
        answers: Indices = self.rungs[-1].logits.argmax(axis=1)
        return answers if self.labels is None else self.labels

    @property
    def unknown(self) -> Mask | None:
        """[rungs, samples]: where the answer is "unknown". A cloud rung's is so only if the gateway's is too."""
        marks = [rung.unfamiliar for rung in self.rungs if rung.unfamiliar is not None]
        return np.stack(marks) & marks[0] if len(marks) == len(self.rungs) else None

    def rows(self, rows: Indices) -> "Scores":
        labels = None if self.labels is None else self.labels[rows]
        return Scores(tuple(rung.rows(rows) for rung in self.rungs), labels, self.weights[rows], self.groups[rows])

    def with_copy(self, copy: RungScores) -> "Scores":
        """These scores with one more rung, just below the top."""
        return replace(self, rungs=(*self.rungs[:-1], copy, self.rungs[-1]))


def saved_scores(local: Sequence[Logits], cloud: Logits, labels: Indices | None) -> Scores:
    """Logits that were computed elsewhere. The size of the samples is unknown, so each counts as one byte."""
    count = len(cloud)
    rungs = (*(RungScores(logits, np.zeros(count)) for logits in local), RungScores(cloud, np.ones(count)))
    return Scores(rungs, labels, np.ones(count), np.arange(count))


def all_rungs(manifest: Manifest) -> tuple[Rung, ...]:
    return (*manifest.rungs, *(manifest.cloud.rungs if manifest.cloud else ()))


def held_for(rung: Rung, previous: Probabilities) -> Probabilities:
    """The previous rung's probabilities as `rung` gets them: a cloud rung's have been through the outbox."""
    return softmax(as_replied(log(previous))) if isinstance(rung, CloudRung) else previous


def climb(rungs: Sequence[Rung], scores: Scores) -> Iterator[Probabilities]:
    """Each rung's probabilities for every sample, as a gateway would work them out.

    Only the top rung can follow one that a plan skips, and it is never blended, so these hold for every plan.
    """
    previous = None
    for rung, scored in zip(rungs, scores.rungs, strict=True):
        held = held_for(rung, previous) if rung.blend and previous is not None else None
        previous = calibrated(scored.logits, rung, held)
        yield previous


def folds(groups: Indices, count: int) -> Indices:
    """A fold for each sample, from 0. Groups stay whole, unless all samples are of one."""
    units = independent_units(groups)
    chosen: Indices = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
    return chosen


def effective_samples(weights: Doubles) -> float:
    """How many samples of equal weight would give a mean as precisely (Kish)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def independent_units(groups: Indices) -> Indices:
    """The groups, numbered from 0 without gaps. One group alone tells nothing, so its samples then stand singly."""
    names, units = np.unique(groups, return_inverse=True)
    return units if len(names) > 1 else np.arange(len(groups))
