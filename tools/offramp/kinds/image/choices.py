"""The usual ways to prepare images, for a model whose own way `import` had to guess. The model has one rung."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.image.view import Fit
from gateway.model.bundle import Bundle
from offramp.export.adapter import feed_of, with_feed
from offramp.export.importer import normalising
from offramp.kinds.image.importer import describe_fit
from offramp.kinds.image.preparation import (
    CAFFE,
    CROP_SHARE,
    IMAGENET,
    MINUS_ONE_TO_ONE,
    MNIST,
    RAW_PIXELS,
    ZERO_TO_ONE,
)

COLOUR = (IMAGENET, ZERO_TO_ONE, MINUS_ONE_TO_ONE, RAW_PIXELS, CAFFE)
GREY = (ZERO_TO_ONE, MINUS_ONE_TO_ONE, RAW_PIXELS, MNIST)
FITS: tuple[tuple[Fit, float], ...] = (("squash", 1.0), ("crop", CROP_SHARE), ("crop", 1.0), ("letterbox", 1.0))


def other_pixel_values(model: Bundle) -> Iterator[tuple[str, Bundle]]:
    """The model with each other normalisation and order of channels, and words for it."""
    spec, guessed, feed = model.manifest.input, model.manifest.rungs[0].guessed, feed_of(model.graphs[0])
    assert isinstance(spec, ImageInput)
    for bgr in (False, True) if "channel order" in guessed else (feed.reverse_channels,):
        order = "BGR" if bgr else "RGB" if spec.channels == 3 else "grey"
        if "normalisation" in guessed:
            usual = [each.reversed() if bgr else each for each in (COLOUR if spec.channels == 3 else GREY)]
            choices = {f"{order}, {each}": normalising(*each, spec.channels) for each in usual}
        else:
            choices = {order: (feed.offset, feed.gain)}
        for words, (offset, gain) in choices.items():
            if bgr != feed.reverse_channels or not (np.allclose(offset, feed.offset) and np.allclose(gain, feed.gain)):
                other = dataclasses.replace(feed, offset=offset, gain=gain, reverse_channels=bgr)
                yield words, dataclasses.replace(model, graphs=(with_feed(model.graphs[0], other),))


def other_fits(model: Bundle) -> Iterator[tuple[str, Bundle]]:
    rung, spec = model.manifest.rungs[0], model.manifest.input
    assert isinstance(spec, ImageInput)
    for fit, crop_share in FITS if "fit" in rung.guessed else ():
        if (fit, crop_share) != (spec.fit, spec.crop_share):
            other = replace(spec, fit=fit, crop_share=crop_share, whole_if_wide=fit == "crop")
            manifest = replace(model.manifest, rungs=(replace(rung, input=other),))
            yield describe_fit(other), dataclasses.replace(model, manifest=manifest)
