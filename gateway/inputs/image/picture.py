"""An image file as a picture to look at."""

import numpy as np

from gateway.inputs.image.decoders import Levels, Mode
from gateway.inputs.image.frame import Frame
from gateway.look.boxes import Box
from gateway.look.picture import Pixels, Size, resized, shrunk_quickly


class EncodedPicture:
    """A JPEG or another image file. A JPEG is decoded at a reduced scale where that is enough."""

    def __init__(self, data: bytes, levels: Levels | None = None) -> None:
        self._data, self._levels = data, levels
        self.size: Size = Frame(data).box.size

    def grey(self, box: Box, size: Size) -> Pixels:
        return shrunk_quickly(self._decoded("L", box, size), size)

    def rgb(self, box: Box, size: Size) -> Pixels:
        return resized(self._decoded("RGB", box, size), size)

    def _decoded(self, mode: Mode, box: Box, size: Size) -> Pixels:
        width, height = self.size
        region = (box.left / width, box.top / height, box.right / width, box.bottom / height)
        may_shrink = min(box.width / size[0], box.height / size[1])
        with Frame(self._data, region, self._levels).region_pixels(mode, may_shrink) as image:
            return np.asarray(image)
