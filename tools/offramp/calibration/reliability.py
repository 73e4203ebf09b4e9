"""How well each rung's probabilities match how often it is right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.model.ladder import Probabilities, softmax
from gateway.model.manifest import CloudRung, Rung
from offramp.calibration.scores import Doubles, Indices, Scores, climb

BINS = 15  # as in the EdgeBoost paper


@dataclass(frozen=True)
class Reliability:
    """The lists have an entry for each occupied bin of the top probability."""

    ece: float  # the expected calibration error
    shares: list[float]
    confidences: list[float]
    accuracies: list[float]


@dataclass(frozen=True)
class RungFigures:
    name: str
    accuracy: float  # if every sample left here
    temperature: float
    blend: float
    before: Reliability
    after: Reliability


def reliability(probabilities: Probabilities, truth: Indices, weights: Doubles) -> Reliability:
    top = probabilities.max(axis=1)
    bins = np.minimum((top * BINS).astype(int), BINS - 1)
    sums = np.array([np.bincount(bins, weights * value) for value in (1, top, probabilities.argmax(axis=1) == truth)])
    mass, claimed, right = sums[:, sums[0] > 0]
    ece = float(np.abs(claimed - right).sum() / mass.sum())
    return Reliability(ece, (mass / mass.sum()).tolist(), (claimed / mass).tolist(), (right / mass).tolist())


def rung_figures(rungs: Sequence[Rung], scores: Scores) -> list[RungFigures]:
    truth, weights = scores.truth, scores.weights
    return [
        RungFigures(
            name=name,
            accuracy=float(np.average(after.argmax(axis=1) == truth, weights=weights)),
            temperature=rung.temperature,
            blend=rung.blend,
            before=reliability(softmax(scored.logits), truth, weights),
            after=reliability(after, truth, weights),
        )
        for name, rung, scored, after in zip(rung_names(rungs), rungs, scores.rungs, climb(rungs, scores), strict=True)
    ]


def rung_names(rungs: Sequence[Rung]) -> list[str]:
    def name(number: int, rung: Rung) -> str:
        if not isinstance(rung, CloudRung):
            return f"exit {number}"
        return f"cloud, {rung.copy.format} {rung.copy.quality}" if rung.copy else "cloud, original"

    return [name(number, rung) for number, rung in enumerate(rungs, 1)]
