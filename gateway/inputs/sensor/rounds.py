"""Channels that arrive apart, on their own topics or as partial updates, become whole readings."""

import math
from collections.abc import Sequence

from gateway.inputs.sensor.channels import ABSENT


class Round:
    """A reading that is being put together. It is complete when every channel has reported, or one reports again."""

    __slots__ = ("_fresh", "_heard_s", "began_s", "values")

    def __init__(self, width: int) -> None:
        self.values: list[object] = [ABSENT] * width  # the latest of each
        self._heard_s = [-math.inf] * width
        self._fresh: set[int] = set()
        self.began_s = math.inf

    def would_repeat(self, values: Sequence[object]) -> bool:
        """Whether one of these channels has reported already, so that `update` first closes the open reading."""
        for at in self._fresh:  # noqa: SIM110 - any() is slower, and this runs for each message
            if values[at] is not ABSENT:
                return True
        return False

    def update(self, values: Sequence[object], now_s: float, hold_s: float, at_once: bool) -> list[tuple[object, ...]]:
        """The readings that these values complete. With `at_once`, each update does, once all channels are known."""
        sent = [at for at, value in enumerate(values) if value is not ABSENT]
        readings = [self.close(now_s, hold_s)] if self.would_repeat(values) else []
        for at in sent:
            self.values[at], self._heard_s[at] = values[at], now_s
        self._fresh.update(sent)
        self.began_s = min(self.began_s, now_s)
        if len(self._fresh) == len(values) or (at_once and ABSENT not in self.values):
            readings.append(self.close(now_s, hold_s))
        return readings

    def close(self, now_s: float, hold_s: float) -> tuple[object, ...]:
        """The reading as it stands, with ABSENT for a channel not heard within `hold_s`."""
        fresh, self._fresh, self.began_s = self._fresh, set(), math.inf
        if len(fresh) == len(self.values):
            return tuple(self.values)
        return tuple(
            value if at in fresh or now_s - self._heard_s[at] <= hold_s else ABSENT
            for at, value in enumerate(self.values)
        )
