"""What devices send in place of a number, with NaN for no reading."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.fields import NO_VALUE

STATES = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}


def number(value: object, channel: str) -> float:
    if isinstance(value, str | int | float):
        try:
            return float(value)
        except OverflowError:
            return math.nan
        except ValueError:
            word = str(value).strip().lower()
            if word in STATES or word in NO_VALUE:
                return STATES.get(word, math.nan)
    elif value is None:
        return math.nan
    raise BadSample(f"{channel} is {value!a:.40}, which is not a number")


def numbers(values: Sequence[Any], channel: str) -> NDArray[np.float64]:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))  # several times faster than np.array
    except (struct.error, OverflowError):
        return np.array([number(value, channel) for value in values])


def no_reading(channels: Sequence[str], finite: Sequence[bool]) -> BadSample:
    names = ", ".join(name for name, good in zip(channels, finite, strict=True) if not good)
    return BrokenInput(f"no usable reading for {names}: the value is null, unavailable or not finite")
