"""One frame, whose pixels are produced only at the size that is asked for."""

from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from gateway.inputs.image.frame import Frame, Mode
from gateway.look.boxes import Box

Pixels = NDArray[Any]  # of bytes; OpenCV's annotations promise no more than this
Size = tuple[int, int]  # width, height

cv2.setNumThreads(0)  # these arrays are so small that waking a thread costs more than it saves


class Picture(Protocol):
    """Both methods give the part of the frame in `box`, resized to `size`. They may raise `BadSample`."""

    @property
    def size(self) -> Size: ...

    def grey(self, box: Box, size: Size) -> Pixels:
        """Resized quickly, for finding motion."""

    def rgb(self, box: Box, size: Size) -> Pixels:
        """Resized well, for a model or a person."""


class EncodedPicture:
    """A JPEG or another image file. A JPEG is decoded at a reduced scale where that is enough."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size: Size = Frame(data).box[2:]

    def grey(self, box: Box, size: Size) -> Pixels:
        return shrunk_quickly(self._decoded("L", box, size), size)

    def rgb(self, box: Box, size: Size) -> Pixels:
        return resized(self._decoded("RGB", box, size), size)

    def _decoded(self, mode: Mode, box: Box, size: Size) -> Pixels:
        width, height = self.size
        frame = Frame(self._data, (box.left / width, box.top / height, box.right / width, box.bottom / height))
        scale = frame.scale(min(box.width / size[0], box.height / size[1]))
        with frame.pixels(mode, scale, scale.inside) as image:
            return np.asarray(image)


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
