"""Tests of whether a patch that differs from the background holds a thing, or is the same scene, relit or shifted.

Each takes the patch from the frame and from the background, as logarithms of brightness.
"""

import cv2
import numpy as np

from gateway.look.picture import Pixels

SQUARE = np.ones((3, 3), np.uint8)
LEAST_CHANGE = 9
GHOST_EDGES = 0.7  # the contrast on an outline, as a share of what it was
SAME_EDGES = 0.6  # a correlation
SHADED_DETAIL = 0.55  # the detail that has changed, as a share of the detail that was there
SHIFTED_ERROR = 0.25  # the squared difference at the best offset, as a share of that in place


def contrast(pixels: Pixels) -> Pixels:
    return cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, SQUARE)


def changed(now: Pixels, before: Pixels, light: int) -> Pixels:
    """A mask. `light` is by how much the whole picture has become brighter."""
    return (np.abs(now.astype(np.int16) - before - light) > LEAST_CHANGE).astype(np.uint8)


def is_ghost(now: Pixels, before: Pixels, mask: Pixels) -> bool:
    """Whether something has left: the outline of the change is in the background, and not in the frame."""
    solid = cv2.morphologyEx(mask, cv2.MORPH_OPEN, SQUARE)
    outlines = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outline = cv2.drawContours(np.zeros_like(solid), outlines, -1, 255)
    return cv2.mean(contrast(now), outline)[0] < GHOST_EDGES * cv2.mean(contrast(before), outline)[0]


def is_shaded(now: Pixels, before: Pixels, mask: Pixels) -> bool:
    """Whether the ground's own detail shows through the change, as it does through a shadow or a beam of light."""
    now_detail, before_detail = (cv2.Laplacian(pixels, cv2.CV_16S) for pixels in (now, before))
    changed_detail = cv2.norm(now_detail, before_detail, cv2.NORM_L1, mask)
    return changed_detail < SHADED_DETAIL * cv2.norm(before_detail, cv2.NORM_L1, mask)


def has_same_edges(now: Pixels, before: Pixels) -> bool:
    """Whether only the shades between the edges have changed, as they do under infrared."""
    first, second = (np.sqrt(cv2.blur(contrast(pixels), (3, 3)), dtype=np.float32) for pixels in (now, before))
    if min(first.std(), second.std()) < 0.1:
        return False
    return bool(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED)[0, 0] > SAME_EDGES)


def is_shifted(now: Pixels, around: Pixels, place: tuple[int, int], light: int) -> bool:
    """Whether it is found nearby in the background, as after a shake. `place` is its own row and column in `around`."""
    errors = cv2.matchTemplate(around.astype(np.float32) + light, now.astype(np.float32), cv2.TM_SQDIFF)
    return bool(errors.min() < SHIFTED_ERROR * errors[place])
