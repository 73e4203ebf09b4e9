"""One device's readings become sliding windows. Live streams and files both come through here."""

import math
from collections.abc import Sequence

import msgspec

from gateway.inputs.sensor.pace import RATE_TOLERANCE, UPTIME_TICKS_S, Pace
from gateway.inputs.sensor.repeats import SLOW_PERIOD_S, Bunches, ticks_for_each_reading
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.units import Units


class Window(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    fault: str | None = None  # why it must not be classified


class Windowing:
    """What the streams of one pipeline or file share."""

    def __init__(
        self,
        spec: SensorInput,
        step: int | None = None,
        gap_s: float | None = None,
        check_rate: bool = True,
        check_units: bool = True,
    ) -> None:
        self.spec, self.gap_s, self.length = spec, gap_s, spec.length
        self.period_s = 1 / spec.rate_hz if spec.rate_hz else 0.0
        self.step = step or spec.stride
        self.reading_bytes = 4 * len(spec.channels)
        self.window_bytes = self.reading_bytes * spec.length
        self._check_rate = check_rate and spec.length > 1
        self._units = Units(spec) if check_units else None

    def adopt(self, spec: SensorInput) -> None:
        """From now on, check windows against what another model of the same shape saw in training."""
        self.spec, self._units = spec, self._units and Units(spec)

    def rate_of(self, times: Sequence[float]) -> float | None:
        """The rate of a whole sample that has a time for each reading, in whichever unit comes nearest."""
        if times[-1] <= times[0] or not self.spec.rate_hz or len(set(times)) < len(times):
            return None
        ratio = (len(times) - 1) / (times[-1] - times[0]) / self.spec.rate_hz
        return self.spec.rate_hz * min((ratio / tick for tick in (1, *UPTIME_TICKS_S)), key=lambda r: r + 1 / r)

    def fault(self, window: bytes, rate_hz: float | None = None) -> str | None:
        """Why a window, taken at this rate if that is known, must not be classified."""
        trained_hz = self.spec.rate_hz
        ratio = rate_hz / trained_hz if self._check_rate and rate_hz and trained_hz else 1
        if not 1 / RATE_TOLERANCE <= ratio <= RATE_TOLERANCE:
            return (
                f"the sample rate is {rate_hz:.4g} Hz, and the model was trained at {trained_hz:.4g} Hz; "
                "change the device's rate, or train at this one"
            )
        return self._units.fault(window) if self._units else None


class ReadingStream:
    """One device's readings, held until they fill a window."""

    __slots__ = ("_at", "_bunches", "_held", "_last", "_shape", "_skip_bytes", "_step_s", "pace")

    def __init__(self, shape: Windowing) -> None:
        self._shape = shape
        self._held = bytearray()
        self._skip_bytes = 0  # where the step is longer than the window
        self.pace = Pace(shape.spec.rate_hz, shape.gap_s)
        slow = shape.period_s >= SLOW_PERIOD_S and shape.length > 1
        self._bunches = Bunches(shape.period_s) if slow else None
        self._last, self._at, self._step_s = b"", math.nan, math.nan  # the last reading, its time, and the step to it

    def add(
        self, data: bytes, at: float | None, stamped: bool = True, rate_hz: float | None = None, released: bool = False
    ) -> Sequence[Window]:
        """Take whole readings, and give the windows that they complete.

        `at` is the device's own time if `stamped`, and else that of arrival. `rate_hz` is the rate that it states.
        `released` is for readings that `Bunches` has passed on.
        """
        shape, held = self._shape, self._held
        count = len(data) // shape.reading_bytes
        if count == 1 and at is not None:
            if self._bunches is not None:
                if not released:
                    return self._add_to_bunch(self._bunches, data, at, stamped, rate_hz)
            elif stamped:
                if at != self._at:
                    self._at, self._step_s = at, at - self._at
                elif data == self._last and ticks_for_each_reading(self._step_s, shape.period_s):
                    return ()
                self._last = data
        gap = at is not None and shape.length > 1 and self.pace.gap_before(at, count, stamped)
        if gap:
            held.clear()
            self._skip_bytes = 0
        held += data
        if len(held) >= shape.window_bytes + self._skip_bytes:
            return self._cut(rate_hz)
        if gap and (gap_s := self.pace.starved()) is not None:
            return [Window(b"", self._starved(gap_s))]
        return ()

    def _add_to_bunch(
        self, bunches: Bunches, data: bytes, at: float, stamped: bool, rate_hz: float | None
    ) -> list[Window]:
        newer, readings = bunches.add(data, at, stamped, self.pace.tick_s)
        if newer and self._held:
            self._held[-len(newer) :] = newer
        return [
            window for values, time in readings for window in self.add(values, time, stamped, rate_hz, released=True)
        ]

    def restart(self) -> None:
        """Readings were lost, so the next ones begin a new window."""
        self._held.clear()
        self._skip_bytes = 0
        self.pace.forget()
        if self._bunches:
            self._bunches.discard()

    def _cut(self, rate_hz: float | None) -> list[Window]:
        shape, held, pace = self._shape, self._held, self.pace
        pace.judge(shape.length)
        rate_hz = rate_hz or (pace.off_hz if pace.refuses else None)
        windows, first = [], self._skip_bytes
        while (end := first + shape.window_bytes) <= len(held):
            data = bytes(held[first:end])
            windows.append(Window(data, shape.fault(data, rate_hz)))
            first += shape.step * shape.reading_bytes
        self._skip_bytes = max(first - len(held), 0)
        del held[:first]
        return windows

    def _starved(self, gap_s: float) -> str:
        spec = self._shape.spec
        trained = f", and the model was trained at a rate of {spec.rate_hz:.4g} Hz" if spec.rate_hz else ""
        return (
            f"no window of {spec.length} readings can fill: they keep stopping for {gap_s:.3g} s{trained}; "
            'change the sample rate, or set "gap_s" if those are not gaps'
        )
