"""The head of a taught bundle: it turns the embeddings of frozen networks into scores for the user's classes.

The head is kept outside the networks' graphs, so that bundles with different classes can share one network.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from gateway.model.ladder import Logits, Probabilities, log, softmax
from gateway.model.matrix import Floats, Matrix, squared_distances

# A head is fitted to log-probabilities. Below this, one class is no less likely than another.
LOWEST_LOGIT = -6.0
KERNEL_WIDTH = 4.0
LEAST_VARIANCE = 1e-3  # of embeddings of length 1; a camera's noise alone gives about this much


class Phrases(msgspec.Struct, frozen=True):
    """The text embeddings of the phrases that describe each class, from an image-text model."""

    vectors: Matrix  # a row for each phrase, already multiplied by the model's own scale
    offsets: Matrix  # the logarithm of each phrase's weight
    counts: tuple[int, ...]  # how many of the rows belong to each class in turn; at least one

    def logits(self, embeddings: Floats) -> Logits:
        """The probability of a class is the sum of its phrases' probabilities."""
        probabilities = softmax(embeddings @ self.vectors.values.T + self.offsets.values)
        return log(np.add.reduceat(probabilities, np.cumsum((0, *self.counts[:-1])), axis=1))


class Examples(msgspec.Struct, frozen=True):
    """Kernel ridge regression, fitted to the embeddings of the user's examples. It holds no pictures."""

    embeddings: Matrix  # a row for each example: those of all rungs, each multiplied by its gain, side by side
    labels: tuple[int, ...]
    gains: tuple[float, ...]  # for each rung
    ridge: float  # the noise that the fit allows for in each example
    coefficients: Matrix

    def logits(self, embeddings: Sequence[Floats]) -> Logits:
        distances = squared_distances(joined(embeddings, self.gains), self.embeddings.values)
        return np.exp(-distances) @ self.coefficients.values


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):  # so a new field changes no bundle's hash
    """A taught bundle's classifier. With neither phrases nor examples, it knows only what it learns from the cloud."""

    classes: int
    phrases: Phrases | None = None  # for the last rung's embedding
    phrase_weight: float = 1.0  # where there are examples too
    examples: Examples | None = None
    # On a gateway: how it did on each example in cross-validation. See `gateway/learn/risk.py`.
    track_record: Matrix | None = None

    def logits(self, embeddings: Sequence[Floats]) -> Logits:
        """`embeddings` has a batch of rows of length 1 for each rung."""
        logits = np.zeros((len(embeddings[0]), self.classes), np.float32)
        if self.phrases:
            logits += self.phrases.logits(embeddings[-1])
        if self.examples:
            logits = np.float32(self.phrase_weight) * as_targets(softmax(logits)) + self.examples.logits(embeddings)
        return logits


def joined(embeddings: Sequence[Floats], gains: Sequence[float]) -> Floats:
    return np.concatenate([np.float32(gain) * rows for rows, gain in zip(embeddings, gains, strict=True)], axis=1)


def as_targets(probabilities: Probabilities) -> Logits:
    """What a head is fitted to. Each row has a mean of zero, so far from all examples no class is favoured."""
    logits = np.maximum(log(probabilities), np.float32(LOWEST_LOGIT))
    centred: Logits = logits - logits.mean(axis=-1, keepdims=True)
    return centred


def certain_targets(labels: Sequence[int], classes: int) -> Logits:
    return as_targets(np.eye(classes, dtype=np.float32)[list(labels)])


def gain_for(embeddings: Floats, width: float = KERNEL_WIDTH) -> float:
    """The gain at which the kernel falls to 1/e at `width` times the variance of these embeddings."""
    return 1 / math.sqrt(width * max(embeddings.var(axis=0).sum(), LEAST_VARIANCE))
