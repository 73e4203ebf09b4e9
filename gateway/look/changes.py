"""`look = "changes"`: the whole region is classified when it differs from the last picture that was."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from gateway.look.area import Area
from gateway.look.attention import SLOW_FRAMES_S
from gateway.look.boxes import Box
from gateway.look.looks import WHOLE_REGION, Gone, Look
from gateway.look.picture import Picture, Pixels, Size

GRID_PIXELS = 160 * 90
LEAST_DIFFERENCE = 12  # of 255, in any colour
DEVIATIONS = 4.0  # of a pixel's usual difference from one frame to the next
DEVIATION_RATE = 0.03
MOST_NOISE = 12.0  # a larger step between frames, all over the picture, is a change and not noise
LEAST_PIXELS = 4
LIGHT_CHANGE = 1.25  # a change of the whole picture's brightness by less than this factor is not a change of state
FIRST_WAIT_S, LONGEST_WAIT_S = 0.6, 8.0  # between looks at a picture that keeps changing
REFRESH_S = 60.0
REFRESH_MAY_ASK_S = 1200.0  # so that an hour of a still scene costs the uplink three samples at most
LONGEST_SIDE = 640


def grid_size(region: Box) -> Size:
    cell = math.ceil(math.sqrt(region.area / GRID_PIXELS))
    return max(region.width // cell, 1), max(region.height // cell, 1)


class Changes:
    """The state of one camera. A slow change adds up, because the comparison is not with the frame before."""

    def __init__(self, area: Area) -> None:
        self._area = area
        self._classified: Pixels | None = None
        self._previous: Pixels = np.zeros(0, np.uint8)
        self._deviation: NDArray[np.float32] = np.zeros(0, np.float32)
        self._time_s = self._looked_s = self._asked_s = 0.0
        self._changed_s: float | None = None
        self._wait_s = FIRST_WAIT_S
        self._noise, self._frames = 0.0, 0

    def see(self, picture: Picture, small: Pixels, time_s: float) -> list[Look | Gone]:
        """`small` is the picture's region in RGB, at the size of the grid."""
        previous, self._previous = self._previous, small
        frame_gap_s, self._time_s = time_s - self._time_s, time_s
        if self._classified is None or self._classified.shape != small.shape:
            self._deviation = np.zeros(small.shape, np.float32)
            return [self._look(picture, small, may_ask=True)]
        step = cv2.absdiff(small, previous)
        # No pixel counts as less noisy than the whole picture, whose noise is known from the second frame on.
        self._frames += 1
        steps = np.sort(step[::4, ::4], axis=None, kind="stable")
        typical = min(float(steps[steps.size * 4 // 5]), MOST_NOISE)
        self._noise += (typical - self._noise) * max(DEVIATION_RATE, 1 / self._frames)
        noise = np.maximum(self._deviation, self._noise)
        threshold = cv2.convertScaleAbs(noise, alpha=DEVIATIONS, beta=LEAST_DIFFERENCE)
        # One real change must not raise the threshold much.
        cv2.accumulateWeighted(cv2.min(step, threshold), self._deviation, DEVIATION_RATE)
        if not _differs(small, self._classified, threshold):
            self._changed_s = None
            if time_s - self._looked_s > self._wait_s:
                self._wait_s = FIRST_WAIT_S
            if time_s - self._looked_s < REFRESH_S:
                return []
            return [self._look(picture, small, may_ask=time_s - self._asked_s >= REFRESH_MAY_ASK_S)]
        if self._changed_s is None:
            self._changed_s = time_s
        if frame_gap_s < SLOW_FRAMES_S and _count_over(step, threshold) >= LEAST_PIXELS:
            if time_s - self._changed_s < self._wait_s:  # it is still changing
                return []
            self._wait_s = min(2 * self._wait_s, LONGEST_WAIT_S)
        return [self._look(picture, small, may_ask=True)]

    @property
    def is_undecided(self) -> bool:
        return self._changed_s is not None

    def interrupt(self) -> list[Look | Gone]:
        """Frames have stopped, so the state is not known until the next one has been classified."""
        known, self._classified = self._classified is not None, None
        return [Gone(WHOLE_REGION, self._time_s)] if known else []

    def _look(self, picture: Picture, small: Pixels, may_ask: bool) -> Look:
        pixels = self._area.crop(picture, self._area.box(picture.size), LONGEST_SIDE)
        self._looked_s, self._changed_s = self._time_s, None
        if may_ask:  # otherwise it may get no answer, and a slow change must go on adding up
            self._classified, self._asked_s = small, self._time_s
        return Look(WHOLE_REGION, pixels, None, self._time_s, may_ask)


def _differs(now: Pixels, before: Pixels, threshold: Pixels) -> bool:
    gain = (sum(cv2.mean(now)) + 1) / (sum(cv2.mean(before)) + 1)
    if _count_over(cv2.absdiff(now, before), threshold) < LEAST_PIXELS:
        return False
    relit = cv2.convertScaleAbs(before, alpha=min(max(gain, 1 / LIGHT_CHANGE), LIGHT_CHANGE))
    return _count_over(cv2.absdiff(now, relit), threshold) >= LEAST_PIXELS


def _count_over(difference: Pixels, threshold: Pixels) -> int:
    """Of pixels, in any colour."""
    return cv2.countNonZero(cv2.cvtColor(cv2.compare(difference, threshold, cv2.CMP_GT), cv2.COLOR_RGB2GRAY))
