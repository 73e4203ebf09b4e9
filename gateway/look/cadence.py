"""How often a camera publishes frames, and so when its silence means that it has gone."""

import statistics
from collections import deque

RECENT_GAPS = 8  # a camera is steady if this many are alike
LOST_AFTER_S = 5.0
UNKNOWN_GAP_S = 40.0
GONE_AFTER_S = 15.0
PAUSES_TO_LEARN = 3  # a camera that has come back this often by itself sends only when it has something to show
PAUSES_KEPT_S = 7 * 86400


class Cadence:
    """The recent gaps between one camera's frames. One thread may note frames while another asks."""

    def __init__(self, time_s: float) -> None:
        self.last_s = time_s
        self._gaps: deque[float] = deque(maxlen=RECENT_GAPS)
        self._pauses: deque[float] = deque(maxlen=PAUSES_TO_LEARN)  # when each ended

    def note(self, time_s: float) -> None:
        gap_s = time_s - self.last_s
        if gap_s > GONE_AFTER_S and (usual_s := self._steady_gap_s()) is not None and gap_s > 5 * usual_s:
            self._pauses.append(time_s)
            self._gaps.clear()
        else:
            self._gaps.append(gap_s)
        self.last_s = time_s

    def is_lost(self, time_s: float) -> bool:
        """Whether what it last showed is no longer known to be true."""
        return time_s - self.last_s > max(LOST_AFTER_S, 3 * max(tuple(self._gaps), default=UNKNOWN_GAP_S))

    def is_gone(self, time_s: float) -> bool:
        """Whether it used to send at a steady rate, and has stopped."""
        silent_s, pauses = time_s - self.last_s, tuple(self._pauses)
        if silent_s <= GONE_AFTER_S or (len(pauses) == PAUSES_TO_LEARN and self.last_s - pauses[0] < PAUSES_KEPT_S):
            return False
        return (usual_s := self._steady_gap_s()) is not None and silent_s > 5 * usual_s

    def _steady_gap_s(self) -> float | None:
        gaps = tuple(self._gaps)
        if len(gaps) < RECENT_GAPS:
            return None
        usual_s = statistics.median(gaps)
        return usual_s if max(gaps) <= 3 * usual_s + 2 else None
