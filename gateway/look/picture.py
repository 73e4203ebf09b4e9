"""One frame, whose pixels are produced only at the size that is asked for."""

from typing import Any, Protocol

import cv2
from numpy.typing import NDArray

from gateway.look.boxes import Box

Pixels = NDArray[Any]  # of bytes; OpenCV's annotations promise no more than this
Size = tuple[int, int]  # width, height

cv2.setNumThreads(0)  # these arrays are so small that waking a thread costs more than it saves


class Picture(Protocol):
    """A frame. Both methods give its part in `box`, resized to `size`, and may raise `BadSample`."""

    @property
    def size(self) -> Size: ...

    def grey(self, box: Box, size: Size) -> Pixels:
        """Resized quickly, for finding motion."""

    def rgb(self, box: Box, size: Size) -> Pixels:
        """Resized well, for a model or a person."""


def resized(pixels: Pixels, size: Size) -> Pixels:
    if pixels.shape[1::-1] == size:
        return pixels
    # OpenCV averages areas quickly only when it halves a picture.
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    method = cv2.INTER_AREA if pixels.shape[1] > 1.2 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=method)


def shrunk_quickly(pixels: Pixels, size: Size) -> Pixels:
    """Each result is the mean of four pixels, which halves the noise and leaves most rows of a large frame unread."""
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
