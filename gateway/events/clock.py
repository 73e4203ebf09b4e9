"""Takes the steps of the gateway's wall clock out of samples' times, so that an event keeps its true length."""

import time
from collections import OrderedDict, deque

from gateway.events.machine import MOST_TRACKS

SMALLEST_STEP_S = 1
SLOW_READING_S = 0.1  # if reading the two clocks takes longer, they are read again
MATCH_WITHIN_S = 10  # how much the time between a sample's making and its arrival can vary
REMEMBERED_STEPS = 8


class SteadyClock:
    """The wall clock as it would be without its steps. A sample's steady time is its own time, less its correction.

    A source may have a clock of its own. So its times are corrected only if they jump as the gateway's clock did.
    """

    def __init__(self) -> None:
        self._first_offset_s = _wall_offset_s()
        self._steps_s = deque([0.0], maxlen=REMEMBERED_STEPS)  # each is the sum of the steps up to then
        self._sources: OrderedDict[str, tuple[float, float]] = OrderedDict()  # the latest offset and correction

    def correction_s(self, source: str, time_s: float, arrived_s: float) -> float:
        """For each sample as it comes. `arrived_s` is in running time."""
        if abs((step_s := _wall_offset_s() - self._first_offset_s) - self._steps_s[-1]) > SMALLEST_STEP_S:
            self._steps_s.append(step_s)
        offset_s, correction_s = self._sources.pop(source, (self._first_offset_s, 0.0))
        ahead_s = time_s - arrived_s - offset_s
        nearest_s = min(correction_s, *self._steps_s, key=lambda each_s: abs(ahead_s - each_s))
        if abs(ahead_s - nearest_s) < MATCH_WITHIN_S:
            correction_s = nearest_s
        self._sources[source] = time_s - correction_s - arrived_s, correction_s
        if len(self._sources) > MOST_TRACKS:
            self._sources.popitem(last=False)
        return correction_s

    def steady_s(self, source: str, running_s: float) -> float:
        """The steady time that a sample from this source would have had at that moment."""
        return running_s + (self._sources[source][0] if source in self._sources else self._first_offset_s)


def _wall_offset_s() -> float:
    """How far the wall clock is ahead of running time."""
    while True:
        running_s, wall_s = time.monotonic(), time.time()
        if time.monotonic() - running_s < SLOW_READING_S:
            return wall_s - running_s
