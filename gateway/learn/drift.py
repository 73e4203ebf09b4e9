"""Two change detectors. Both are CUSUM tests, whose rate of false alarms holds however often they are looked at."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

RANK_VARIANCE = 1 / 12  # of a rank that is uniform from 0 to 1


class Cusum:
    """Adds up evidence of a change, in nats, and never below zero. The alarm stands until the evidence has all gone.

    With no change, it takes on average more than e^`alarm_nats` observations to fire.
    """

    def __init__(self, alarm_nats: float) -> None:
        self._alarm_nats = alarm_nats
        self.nats = 0.0
        self.alarmed = False

    def add(self, nats: float) -> None:
        self.nats = min(max(self.nats + nats, 0), self._alarm_nats)
        self.alarmed = self.nats == self._alarm_nats or (self.alarmed and self.nats > 0)


class AgreementDrift(Cusum):
    """Whether audits disagree with the cloud clearly more often than calibration found."""

    SLACK = 0.01

    def __init__(self) -> None:
        super().__init__(alarm_nats=8)

    def audit(self, agrees: bool, expected: float, calibration_samples: float) -> None:
        """The figure from calibration is itself an estimate, so it is allowed two standard errors."""
        error = math.sqrt((expected * (1 - expected) + 1 / calibration_samples) / calibration_samples)
        usual = min(1 - expected + 2 * error + self.SLACK, 0.9)
        fallen = usual + (1 - usual) * max(0.15, usual)
        self.add(math.log((1 - fallen) / (1 - usual) if agrees else fallen / usual))


class ConfidenceDrift:
    """Whether the first rung's confidence ranks lower, or much higher, than it did at calibration."""

    SHIFT = 0.05  # of the mean rank, which the test is quickest to find
    SURER_SLACK = 0.2  # a site with few classes is often easier than the calibration data

    def __init__(self, quantiles: Sequence[float], calibration_samples: int) -> None:
        self._quantiles = quantiles
        self._slack = 1.5 * math.sqrt(RANK_VARIANCE / calibration_samples) + self.SHIFT / 2
        self.lower, self.higher = Cusum(alarm_nats=10), Cusum(alarm_nats=10)

    def sample(self, confidence: float) -> None:
        place = bisect_left(self._quantiles, confidence) + bisect_right(self._quantiles, confidence)
        shortfall = 0.5 - (place + 1) / (2 * len(self._quantiles) + 2)
        self.lower.add(self.SHIFT / RANK_VARIANCE * (shortfall - self._slack))
        self.higher.add(self.SHIFT / RANK_VARIANCE * (-shortfall - self._slack - self.SURER_SLACK))

    @property
    def alarmed(self) -> bool:
        return self.lower.alarmed or self.higher.alarmed
