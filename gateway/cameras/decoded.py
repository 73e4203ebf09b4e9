"""A frame that PyAV has decoded. Only the part that is asked for is converted to RGB."""

from functools import lru_cache

import cv2
import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from gateway.look.boxes import Box
from gateway.look.picture import Pixels, Size, resized, shrunk_quickly

PLANAR = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p"}
FULL_RANGE, BT709 = 2, 1  # FFmpeg's AVCOL_RANGE_JPEG and AVCOL_SPC_BT709


class DecodedPicture:
    def __init__(self, frame: VideoFrame) -> None:
        self._frame = frame if frame.format.name in PLANAR else frame.reformat(format="yuv420p")
        self.size: Size = frame.width, frame.height

    def grey(self, box: Box, size: Size) -> Pixels:
        return shrunk_quickly(self._plane(0)[box.slices], size)

    def rgb(self, box: Box, size: Size) -> Pixels:
        frame = self._frame
        planes = [resized(self._inside(self._plane(n), box), size) for n in range(3)]
        full_range = frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj")
        return cv2.transform(cv2.merge(planes), _to_rgb(full_range, frame.colorspace == BT709))

    def _plane(self, number: int) -> Pixels:
        plane = self._frame.planes[number]
        return np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]

    def _inside(self, plane: Pixels, box: Box) -> Pixels:
        """A colour plane may have half the columns or rows."""
        across, down = (plane.shape[1] < self.size[0]) + 1, (plane.shape[0] < self.size[1]) + 1
        return plane[-(-box.top // down) : box.bottom // down, -(-box.left // across) : box.right // across]


@lru_cache
def _to_rgb(full_range: bool, bt709: bool) -> NDArray[np.float64]:
    """The matrix that turns Y, U, V and 1 into R, G and B."""
    red, blue = (0.2126, 0.0722) if bt709 else (0.299, 0.114)
    green = 1 - red - blue
    matrix = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    ) * ([1, 1, 1] if full_range else [255 / 219, 255 / 224, 255 / 224])
    return np.column_stack([matrix, -matrix @ [0 if full_range else 16, 128, 128]])
