"""Rectangles of whole pixels."""

import math
from operator import sub
from typing import NamedTuple

from gateway.settings.image import Region


class Box(NamedTuple):
    """A rectangle. `right` and `bottom` are the first column and row outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return math.sqrt(self.area)

    @property
    def slices(self) -> tuple[slice, slice]:
        """Selects the box from an array of rows and columns."""
        return slice(max(self.top, 0), max(self.bottom, 0)), slice(max(self.left, 0), max(self.right, 0))

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def moved(self, across: int, down: int) -> "Box":
        return Box(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def joined(self, other: "Box") -> "Box":
        return Box(min(self[0], other[0]), min(self[1], other[1]), max(self[2], other[2]), max(self[3], other[3]))

    def shared_area(self, other: "Box") -> int:
        width = min(self[2], other[2]) - max(self[0], other[0])
        height = min(self[3], other[3]) - max(self[1], other[1])
        return width * height if width > 0 and height > 0 else 0

    def overlap(self, other: "Box") -> float:
        """Intersection over union."""
        shared = self.shared_area(other)
        return shared / (self.area + other.area - shared)

    def gap(self, other: "Box") -> int:
        """The distance between the two, which is 0 or less if they touch."""
        return max(self[0] - other[2], other[0] - self[2], self[1] - other[3], other[1] - self[3])

    def shift_from(self, earlier: "Box") -> tuple[int, int]:
        """How far the whole box has moved, across and down. An edge that moves alone is growth, and does not count."""
        left, top, right, bottom = map(sub, self, earlier)
        return _common(left, right), _common(top, bottom)


def box_inside(region: Region, size: tuple[int, int]) -> Box:
    """The pixels of a frame of this size that lie wholly in the region."""
    left, top, right, bottom = (round(share * size[n % 2], 6) for n, share in enumerate(region))
    return Box(math.ceil(left), math.ceil(top), math.floor(right), math.floor(bottom))


def scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _common(first: int, second: int) -> int:
    return min(first, second, key=abs) if first * second > 0 else 0
