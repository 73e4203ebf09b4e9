import math

import msgspec
import numpy as np
from numpy.typing import NDArray

BINS = 128
HOURS = 24
HOUR_S = 3600
MEMORY_S = 3 * HOUR_S  # of each hour of the day: about three days
NEW_SHARE = 0.05  # of the time left, up to a day: with less history than this, a burst is not yet taken for the rate
SURGE_SHARE_OF_PERIOD = 0.1

Doubles = NDArray[np.float64]


def position(confidence: float) -> float:
    """From 0 to BINS. Bins are narrower near 1, where a well-trained model's thresholds lie."""
    return BINS * (1 - math.sqrt(1 - min(max(confidence, 0), 1)))


class SavedDemand(msgspec.Struct, frozen=True):
    asked: bytes
    watched_s: bytes


class Demand:
    """A forecast of the bytes that uncertain samples will need, learnt by hour of the day and by confidence."""

    def __init__(self, period_s: float, budget_bytes: float, saved: SavedDemand | None = None) -> None:
        self._period_s, self._budget_bytes = period_s, budget_bytes
        self._asked: Doubles = np.zeros((HOURS, BINS))
        self._watched_s: Doubles = np.zeros(HOURS)
        if saved and len(saved.asked) == 4 * HOURS * BINS and len(saved.watched_s) == 4 * HOURS:
            self._asked[:] = np.frombuffer(saved.asked, "<f4").reshape(HOURS, BINS)
            self._watched_s[:] = np.frombuffer(saved.watched_s, "<f4")
        self._hour = 0
        self._recent_bytes = self._expected_bytes = 0.0

    def saved(self) -> SavedDemand:
        return SavedDemand(self._asked.astype("<f4").tobytes(), self._watched_s.astype("<f4").tobytes())

    def add(self, confidence: float, size_bytes: float) -> None:
        self._asked[self._hour, min(int(position(confidence)), BINS - 1)] += size_bytes
        self._recent_bytes += size_bytes

    def advance(self, elapsed_s: float, wall_s: float, left_s: float) -> None:
        fading = math.exp(-elapsed_s / MEMORY_S)
        self._asked[self._hour] *= fading
        self._watched_s[self._hour] = (self._watched_s[self._hour] + elapsed_s) * fading
        fading = math.exp(-elapsed_s / (SURGE_SHARE_OF_PERIOD * self._period_s))
        self._expected_bytes = (self._expected_bytes + elapsed_s * self._rates(left_s)[self._hour].sum()) * fading
        self._recent_bytes *= fading
        self._hour = int(wall_s // HOUR_S) % HOURS

    def cutoff(self, size_bytes: float, wall_s: float, left_s: float) -> float:
        """The position below which the coming `left_s` seconds are expected to ask for `size_bytes`."""
        rates = self._rates(left_s)
        # Bounded by the budget, or one flood would be expected again, and saved for, for days.
        usual_bytes = SURGE_SHARE_OF_PERIOD * min(self._period_s * rates.sum(axis=1).mean(), self._budget_bytes) + 1
        surge = (self._recent_bytes + usual_bytes) / (self._expected_bytes + usual_bytes)
        coming = surge * (_seconds_by_hour(wall_s + left_s) - _seconds_by_hour(wall_s)) @ rates
        below = np.concatenate([[0], np.cumsum(coming)])
        return math.inf if below[-1] <= size_bytes else float(np.interp(size_bytes, below, np.arange(BINS + 1)))

    def _rates(self, left_s: float) -> Doubles:
        """Bytes a second. An hour that has not been watched whole is filled out with the mean."""
        mean = self._asked.sum(axis=0) / max(self._watched_s.sum(), NEW_SHARE * min(left_s, 86400), 1)
        unwatched_s = np.maximum(HOUR_S / 2 - self._watched_s, 0)[:, None]
        rates: Doubles = (self._asked + unwatched_s * mean) / (self._watched_s[:, None] + unwatched_s)
        return rates


def _seconds_by_hour(wall_s: float) -> Doubles:
    """How much of each hour of the day has passed since the epoch."""
    days, today_s = divmod(wall_s, HOURS * HOUR_S)
    seconds: Doubles = days * HOUR_S + np.clip(today_s - HOUR_S * np.arange(HOURS), 0, HOUR_S)
    return seconds
