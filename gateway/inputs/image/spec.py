"""How a frame becomes a model's pixels."""

import io
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from gateway.errors import BadSample
from gateway.inputs.sample import InputSpec, Tensor
from gateway.settings.image import Region


class ImageInput(InputSpec, frozen=True, tag="image"):
    """The tensor is uint8, [height, width, channels], RGB or grey; the model's graph does its own normalising."""

    width: int
    height: int
    channels: Literal[1, 3] = 3
    fit: Literal["crop", "squash", "letterbox"] = "squash"
    crop_share: float = 1.0  # with "crop": how much of the shorter side is kept
    region: Region | None = None  # set by a pipeline or a command, never stored in a bundle

    def decode(self, data: bytes) -> Tensor:
        try:
            image = Image.open(io.BytesIO(data)).convert("RGB" if self.channels == 3 else "L")
        except OSError as error:
            raise BadSample(f"not an image: {error}") from error
        if self.fit == "crop":
            image = ImageOps.fit(image, (self.width, self.height), bleed=(1 - self.crop_share) / 2)
        return np.asarray(image.resize((self.width, self.height))).reshape(self.height, self.width, self.channels)

    def blank(self) -> Tensor:
        return np.zeros((self.height, self.width, self.channels), np.uint8)
