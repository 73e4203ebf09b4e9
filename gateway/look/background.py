"""A model of the empty scene, and the places where a frame differs from it.

Brightness is kept as its logarithm, so a change of light adds the same amount to neighbouring pixels. Only the fine
detail of the difference counts, which light and soft shadows do not have. Each pixel has its own threshold, which is
higher on edges and where leaves or water keep moving.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from gateway.look import likeness
from gateway.look.boxes import Box
from gateway.look.picture import Pixels

DARK_OFFSET = 32  # keeps the noise of dark pixels small in the logarithm
LOGARITHM = np.round(255 * np.log1p(np.arange(256) / DARK_OFFSET) / np.log1p(255 / DARK_OFFSET)).astype(np.uint8)
NO_DIFFERENCE = 128  # differences are stored in a byte, around this value
DETAIL_WINDOW = (17, 17)

LEAST_THRESHOLD = 9  # about 9% of a pixel's brightness
DEVIATIONS = 3.0  # of a pixel's usual difference
CONTRAST_SHARE = 0.25  # of the contrast around a pixel: what a slight shake or a new exposure changes

LEARN_EVERY_S = 0.7
SCENE_RATE = 0.08  # at each step of learning
DEVIATION_RATE = 0.06
UNREST_RATE = 0.04

SHAKE_SHARE = 0.01  # of pixels that differ, above which the camera may have moved
MOST_SHAKE = 8  # pixels


class Background:
    """One camera's empty scene, at the size of the grid."""

    def __init__(self, grey: Pixels, hidden: Pixels | None, time_s: float) -> None:
        self._hidden = hidden
        self._frame = self._logarithm(grey)
        self._scene: NDArray[np.float32] = self._frame.astype(np.float32)
        self._deviation = np.zeros_like(self._scene)
        self._unrest = np.zeros_like(self._scene)
        self._learnt_s, self._steps = time_s, 0
        self._detail = self._foreground = np.zeros_like(grey)
        self._light = 0
        self._prepare()

    def foreground(self, grey: Pixels, things: Sequence[Box]) -> Pixels | None:
        """A mask of the pixels that differ from the empty scene, or None if none does."""
        self._frame = self._logarithm(grey)
        count = self._compare()
        if count > (many := SHAKE_SHARE * grey.size):
            explained = sum(cv2.countNonZero(self._foreground[box.slices]) for box in things)
            if count - explained > many:
                count = self._follow_shake(count)
        return self._foreground if count else None

    def learn(self, things: Sequence[Box], time_s: float, can_wait: bool) -> None:
        """Take the latest frame into the model, except for the boxes that hold things.

        `can_wait`: something has just appeared, and the next frame will tell whether it is a thing.
        """
        if time_s - self._learnt_s < LEARN_EVERY_S * (1 + can_wait) and self._steps > 4:
            return
        self._learnt_s, self._steps = time_s, self._steps + 1
        empty = None
        if things:
            empty = np.full_like(self._frame, 255)
            for box in things:
                empty[box.grown(2).slices] = 0
        if self._light:
            self._scene += self._light  # also behind the things
        first_rate = 1 / (self._steps + 1)
        cv2.accumulateWeighted(self._frame, self._scene, max(SCENE_RATE, first_rate), empty)
        detail = cv2.dilate(self._detail, likeness.SQUARE)
        cv2.accumulateWeighted(detail, self._deviation, max(DEVIATION_RATE, first_rate), empty)
        cv2.accumulateWeighted(self._foreground, self._unrest, max(UNREST_RATE, first_rate), empty)
        self._prepare()

    def absorb(self, box: Box) -> None:
        """What is in the box now is part of the scene."""
        around = box.grown(2).slices
        self._scene[around] = self._frame[around].astype(np.float32) - self._light
        self._prepare()

    def restart(self, things: Sequence[Box]) -> None:
        """The whole picture has changed, as at the switch to infrared. Behind the things, the new scene is a guess."""
        scene = self._frame.astype(np.float32)
        gain = scene.std() / max(self._scene.std(), 1)
        for box in things:
            scene[box.slices] = np.clip((self._scene[box.slices] - self._scene.mean()) * gain + scene.mean(), 0, 255)
        self._scene, self._steps = scene, 0
        self._prepare()
        self._compare()

    def unrest(self, box: Box) -> float:
        """How often the pixels around here differ with no thing to explain it, from 0 to 1."""
        return cv2.mean(self._unrest[box.grown(4).slices])[0] / 255

    def holds_nothing_new(self, box: Box, has_travelled: bool) -> bool:
        """Whether a box that differs is explained by light, by a shake, or by something that has left."""
        near, light = box.grown(3), self._light
        now, before = self._frame[near.slices], self._rounded[near.slices]
        mask = likeness.changed(now, before, light)
        if likeness.is_shaded(now, before, mask):
            return True
        wider = near.grown(MOST_SHAKE)
        place = max(near.top, 0) - max(wider.top, 0), max(near.left, 0) - max(wider.left, 0)
        if likeness.is_shifted(now, self._rounded[wider.slices], place, light):
            return True
        if has_travelled:
            return False
        tight = self._frame[box.slices], self._rounded[box.slices]
        return likeness.has_same_edges(*tight) or likeness.is_ghost(now, before, mask)

    def _logarithm(self, grey: Pixels) -> Pixels:
        return cv2.LUT(grey, LOGARITHM)

    def _prepare(self) -> None:
        self._rounded = cv2.convertScaleAbs(self._scene)
        usual = cv2.convertScaleAbs(self._deviation, alpha=DEVIATIONS)
        self._threshold = cv2.max(usual, cv2.convertScaleAbs(likeness.contrast(self._rounded), alpha=CONTRAST_SHARE))
        self._threshold = cv2.convertScaleAbs(self._threshold, beta=LEAST_THRESHOLD)

    def _compare(self) -> int:
        difference = cv2.addWeighted(self._frame, 1, self._rounded, -1, NO_DIFFERENCE)
        sparse = np.sort(difference[3::8, 3::8], axis=None, kind="stable")  # of bytes, the quickest median
        self._light = int(sparse[sparse.size // 2]) - NO_DIFFERENCE
        if self._hidden is not None:
            difference[self._hidden > 0] = NO_DIFFERENCE + self._light
        detail = cv2.absdiff(difference, cv2.blur(difference, DETAIL_WINDOW))
        # Beside a thing, the blurred difference is not zero although nothing has changed there.
        unlit = cv2.convertScaleAbs(difference, beta=-NO_DIFFERENCE - self._light)
        self._detail = cv2.min(detail, unlit)
        self._foreground = cv2.compare(self._detail, self._threshold, cv2.CMP_GT)
        return cv2.countNonZero(self._foreground)

    def _follow_shake(self, count: int) -> int:
        """If the model fits much better a few pixels away, move it there."""
        across, down = (_shift(self._frame, self._rounded, axis) for axis in (0, 1))
        if not (across or down):
            return count
        before = self._scene, self._deviation, self._unrest
        self._scene = _moved(self._scene, across, down, self._frame.astype(np.float32) - self._light)
        self._deviation, self._unrest = (_moved(each, across, down, each.copy()) for each in before[1:])
        self._prepare()
        if (fewer := self._compare()) < 0.7 * count:
            return fewer
        self._scene, self._deviation, self._unrest = before
        self._prepare()
        return self._compare()


def _shift(frame: Pixels, scene: Pixels, axis: int) -> int:
    """How far the frame lies from the scene, judged by the sums of their columns (axis 0) or rows (axis 1)."""
    now, before = (np.diff(cv2.reduce(each, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()) for each in (frame, scene))
    if len(now) < 4 * MOST_SHAKE:
        return 0
    windows = np.lib.stride_tricks.sliding_window_view(now, len(now) - 2 * MOST_SHAKE)
    return int(np.abs(windows - before[MOST_SHAKE:-MOST_SHAKE]).sum(axis=1).argmin()) - MOST_SHAKE


def _moved(values: NDArray[np.float32], across: int, down: int, onto: NDArray[np.float32]) -> NDArray[np.float32]:
    whole = Box(0, 0, values.shape[1], values.shape[0])
    onto[whole.moved(across, down).slices] = values[whole.moved(-across, -down).slices]
    return onto
