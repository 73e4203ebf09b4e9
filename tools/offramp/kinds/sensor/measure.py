"""What a bundle records about its sensors: the channels, the rate, the window and the units."""

import math
import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.repeats import MOST_IN_A_BUNCH, SLOW_PERIOD_S, bunch_s
from gateway.inputs.sensor.spec import SensorInput, Vector
from offramp.data.example import Example
from offramp.kinds.sensor.columns import steps_within
from offramp.kinds.sensor.dates import Times
from offramp.kinds.sensor.rows import Block
from offramp.kinds.sensor.times import is_regular

AXIS = re.compile(r"(.*?)([xyz])(_?axis|_?[(\[].*)?|()([xyz])(_.*)")  # acc_x, ax, AccelXAxis, "acc x (g)", x_acc
READINGS_FOR_A_MEAN = SHORTEST_WAVEFORM = 16
FEWEST_WINDOWS = 30  # to train on, and to hold some out


def rate_hz(blocks: Sequence[Block]) -> float | None:
    """None where there are no times, or readings come irregularly. Coarse times, which repeat, are fine."""
    timed = [(block, block.times) for block in blocks if block.times is not None]
    steps = np.concatenate([np.empty(0), *(steps_within(times, block.groups) for block, times in timed)])
    if not (steps > 0).any():
        return None
    changed = np.concatenate([steps_within(block.readings.sum(1), block.groups) != 0 for block, _ in timed])
    steps = _between_reports(steps[steps >= 0], changed[steps >= 0])
    if not is_regular(ticks := steps[steps > 0]):
        return None
    return float(f"{1 / steps[steps < np.median(ticks) * 2.5].mean():.4g}")


def _between_reports(steps: Times, changed: NDArray[np.bool_]) -> Times:
    """The steps without those within a repeated or bunched report, which a gateway counts once."""
    same_time = steps == 0
    if same_time.any() and changed[same_time].mean() < 0.1 * changed[~same_time].mean():
        steps = steps[~same_time]
    pause = float(np.quantile(steps, 1 - 1 / MOST_IN_A_BUNCH))
    within = steps <= bunch_s(pause)
    if pause >= SLOW_PERIOD_S and within.mean() > 0.3 and steps[within].any():
        return np.diff(np.cumsum(steps)[~within], prepend=0)
    return steps


def usual_window(rate_hz: float, blocks: Sequence[Block]) -> int:
    """The power of two nearest to 2.5 s, which holds two strides of a walk, and up to 1,024 for vibration.

    If the recordings are too short for that, it is halved until they give enough windows.
    """
    runs = [
        len(list(run)) for block in blocks for label, run in groupby(block.labels or "?" * len(block.groups)) if label
    ]

    def windows(length: int) -> int:
        return sum(max(2 * run // length - 1, 0) for run in runs)

    length = int(2 ** min(max(round(math.log2(2.5 * rate_hz)), 0), 10))
    if windows(length) < FEWEST_WINDOWS:
        while length > SHORTEST_WAVEFORM and windows(length) < 2 * FEWEST_WINDOWS:
            length //= 2
    return length


def axes(channels: Sequence[str]) -> list[tuple[int, ...]]:
    """The channels that are the x, y and z of one sensor, by their names."""
    sensors: dict[tuple[str, ...], dict[str, int]] = {}
    for at, name in enumerate(channels):
        if match := AXIS.fullmatch(plain_name(name)):
            before, axis, after = match.groups("")[:3] if match[2] else match.groups("")[3:]
            sensors.setdefault((before, after), {})[axis] = at
    return [(found["x"], found["y"], found["z"]) for found in sensors.values() if len(found) == 3]


def with_units(spec: SensorInput, examples: Sequence[Example]) -> SensorInput:
    windows = np.frombuffer(b"".join(example.data() for example in examples), "<f4")
    windows = windows.reshape(len(examples), spec.length, -1)
    lows, highs = windows.min(axis=(0, 1)).tolist(), windows.max(axis=(0, 1)).tolist()
    vectors = []
    for channels in axes(spec.channels) if spec.length >= READINGS_FOR_A_MEAN else ():
        readings = windows[:, :, channels].astype(np.float64)
        lengths = np.linalg.norm(readings.mean(axis=1), axis=1)
        length, movement = np.median(lengths), np.median(np.linalg.norm(readings.std(axis=1), axis=1))
        if length / 2 < lengths.min() and lengths.max() < 2 * length and movement < length:
            vectors.append(Vector(channels, float(length)))
    return replace(spec, ranges=tuple(zip(lows, highs, strict=True)), vectors=tuple(vectors))
