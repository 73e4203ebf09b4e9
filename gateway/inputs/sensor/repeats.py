"""Counts a report once, though a device sends it several times or in several messages.

rtl_433 passes on each radio transmission of a report, and Zigbee2MQTT publishes once for each attribute.
"""

import math
from collections.abc import Sequence

SLOW_PERIOD_S = 1.0  # between faster readings, a network's own delays make bunches
LONGEST_BUNCH_S = 10.0
MOST_IN_A_BUNCH = 16
LONGEST_BACKLOG = 5  # periods; after a longer pause, a new window begins anyway

TimedReading = tuple[bytes, float]  # its values, and its time


def bunch_s(period_s: float) -> float:
    """Readings this close together may be one report."""
    return min(period_s / 4, LONGEST_BUNCH_S)


class Bunches:
    """Sorts one slow device's readings into reports.

    A report's first reading is passed on at once. Those close behind it are held back until it is clear what they
    are: the same report again, or real readings from a fast device, a coarse clock or a backlog.
    """

    __slots__ = ("_began", "_count", "_free", "_held", "_last", "_period_s")

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._began = self._last = math.nan  # the times of this bunch's first and last readings
        self._count = 0  # of this bunch's readings
        self._free = 0.0  # how many of them are passed on at once
        self._held: list[TimedReading] = []

    def add(self, data: bytes, at: float, stamped: bool, tick_s: float) -> tuple[bytes | None, Sequence[TimedReading]]:
        """Newer values for the last reading that was passed on, if there are any, and the readings to pass on now.

        `tick_s` is the unit of `at`.
        """
        pause_s, span_s = abs(at - self._last) * tick_s, abs(at - self._began) * tick_s
        self._last = at
        if pause_s <= bunch_s(self._period_s):
            self._count += 1
            if self._count > MOST_IN_A_BUNCH or span_s > self._period_s / 2:
                self._free = math.inf
            self._held.append((data, at))
            return None, self._release() if self._count <= self._free else ()

        periods, count = span_s / self._period_s, self._count
        self._began, self._count = at, 1
        if stamped:
            coarse_clock = count > 1 and 0.75 <= periods / count <= 1.25
            self._free = math.inf if coarse_clock else 1
        else:
            # Each report that was due during the pause may arrive now. With no earlier report, this may be a replay.
            coarse_clock, self._free = False, round(periods) if periods <= LONGEST_BACKLOG else math.inf
        held = self._release()
        if coarse_clock or not held:
            return None, [*held, (data, at)]
        return held[-1][0], [(data, at)]

    def discard(self) -> None:
        self._held.clear()

    def _release(self) -> list[TimedReading]:
        held, self._held = self._held, []
        return held


def ticks_for_each_reading(step_s: float, period_s: float) -> bool:
    """Whether a clock whose last step was this long gives each reading its own time. `period_s` is 0 if unknown.

    Only then is a reading with the same time and values a repeat. With a coarser clock, it is a sensor at rest.
    """
    return period_s / 2 <= step_s <= 1.5 * period_s if period_s else step_s >= 2 * SLOW_PERIOD_S
