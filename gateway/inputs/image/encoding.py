"""Pixels become the bytes that cross the uplink, with no metadata."""

import io
import math
from typing import Any

from PIL import Image

from gateway.errors import BadSample
from gateway.inputs.image.view import resized
from gateway.look.boxes import scaled

# Colour is kept at full resolution where the format allows it: at a model's input size, there is none to spare.
ENCODERS: dict[str, dict[str, Any]] = {
    "jpeg": {"subsampling": "4:4:4", "optimize": True},
    "webp": {},
    "avif": {"subsampling": "4:4:4", "speed": 10, "max_threads": 1},
}
ORIGINAL_QUALITY = 92
SMALLEST_SIDE = 16
MOST_OPTIMISED_PIXELS = 4_000_000  # optimising a JPEG saves a few bytes in a hundred, and takes 7 bytes a pixel


def encode(image: Image.Image, format: str, quality: int) -> bytes:
    if format not in ENCODERS:
        raise BadSample(f"the bundle asks for a copy in {format!r}; this Offramp writes {', '.join(ENCODERS)}")
    file, options = io.BytesIO(), ENCODERS[format]
    if image.width * image.height > MOST_OPTIMISED_PIXELS:
        options = options | {"optimize": False}
    image.info.clear()  # Pillow would write the comment and the colour profile that it finds here
    try:
        try:
            image.save(file, format, quality=quality, **options)
        except OSError:  # to optimise a JPEG, Pillow allows it one byte a pixel, and a noisy frame takes more
            image.save(file := io.BytesIO(), format, quality=quality, **options | {"optimize": False})
    except (KeyError, OSError, ValueError) as error:  # a build of Pillow may lack a format
        raise BadSample(f"Pillow cannot write the copy as {format}: {error}") from error
    return file.getvalue()


def encode_within(image: Image.Image, limit_bytes: int) -> bytes:
    """A good JPEG, made smaller until it fits: a model misses pixels far less than it minds artefacts."""
    scale = 1.0
    while True:
        size = scaled(image.size, scale)
        data = encode(resized(image, size), "jpeg", ORIGINAL_QUALITY)
        if len(data) <= limit_bytes:
            return data
        if max(size) <= SMALLEST_SIDE:
            raise BadSample(f"the image cannot be made to fit the {limit_bytes} bytes that the uplink takes")
        scale *= 0.92 * math.sqrt(max(limit_bytes, 0) / len(data))
