"""Temperatures and blends, by least negative log-likelihood."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gateway.model.ladder import Logits, Probabilities, calibrated, log, softmax
from gateway.model.manifest import Rung
from offramp.calibration.scores import Doubles, Indices, Scores, held_for

MAX_FIT_CELLS = 4_000_000  # samples x classes; a few numbers need no more
# Worth about one sample. Without it, data with no mistakes drives a temperature to zero.
PULL = 0.5
TEMPERATURES = (0.05, 100.0)
# Twice the gain in log-likelihood that a blend must bring: chi-squared at 1%, so it will help on other data too.
BLEND_EVIDENCE = 6.6


def fit_powers(
    logits: Sequence[Logits], truth: Indices, weights: Doubles, start: Sequence[float]
) -> tuple[Doubles, float]:
    """The multipliers whose sum of logits fits `truth` best, and its loss. The loss is convex, so Newton finds them."""
    rows = np.random.default_rng(0).permutation(len(truth))[: max(MAX_FIT_CELLS // logits[0].shape[1], 1000)]
    terms = np.stack([part[rows] - part[rows].max(axis=1, keepdims=True) for part in logits], axis=1)
    true = terms[np.arange(len(rows)), :, truth[rows]]
    weights = weights[rows] * weights.sum() / (weights**2).sum()  # sums to the effective number of samples
    prior = np.array(start, float)

    def loss_at(powers: Doubles) -> tuple[float, Probabilities]:
        mixed = powers.astype(np.float32) @ terms
        probabilities = softmax(mixed)
        normaliser = mixed.max(axis=1) - np.log(probabilities.max(axis=1))
        return float(weights @ (normaliser - true @ powers) + PULL * ((powers - prior) ** 2).sum() / 2), probabilities

    powers = prior
    loss, probabilities = loss_at(powers)
    for _ in range(50):
        weighted = terms * probabilities[:, None]
        means = weighted.sum(axis=2).astype(float)
        spread = weighted @ terms.transpose(0, 2, 1) - means[:, :, None] * means[:, None, :]
        slope = weights @ (means - true) + PULL * (powers - prior)
        step = np.linalg.solve(np.tensordot(weights, spread, 1) + PULL * np.eye(len(prior)), slope)
        while abs(step @ slope) > 1e-3 and (trial := loss_at(powers - step))[0] > loss:
            step /= 2
        if abs(step @ slope) <= 1e-3:
            break
        powers, (loss, probabilities) = powers - step, trial
    return powers, loss


def fit_rungs(rungs: Sequence[Rung], scores: Scores) -> tuple[Rung, ...]:
    """Each rung with its own temperature, and blended with the one below where that clearly helps.

    The top rung is the reference, so it is never blended. Without labels it stands for the truth, and stays as it is.
    """
    fitted: list[Rung] = []
    previous, truth = None, scores.truth
    for index, (rung, scored) in enumerate(zip(rungs, scores.rungs, strict=True)):
        top = index == len(rungs) - 1
        if top and scores.labels is None:
            return (*fitted, replace(rung, blend=0.0))
        (power,), loss = fit_powers([scored.logits], truth, scores.weights, [1])
        blend = 0.0
        if rung.has_rules:
            power = min(power, 1)
        elif previous is not None and not top:
            previous = held_for(rung, previous)
            both, blended_loss = fit_powers([scored.logits, log(previous)], truth, scores.weights, [1, 0])
            if both.min() > 0 and 2 * (loss - blended_loss) > BLEND_EVIDENCE:
                power, blend = both
        temperature = float(np.clip(1 / max(power, 1e-9), *TEMPERATURES))
        fitted.append(replace(rung, temperature=round(temperature, 4), blend=round(float(blend), 4)))
        previous = calibrated(scored.logits, fitted[-1], previous)
    return tuple(fitted)
