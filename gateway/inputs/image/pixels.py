"""A sample that looking has cut from a frame."""

from typing import TYPE_CHECKING

from PIL import Image

from gateway.inputs.image.encoding import ORIGINAL_QUALITY, encode
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Tensor

if TYPE_CHECKING:
    from gateway.inputs.spec import InputSpec


class PixelContent:
    """RGB pixels. They become a JPEG only if they are stored or sent."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self._jpeg: bytes | None = None

    @property
    def size_bytes(self) -> int:
        return self.pixels.nbytes if self._jpeg is None else len(self._jpeg)

    def decode(self, spec: "InputSpec") -> Tensor:
        assert isinstance(spec, ImageInput)
        return spec.from_pixels(self.pixels)

    def encode(self) -> bytes:
        if self._jpeg is None:
            self._jpeg = encode(Image.fromarray(self.pixels), "jpeg", ORIGINAL_QUALITY)
        return self._jpeg
