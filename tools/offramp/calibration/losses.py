"""What a plan is expected to lose against the top rung on new data, with a safety margin for small data sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gateway.model.ladder import softmax
from gateway.model.manifest import Rung
from offramp.calibration.outcomes import Decisions, Outcomes, balancing, is_skewed
from offramp.calibration.scores import Doubles, Indices, Scores, climb, effective_samples, independent_units
from offramp.calibration.temperature import fit_powers

# A count of right answers is noisy, and a search finds the thresholds where it was luckiest. Each answer's probability
# of being right is steadier, but can be biased. The smoothed loss mixes the two, equally at this many samples.
SMOOTHING_SAMPLES = 4000
# Judged by all rungs together, a lower rung is partly its own judge. So this share of the judging is the top rung's.
TOP_RUNG_SAY = 0.15

# A search stops just before the mistake that would break the tolerance, and new data has that mistake too. So the
# margin is part of one sample, plus part of a standard error for the luck of the search.
MARGIN_SAMPLES = 0.7
MARGIN_STANDARD_ERRORS = 0.5
# A search over several thresholds has more ways to be lucky. This share of the tolerance is held back for the second
# one, and it grows with the square root of their number.
RESERVE = 0.12
# With few samples that margin is more than the whole tolerance. But a plan that lets only very sure samples leave
# risks little, so the margin is never more than those samples' own risk. That risk is the rung's doubt times a safety
# factor, plus part of one mistake that is spread over all samples, because a model can be sure and wrong.
DOUBT_FACTOR = 1.25
SURE_MISTAKES = 0.6
# A plan that seems to beat the top rung on few samples is mostly lucky. Half its gain is believed at this many samples.
GAIN_SAMPLES = 200


@dataclass(frozen=True)
class Losses:
    """What each sample loses against the top rung if it leaves at each rung. The tolerance holds for every estimate."""

    plain: Doubles  # [estimates, rungs, samples]: the loss of accuracy, smoothed and then counted
    balanced: Doubles  # the same for balanced accuracy; no estimates unless the data is skewed
    risk: Doubles  # [rungs, samples]: what leaving could lose, judged by the rung's confidence alone
    most_margin: float = 0.0
    believed_gain: float = 1.0  # the share of a negative loss that counts

    @property
    def estimates(self) -> Doubles:
        return np.concatenate([self.plain, self.balanced])

    def rows(self, rows: Indices) -> "Losses":
        return replace(self, plain=self.plain[..., rows], balanced=self.balanced[..., rows], risk=self.risk[:, rows])

    def of(self, decisions: Decisions, estimates: Doubles) -> float:
        """The worst of these estimates for one plan, with the margin."""
        risk, *lost = (decisions.outcomes.mean(decisions.at_exit(each)) for each in (self.risk, *estimates))
        return float(self.with_margin(np.max(lost), np.array(risk)))

    def with_margin(self, loss: Doubles, risk: Doubles) -> Doubles:
        """For plans with these mean losses and mean risks."""
        careful: Doubles = np.maximum(loss, loss * self.believed_gain) + np.minimum(risk, self.most_margin)
        return careful


def losses_of(rungs: Sequence[Rung], scores: Scores, outcomes: Outcomes, tolerance: float) -> Losses:
    own_belief, top_belief = _beliefs(rungs, scores, outcomes)
    likely = own_belief
    if scores.labels is not None:
        likely = TOP_RUNG_SAY * top_belief + (1 - TOP_RUNG_SAY) * _joint_belief(scores, outcomes)
    smoothing = SMOOTHING_SAMPLES / (SMOOTHING_SAMPLES + effective_samples(scores.weights))
    credits = np.stack([smoothing * likely + (1 - smoothing) * outcomes.right, outcomes.right])
    balanced = credits[:0]
    if is_skewed(outcomes.truth, scores.weights):
        factors = np.zeros(scores.rungs[0].logits.shape[1])
        present = balancing(outcomes.truth, scores.weights)
        factors[: len(present)] = present
        balanced = np.stack([credits[0] * factors[outcomes.answers], credits[1] * factors[outcomes.truth]])
    samples = _independent_samples(outcomes)
    luck = MARGIN_STANDARD_ERRORS * math.sqrt(tolerance / samples)
    reserve = RESERVE * tolerance * math.sqrt(max(len(rungs) - 2, 0))
    return Losses(
        plain=credits[:, -1:] - credits,
        balanced=balanced[:, -1:] - balanced,
        risk=_risk(1 - own_belief, top_belief[-1] - top_belief, scores.weights, samples),
        most_margin=MARGIN_SAMPLES / samples + luck + reserve,
        believed_gain=samples / (samples + GAIN_SAMPLES),
    )


def _beliefs(rungs: Sequence[Rung], scores: Scores, outcomes: Outcomes) -> tuple[Doubles, Doubles]:
    """The probability that each rung's answer is right: as that rung sees it, and as the top rung does."""
    own = []
    for probabilities in climb(rungs, scores):
        own.append(probabilities.max(axis=1).astype(float))
    if scores.labels is None:  # the top rung stands for the truth
        return np.stack([*own[:-1], np.ones(len(scores))]), outcomes.right.astype(float)
    return np.stack(own), probabilities[np.arange(len(scores)), outcomes.answers].astype(float)


def _joint_belief(scores: Scores, outcomes: Outcomes) -> Doubles:
    """The probability that each rung's answer is right, given the scores of the local rungs and the top rung."""
    # A small copy knows nothing that the original does not. Any weight fitted to it is luck, and flatters it.
    local = min(len(outcomes.cost_ms), len(scores.rungs) - 1)
    logits = [rung.logits for rung in (*scores.rungs[:local], scores.rungs[-1])]
    powers, _ = fit_powers(logits, scores.truth, scores.weights, [0] * local + [1])
    belief = softmax(np.tensordot(powers.astype(np.float32), np.stack(logits), 1))
    likely: Doubles = belief[np.arange(len(scores)), outcomes.answers].astype(float)
    return likely


def _risk(doubt: Doubles, gain: Doubles, weights: Doubles, samples: float) -> Doubles:
    """Each rung's doubt, scaled by the part of it that the top rung puts right. With little data, that is all of it."""
    gained, doubted = (np.average(each, axis=1, weights=weights) + 1 / samples for each in (gain, doubt))
    risk: Doubles = DOUBT_FACTOR * doubt * (gained / doubted)[:, None] + SURE_MISTAKES / samples
    risk[-1] = 0
    return risk


def _independent_samples(outcomes: Outcomes) -> float:
    """How many samples the data is worth. It is fewer where the first rung's disagreements come in groups."""
    differs = outcomes.answers[0] != outcomes.answers[-1]
    deviations = outcomes.weights * (differs - outcomes.mean(differs))
    grouped, single = (np.bincount(independent_units(outcomes.groups), deviations) ** 2).sum(), (deviations**2).sum()
    return effective_samples(outcomes.weights) * (float(single / grouped) if grouped > single else 1)
