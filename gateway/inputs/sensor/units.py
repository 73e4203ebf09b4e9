"""Tells a window in other units from one that is merely unusual."""

import math

import numpy as np

from gateway.inputs.sensor.spec import SensorInput

SHARE_OUTSIDE = 0.1  # a knock is over in a few readings; other units are there all along
ABSURD = 100  # margins beyond the range, where one reading alone would swamp the window
VECTOR_TOLERANCE = 4  # units differ by 9.8 or more, and no movement changes gravity that much for a whole window
ADVICE = 'if the device uses other units, set "scale"'


class Units:
    """The check of a window against the ranges that training saw."""

    def __init__(self, spec: SensorInput) -> None:
        self._spec = spec
        self._low, self._high = np.array(spec.ranges or [(0, 0)] * len(spec.channels), np.float64).T
        # Half the span, or for a channel far from zero, such as air pressure, half its size.
        self._margin = np.max([self._high - self._low, np.abs(self._low), np.abs(self._high)], axis=0) / 2
        self._margin[self._margin == 0] = np.inf
        self._middle = (self._low + self._high) / 2
        self._reach = (self._high - self._low) / 2 + self._margin
        self._averaging = np.full(spec.length, 1 / spec.length, np.float32)

    def fault(self, window: bytes) -> str | None:
        spec = self._spec
        if spec.ranges is None:
            return None
        readings = np.frombuffer(window, "<f4").reshape(spec.length, -1)
        distance = np.abs(readings - self._middle)
        outside = distance > self._reach
        if np.count_nonzero(outside):
            wrong = (outside.mean(axis=0) > SHARE_OUTSIDE) | (distance > ABSURD * self._reach).any(axis=0)
            if wrong.any():
                at = int(wrong.argmax())
                seen = f"{spec.channels[at]} reaches {readings[distance[:, at].argmax(), at]:.4g}"
                trained = f"{self._low[at]:.4g} to {self._high[at]:.4g}"
                return f"{seen}, far outside the range trained on, {trained}; {ADVICE}"
        means = (self._averaging @ readings).tolist() if spec.vectors else []
        for vector in spec.vectors:
            length = math.hypot(*[means[at] for at in vector.channels])
            if not vector.length / VECTOR_TOLERANCE < length < vector.length * VECTOR_TOLERANCE:
                names = ", ".join(spec.channels[at] for at in vector.channels)
                return f"{names} have a length of {length:.3g}, and had {vector.length:.3g} in training; {ADVICE}"
        return None
