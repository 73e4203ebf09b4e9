"""Pictures with detail in them, and their encodings."""

import io

import numpy as np
from PIL import Image


def scene(width=500, height=375, seed=0):
    """Blotches at several scales, as a photo has."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 16, 64)]
    mixed = np.mean([layer.resize((width, height), Image.Resampling.BICUBIC) for layer in layers], axis=0)
    return Image.fromarray(mixed.astype(np.uint8))


def saved(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **(options if format == "TIFF" else {"quality": 95} | options))
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def gap(first, second):
    """The mean difference between two pictures' pixels."""
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
