"""Whether a camera's picture is of any use: it may be black, covered or frozen."""

import cv2
import numpy as np

from gateway.look.picture import Pixels

CHECK_EVERY_S = 1.0
LEAST_CHECKS = 4  # so that a camera that sends a frame now and then is not judged by one or two
BLIND_AFTER_S = 10.0
FROZEN_AFTER_S = 30.0
BLACK_BELOW = 28  # of 255; black is 16 in most video
FLAT_BELOW = 7  # the contrast of a picture's strongest edges
BLURRED_BELOW, BLURRED_SHARE = 16, 0.2  # that contrast, and its share of what the camera usually has
USUAL_RATE = 0.02
FROZEN_WITHIN = 1  # coding a frozen picture again and again changes it this much

BLACK = "shows a black picture; check its lens cap, the lighting and its infrared lamps"
COVERED = "shows no detail; it may be covered, misted up or turned to a wall"
FROZEN = "shows the same picture again and again; restart it"


class Health:
    """It only reports. Looking goes on, in case it is wrong."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._checked_s = -np.inf
        self._suspected: str | None = None
        self._suspected_s, self._checks = 0.0, 0
        self._usual_contrast = 0.0
        self._changed: Pixels = np.zeros(0, np.uint8)  # the last picture that differed from the one kept before it

    def is_due(self, time_s: float) -> bool:
        return time_s - self._checked_s >= CHECK_EVERY_S

    def check(self, grey: Pixels, hidden: Pixels | None, time_s: float) -> None:
        """`grey` is a small copy of the region, and `hidden` a mask of what is ignored in it."""
        self._checked_s = time_s
        suspected = self._judge(grey, None if hidden is None else cv2.bitwise_not(hidden))
        if suspected != self._suspected:
            self._suspected, self._suspected_s, self._checks = suspected, time_s, 0
        self._checks += 1
        patience_s = FROZEN_AFTER_S if suspected == FROZEN else BLIND_AFTER_S
        if suspected is None or (self._checks >= LEAST_CHECKS and time_s - self._suspected_s >= patience_s):
            self.problem = suspected

    def _judge(self, grey: Pixels, visible: Pixels | None) -> str | None:
        coarse = _halved(grey) if grey.size > 160 * 120 else grey
        seen = visible if visible is None or coarse is grey else _halved(visible) // 255
        smooth = cv2.blur(coarse, (3, 3))  # a dark picture is noisy
        contrast = _highest(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)), seen)
        if contrast < FLAT_BELOW or contrast < min(BLURRED_BELOW, BLURRED_SHARE * self._usual_contrast):
            return BLACK if cv2.mean(coarse, seen)[0] < BLACK_BELOW else COVERED
        self._usual_contrast += (contrast - self._usual_contrast) * (USUAL_RATE if self._usual_contrast else 1)
        if grey.shape == self._changed.shape and cv2.norm(grey, self._changed, cv2.NORM_INF, visible) <= FROZEN_WITHIN:
            return FROZEN
        self._changed = grey
        return None


def _halved(pixels: Pixels) -> Pixels:
    return cv2.resize(pixels, (max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1)))


def _highest(values: Pixels, mask: Pixels | None) -> int:
    """The value that one in twenty exceeds. A clock in a corner takes fewer pixels than that."""
    counts = np.cumsum(cv2.calcHist([values], [0], mask, [256], [0, 256]))
    return int(np.searchsorted(counts, 0.95 * counts[-1]))
