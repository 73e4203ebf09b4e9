"""Whether a camera's picture is of any use: it may be black, covered, frozen or broken.

Pipelines that classify every frame use this too, so it does without OpenCV.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CHECK_EVERY_S = 2.0
LEAST_CHECKS = 3  # so that a camera that sends a frame now and then is not judged by one
BLIND_AFTER_S = 8.0
FROZEN_AFTER_S = 25.0
COLUMNS = 80  # about this many are compared
BLACK_BELOW = 28  # of 255; black is 16 in most video
FLAT_BELOW = 4  # the contrast of a picture's edges
BLURRED_BELOW, BLURRED_SHARE = 10, 0.2  # that contrast, and its share of what the camera usually has
EDGE_SHARE = 0.05  # of the pixels count as edges; a clock in a corner takes fewer
RISING_RATE, FALLING_RATE = 0.001, 0.05  # of the usual contrast, which passing things must not raise
# Coding a frozen picture again and again changes it a little. A live, still scene's mean difference is 0.6 or more.
FROZEN_MEAN, FROZEN_MOST = 0.15, 8

BLACK = "shows a black picture; check its lens cap, the lighting and its infrared lamps"
COVERED = "shows no detail; it may be covered, misted up or turned to a wall"
FROZEN = "shows the same picture again and again; restart it"
BROKEN = "sends only broken frames; check its cable or Wi-Fi signal, or lower its resolution or bit rate"


class PictureHealth:
    """What is wrong with one camera's picture. It only reports: classifying goes on, in case it is wrong."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.checked_s = -np.inf
        self._suspected: str | None = None
        self._suspected_s, self._checks = 0.0, 0
        self._usual_contrast = 0.0
        self._changed: NDArray[np.int16] = np.zeros(0, np.int16)  # the last picture that was not frozen

    @property
    def is_suspect(self) -> bool:
        return self._suspected is not None

    def is_due(self, time_s: float) -> bool:
        return time_s - self.checked_s >= CHECK_EVERY_S

    def note_broken(self, time_s: float) -> bool:
        """Returns whether the camera has sent only broken frames for some time."""
        if self.is_due(time_s):
            self.check(None, time_s)
        return self.problem == BROKEN

    def check(self, grey: NDArray[Any] | None, time_s: float, hidden: NDArray[Any] | None = None) -> None:
        """`grey` is a small copy of the region, or None for a broken frame. `hidden` marks what is ignored in it."""
        self.checked_s = time_s
        suspected = BROKEN if grey is None else self._judge(grey.astype(np.int16), hidden)
        if suspected != self._suspected:
            self._suspected, self._suspected_s, self._checks = suspected, time_s, 0
        self._checks += 1
        patience_s = FROZEN_AFTER_S if suspected == FROZEN else BLIND_AFTER_S
        if suspected is None or (self._checks >= LEAST_CHECKS and time_s - self._suspected_s >= patience_s):
            self.problem = suspected

    def _judge(self, grey: NDArray[np.int16], hidden: NDArray[Any] | None) -> str | None:
        step = max(grey.shape[1] // COLUMNS, 2)
        # Sums of four pixels, because a dark picture is noisy.
        coarse = grey[:-1:step, :-1:step] + grey[1::step, :-1:step] + grey[:-1:step, 1::step] + grey[1::step, 1::step]
        edges = np.maximum(abs(coarse[2:, 2:] - coarse[:-2, 2:]), abs(coarse[2:, 2:] - coarse[2:, :-2]))
        if hidden is not None:
            edges = edges[hidden[:-1:step, :-1:step][2:, 2:] == 0]
            grey = grey[hidden == 0]
        if not edges.size:
            return None
        contrast = int(np.searchsorted(np.bincount(edges.ravel()).cumsum(), (1 - EDGE_SHARE) * edges.size)) / 4
        if contrast < FLAT_BELOW or contrast < min(BLURRED_BELOW, BLURRED_SHARE * self._usual_contrast):
            return BLACK if grey.mean() < BLACK_BELOW else COVERED
        usual = self._usual_contrast or contrast
        self._usual_contrast = usual + (contrast - usual) * (RISING_RATE if contrast > usual else FALLING_RATE)
        if grey.shape == self._changed.shape:
            difference = abs(grey - self._changed)
            if difference.max() <= FROZEN_MOST and difference.mean() < FROZEN_MEAN:
                return FROZEN
        self._changed = grey
        return None
