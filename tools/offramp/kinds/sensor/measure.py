"""What a bundle records about its sensors: the channels, the rate, the window and the units."""

import math
import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.spec import SensorInput, Vector
from offramp.data.example import Example
from offramp.kinds.sensor.data import Block

AXIS = re.compile(r"(.*?)([xyz])(_?axis|_?[(\[].*)?|()([xyz])(_.*)")  # acc_x, ax, AccelXAxis, "acc x (g)", x_acc
READINGS_FOR_A_MEAN = 16


def rate_hz(blocks: Sequence[Block]) -> float | None:
    """None where there are no times, or readings come irregularly. Coarse times, which repeat, are fine."""
    parts = []
    for block in blocks:
        if block.times is not None:
            groups = np.array(block.groups)
            order = np.argsort(groups, kind="stable")
            parts.append(np.diff(block.times[order])[groups[order][1:] == groups[order][:-1]])
    steps = np.concatenate([np.empty(0), *parts])
    ticks = steps[steps > 0]
    if not len(ticks):
        return None
    usual = np.median(ticks)
    if np.mean((ticks > usual / 2.5) & (ticks < usual * 2.5)) < 0.8:
        return None
    return float(f"{1 / steps[(steps >= 0) & (steps < usual * 2.5)].mean():.4g}")


def usual_window(rate_hz: float) -> int:
    """The power of two nearest to 2.5 s, which holds two strides of a walk, and up to 1,024 for vibration."""
    return int(2 ** min(max(round(math.log2(2.5 * rate_hz)), 0), 10))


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
