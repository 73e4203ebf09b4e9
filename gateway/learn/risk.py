"""The risk of a head's answer: how much accuracy it is expected to lose against the cloud's answer.

The risk is a logistic function of two signs: the lead of the best class, and the variance of the prediction. It is
fitted to the head's track record, which has a row of (lead, variance, loss) for each answer that the cloud checked.
"""

import numpy as np

from gateway.model.ladder import Logits, Probabilities
from gateway.model.matrix import Floats

# The function before any answer has been checked: its constant, and its factors for the lead and for the variance.
PRIOR = np.array([-1.0, -1.0, 2.0])
PRIOR_STRENGTH = np.array([1.0, 4.0, 0.5])
NEWTON_STEPS = 12
CLOUD_TRUST = 0.8  # where the two models differ, the cloud is right less often than its probabilities say
# No one answer may risk more than this many times the tolerance. Otherwise a thousand easy frames would leave room
# for a guess at the one hard frame.
MOST_TIMES_TOLERANCE = 15


def signs_of(logits: Logits, variances: Floats) -> Floats:
    """A row of (lead, variance) for each sample."""
    top_two = np.partition(logits, -2, axis=1)[:, -2:]
    return np.stack([top_two[:, 1] - top_two[:, 0], variances], axis=1).astype(np.float32)


def losses(labels: np.ndarray, cloud: Probabilities) -> Floats:
    """By the cloud's own probabilities, so that it costs little to differ where the cloud is unsure too."""
    lost: Floats = np.float32(CLOUD_TRUST) * (cloud.max(axis=1) - cloud[np.arange(len(cloud)), labels])
    return lost


class Risk:
    """The risk function for one track record, and the most risk that a tolerance allows."""

    def __init__(self, track_record: Floats, recent_signs: Floats) -> None:
        inputs = np.column_stack([np.ones(len(track_record)), track_record[:, :2]])
        self._factors = PRIOR.copy()
        for _ in range(NEWTON_STEPS):
            risks = _sigmoid(inputs @ self._factors)
            slope = inputs.T @ (risks - track_record[:, 2]) + PRIOR_STRENGTH * (self._factors - PRIOR)
            curvature = (inputs.T * risks * (1 - risks)) @ inputs + np.diag(PRIOR_STRENGTH)
            step = np.linalg.solve(curvature, slope)
            self._factors -= step / max(1, np.abs(step).max())
        # A smaller lead or a greater variance is never safer.
        self._factors[1:] = min(self._factors[1], 0), max(self._factors[2], 0)
        self._recent = np.sort(self.of(recent_signs))
        self._mean_loss = np.cumsum(self._recent) / max(len(self._recent), 1)

    def of(self, signs: Floats) -> Floats:
        return _sigmoid(self._factors[0] + signs @ self._factors[1:]).astype(np.float32)

    def limit(self, tolerance: float) -> float:
        """Answering below this risk would have lost no more than `tolerance` on the recent samples."""
        within = int(np.searchsorted(self._mean_loss, tolerance, side="right"))
        first_too_risky = float(self._recent[within]) if within < len(self._recent) else 1.0
        return min(max(first_too_risky, tolerance), MOST_TIMES_TOLERANCE * tolerance)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
