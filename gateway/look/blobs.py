"""Groups the pixels that differ from the background into one box for each thing."""

import cv2

from gateway.look.boxes import Box
from gateway.look.picture import Pixels

LEAST_NEIGHBOURS = 4  # of the nine pixels around one; fewer are noise
LEAST_PIXELS = 4
MOST_BLOBS = 40  # the largest are kept, so that snow or rain costs a bounded time
JOINED_WITHIN = 0.25  # of the smaller blob's longer side
TILES = (8, 6)


def blobs_in(foreground: Pixels) -> list[Box]:
    """Largest first."""
    dense = cv2.threshold(cv2.blur(foreground, (3, 3)), 255 * (LEAST_NEIGHBOURS - 0.5) / 9, 255, cv2.THRESH_BINARY)[1]
    if cv2.countNonZero(dense) < LEAST_PIXELS:
        return []
    outlines = cv2.findContours(dense, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rectangles = [each for each in map(cv2.boundingRect, outlines) if each[2] * each[3] >= LEAST_PIXELS]
    rectangles.sort(key=lambda each: -each[2] * each[3])
    return _joined([Box(x, y, x + width, y + height) for x, y, width, height in rectangles[:MOST_BLOBS]])


def spread(foreground: Pixels) -> float:
    """The share of the picture's tiles in which much differs."""
    tiles = cv2.resize(foreground, TILES, interpolation=cv2.INTER_AREA)
    return float((tiles > 12).mean())


def _joined(boxes: list[Box]) -> list[Box]:
    """Parts of one thing are often apart, where some of it is as bright as what is behind it."""
    done: list[Box] = []
    for box in boxes:
        while near := [other for other in done if box.gap(other) <= _reach(box, other)]:
            for other in near:
                done.remove(other)
                box = box.joined(other)
        done.append(box)
    return sorted(done, key=lambda box: -box.area)


def _reach(first: Box, second: Box) -> float:
    return 3 + JOINED_WITHIN * min(max(first.width, first.height), max(second.width, second.height))
