"""The part of a camera's frames that may be seen: inside `region`, and outside every `ignore` shape."""

from dataclasses import dataclass

import cv2
import numpy as np

from gateway.errors import BadSample
from gateway.look.boxes import Box, box_inside, scaled
from gateway.look.picture import Picture, Pixels, Size
from gateway.settings.image import WHOLE_FRAME, Polygon, Region, shared_region

HIDDEN_SHADE = 114
# Resizing and colour subsampling mix neighbouring pixels, so a shape is hidden with this many more around it.
HIDDEN_MARGIN = 3
SMALLEST_SIDE = 8


@dataclass(frozen=True)
class Area:
    """What may be seen of a camera's frames, in shares of the frame."""

    region: Region = WHOLE_FRAME
    ignore: tuple[Polygon, ...] = ()

    def within(self, region: Region | None, ignore: tuple[Polygon, ...]) -> "Area":
        """What both this area and another let be seen."""
        return Area(shared_region(self.region, region), self.ignore + ignore)

    def box(self, frame: Size) -> Box:
        """The pixels that lie wholly in the region."""
        box, (width, height) = box_inside(self.region, frame), frame
        if min(box.size) < SMALLEST_SIDE:
            raise BadSample(f"the region is less than {SMALLEST_SIDE} pixels wide or high in a {width}x{height} frame")
        return box

    def hidden(self, frame: Size, box: Box, size: Size) -> Pixels | None:
        """A mask of what is ignored in `box` of the frame, once that is resized to `size`."""
        if not self.ignore:
            return None
        mask = np.zeros(size[::-1], np.uint8)
        scale = np.array([size[0] / box.width, size[1] / box.height])
        for polygon in self.ignore:
            corners = [np.round((np.array(polygon) * frame - box[:2]) * scale - 0.5).astype(np.int32)]
            cv2.fillPoly(mask, corners, 255)
            cv2.polylines(mask, corners, True, 255, 2 * HIDDEN_MARGIN)
        return mask

    def crop(self, picture: Picture, box: Box, longest_side: int) -> Pixels:
        """RGB pixels of a box that lies in the region, with what is ignored painted grey."""
        size = scaled(box.size, min(1, longest_side / max(box.size)))
        pixels = np.array(picture.rgb(box, size))
        if (hidden := self.hidden(picture.size, box, size)) is not None:
            pixels[hidden > 0] = HIDDEN_SHADE
        return pixels
