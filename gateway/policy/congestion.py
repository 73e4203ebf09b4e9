from collections import deque

CREDIT_S = 4
BACKED_UP_SHARE = 0.75  # of the measured rate, so that a queue drains
CLEAR_SHARE = 1.25  # an idle link's rate is only known to be at least what was measured
REMEMBERED = 128


class Congestion:
    """On a poor link, admits no more than the link carries, and prefers the least certain samples."""

    def __init__(self) -> None:
        self._credit_s: float = CREDIT_S
        self._updated_s = float("-inf")
        self._confidences: deque[float] = deque(maxlen=REMEMBERED)

    def admits(self, confidence: float, upload_s: float, backed_up: bool, important: bool, now_s: float) -> bool:
        """With full credit, any sample; with less, only one that ranks that low among the recent ones."""
        earned_s = (now_s - self._updated_s) * (BACKED_UP_SHARE if backed_up else CLEAR_SHARE)
        self._credit_s, self._updated_s = min(self._credit_s + earned_s, CREDIT_S), now_s
        self._confidences.append(confidence)
        rank = sum(other < confidence for other in self._confidences) / len(self._confidences)
        admitted = important or rank < self._credit_s / CREDIT_S
        if admitted:
            self._credit_s -= upload_s
        return admitted
