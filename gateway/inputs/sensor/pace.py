"""When one device's readings come: where the gaps are, and whether the rate is the one that a model learnt."""

import math

import numpy as np

RATE_TOLERANCE = 1.25  # cheap sensors' oscillators are off by up to a tenth
ARRIVAL_TOLERANCE = 1.5  # firmware that sleeps between readings runs slower than it means to
NETWORK_DELAY_S = 2.0  # Wi-Fi retries hold messages back for this long, and lose none
READINGS_FOR_A_RATE = 16
GAPS_TO_REPORT = 8
# Readings with no time of their own that come too fast may be a replay, which is either brief or far faster.
REPLAY_S, REPLAY_SPEED = 60.0, 5.0
UPTIME_TICKS_S = (1e-3, 1e-6, 1e-9)  # a clock that counts from power-on does not say its unit
LONGEST_UPTIME = 1e9


class Pace:
    """One device's gaps and rate, measured by its own times or else, less reliably, by when its messages arrive."""

    def __init__(self, rate_hz: float | None, gap_s: float | None = None) -> None:
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        self._gap_s = gap_s
        self._at = math.nan
        self._stamped = False
        self.tick_s = 1.0  # the unit of the device's times
        self._in_seconds = False  # whether the last step was an ordinary one, read as seconds
        self._together = 0  # how many readings share the last time: a burst's, or those within a coarse clock's tick
        self._usual_s = 0.0  # the longest recent step, for a model with no rate
        self._times: list[float] = []  # since the rate was last judged
        self._counts: list[int] = []
        self._bunched = 0  # messages among those that came with another
        self._gaps: list[float] = []  # since a window last filled
        self._fast_since = math.inf
        self.off_hz: float | None = None  # the rate seen, if it is not the model's
        self.refuses = False  # whether that is certain

    def gap_before(self, at: float, count: int, stamped: bool) -> bool:
        """Note that `count` readings came at this time, and say whether they start afresh."""
        step, together = at - self._at, self._together
        if step == 0:
            self._together += count
            self._bunched += 1
            if self._counts:
                self._counts[-1] += count
            return False
        self._at, self._together = at, count
        if stamped is not self._stamped or step != step:
            self._stamped, gap = stamped, False
            self.forget()
        elif gap := self._is_gap(step, count if count > together else together):
            self.forget()
            self._gaps.append(abs(step) * self.tick_s)
        if self._period_s:
            self._times.append(at)
            self._counts.append(count)
        return gap

    def _is_gap(self, step: float, count: int) -> bool:
        # A lost burst doubles the step. Among single readings, a few lost or late ones do no harm.
        allowed_s = (1.5 * count + 3.5) * self._period_s
        if self._stamped and allowed_s:
            if self.tick_s == 1:
                if step > allowed_s and not self._in_seconds:
                    self.tick_s = self._tick_of(step, count)
                self._in_seconds = 0 < step <= allowed_s
            elif 0 < step < 10 * count * self._period_s:  # what looked like milliseconds was a gap in seconds
                self.tick_s, self._in_seconds = 1.0, True
                return True
            step *= self.tick_s
        if self._gap_s:
            allowed_s = self._gap_s + (count - 1) * self._period_s
        else:
            if not allowed_s:
                allowed_s = 5 * self._usual_s or math.inf
            if not self._stamped:
                allowed_s += NETWORK_DELAY_S
            if not self._period_s:
                self._usual_s = max(min(step, allowed_s), 0.98 * self._usual_s)
        return step > allowed_s or step < -self._period_s or step < -allowed_s

    def _tick_of(self, step: float, count: int) -> float:
        """The unit in which this step would be an ordinary one, or else seconds."""
        periods, slack = step / (count * self._period_s), REPLAY_SPEED if count == 1 else RATE_TOLERANCE
        ticks_s = UPTIME_TICKS_S if self._at < LONGEST_UPTIME else ()
        return next((tick_s for tick_s in ticks_s if 1 / slack <= periods * tick_s <= slack), 1.0)

    def forget(self) -> None:
        """The next readings do not follow on from the last, so the time between them is no measure of the rate."""
        self._times.clear()
        self._counts.clear()
        self._bunched = 0

    def starved(self) -> float | None:
        """The usual gap in seconds, each time that many have gone by with no window between them."""
        if len(self._gaps) < GAPS_TO_REPORT:
            return None
        gap_s = float(np.median(self._gaps))
        self._gaps.clear()
        return gap_s

    def judge(self, length: int) -> None:
        """A window of `length` readings has filled: bring `off_hz` and `refuses` up to date."""
        self._gaps.clear()
        times, counts = self._times, self._counts
        if len(times) < 2 or (total := sum(counts)) < READINGS_FOR_A_RATE:
            return
        elapsed_s, largest = (times[-1] - times[0]) * self.tick_s, max(counts)
        if largest < length and 8 * largest > total and len(times) < 4:
            return
        # A burst may carry the time of its start or of its end, and the first and last ticks may be seen in part.
        due = elapsed_s / self._period_s
        tolerance = RATE_TOLERANCE if self._stamped else ARRIVAL_TOLERANCE
        fast = total - counts[0] - counts[-1] > due * tolerance
        slow = largest < length and total + largest < due / tolerance  # between long bursts, sensors rest
        off = elapsed_s > 0 and (fast or slow) and (self._stamped or self._steady())
        self.off_hz = (total - counts[0]) / elapsed_s if off else None
        if off and fast and not self._stamped and total < REPLAY_SPEED * due:
            self._fast_since = min(self._fast_since, times[0])
        else:
            self._fast_since = math.inf
        self.refuses = off and (self._stamped or slow or times[-1] - self._fast_since > REPLAY_S)
        del times[:-1], counts[:-1]
        self._bunched = 0

    def _steady(self) -> bool:
        """A device's timer spaces its messages evenly. A network that stalls, or a backlog, bunches them."""
        steps = np.diff(self._times)
        mean = steps.mean()
        even = int(np.sum(np.abs(steps - mean) < mean / 2))
        return even >= max(0.75 * (len(steps) + self._bunched), READINGS_FOR_A_RATE / 2)
