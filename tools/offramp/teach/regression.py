"""Fits a head to examples, and chooses among heads by cross-validation. It needs only numpy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gateway.model.head import KERNEL_WIDTH, Examples, as_targets, certain_targets, gain_for, joined
from gateway.model.ladder import Logits, log, softmax
from gateway.model.matrix import Floats, matrix, squared_distances
from offramp.calibration.scores import Indices

WIDTHS = (KERNEL_WIDTH, KERNEL_WIDTH / 2)
RIDGES = (0.05, 0.15)
SHARPNESSES = np.geomspace(0.5, 3, 16)


@dataclass(frozen=True)
class Labelled:
    """The class of each example, and its group. A group is a burst of similar pictures, and is left out as a whole."""

    labels: Indices
    groups: Indices
    classes: int
    views: int = 1  # with more, the embeddings hold every example as it is, then every example in a second view...


@dataclass(frozen=True)
class HeadFit:
    """A fitted head, with what it says of each example when that example's group is left out."""

    examples: Examples
    phrase_weight: float
    logits: Logits
    variances: Floats
    sharpness: float  # the factor at which the left-out logits give the best probabilities
    loss: float  # the mean negative log-probability of the right class, at that sharpness
    right: NDArray[np.bool_]


def fit(
    embeddings: Sequence[Floats],
    gains: Sequence[float],
    data: Labelled,
    ridge: float,
    phrase_logits: Logits | None = None,
    phrase_weight: float = 0.0,
) -> HeadFit:
    """The examples correct what the phrases say. Leaving a group out has a closed form, so one inverse is enough."""
    labels, groups, count = data.labels.tolist() * data.views, np.tile(data.groups, data.views), len(data.labels)
    points, targets = joined(embeddings, gains), certain_targets(labels, data.classes)
    prior = 0 if phrase_logits is None else phrase_weight * as_targets(softmax(phrase_logits))
    inverse = np.linalg.inv(np.exp(-squared_distances(points, points)) + ridge * np.eye(len(points)))
    coefficients = inverse @ (targets - prior)
    logits, variances = np.empty_like(targets), np.empty(len(points), np.float32)
    for group in np.unique(data.groups):
        rows = np.flatnonzero(groups == group)
        covariance = np.linalg.inv(inverse[np.ix_(rows, rows)])
        logits[rows] = targets[rows] - covariance @ coefficients[rows]
        variances[rows] = covariance.diagonal() - ridge
    logits, variances, each = logits[:count], variances[:count], (np.arange(count), data.labels)
    loss, sharpness = min((float(-log(softmax(factor * logits))[each].mean()), float(factor)) for factor in SHARPNESSES)
    examples = Examples(matrix(points), tuple(labels), tuple(gains), ridge, matrix(coefficients))
    return HeadFit(examples, phrase_weight, logits, variances, sharpness, loss, logits.argmax(axis=1) == data.labels)


def best_fit(
    embeddings: Sequence[Floats],
    data: Labelled,
    phrase_logits: Logits | None = None,
    phrase_weights: Iterable[float] = (0.0,),
) -> HeadFit:
    """Chosen by the loss, which varies far less by chance than the accuracy of a few examples does."""
    fits = (
        fit(embeddings, [gain_for(rows, width * len(embeddings)) for rows in embeddings], data, ridge, phrase_logits, w)
        for w in phrase_weights
        for width in WIDTHS
        for ridge in RIDGES
    )
    return min(fits, key=lambda each: each.loss)
