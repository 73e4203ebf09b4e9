"""How a frame's pixels reach a user's ONNX model, worked out from the model's input and the user's options."""

import numpy as np
from onnx import numpy_helper

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Tensor
from offramp.export.adapter import Feed
from offramp.export.importer import normalising
from offramp.export.onnx_source import Source, input_shape
from offramp.kinds.image.importer import ImageImporter

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP_SHARE = 0.875
PIXEL_SCALES = np.array([255, 127.5, 128, 1 / 255, 1 / 127.5, 1 / 128])


def image_feed(source: Source, options: ImageImporter) -> tuple[ImageInput, Feed, str]:
    """The last is a description for the user to check."""
    sample = source.shape[1:]
    if len(sample) == 2 and min(sample) > 3:  # grey, with no channel axis
        first, channels, (height, width) = False, 1, sample
    elif len(sample) == 3:
        first = _channels_first(sample, options)
        channels, height, width = sample if first else (sample[2], *sample[:2])
    else:
        raise UsageError(f"its input {input_shape(source)} is no batch of images; for readings, add --input sensor")
    if channels not in (0, 1, 3):
        raise UsageError(f"its input {input_shape(source)} has {channels} channels, and an image has 1 or 3")
    size = options.size or (width, height)
    if not all(size):
        raise UsageError(f"its input {input_shape(source)} takes images of any size; choose one with --size")
    if (width or size[0], height or size[1]) != size:
        raise UsageError(f"it takes {width}x{height} images, not --size {size[0]}x{size[1]}")
    if options.bgr and channels == 1:
        raise UsageError("--bgr is for colour, and it takes grey images")
    fit = options.fit or ("crop" if options.crop_share else "squash")
    crop_share = options.crop_share or CROP_SHARE if fit == "crop" else 1.0
    spec = ImageInput(*size, 1 if channels == 1 else 3, fit, crop_share)
    offset, gain, scaling = _pixel_scaling(source, options, spec.channels)
    axes, shape = (0, 3, 1, 2) if first else None, size[::-1] if len(sample) == 2 else None
    feed = Feed(source.dtype, offset, gain, axes, shape, options.bgr)
    return spec, feed, f"{'NCHW' if first else 'NHWC'} {source.dtype}{', BGR' * options.bgr}, {scaling}"


def _channels_first(sample: tuple[int, ...], options: ImageImporter) -> bool:
    if options.layout:
        return options.layout == "channels-first"
    if (sample[0] in (1, 3)) == (sample[2] in (1, 3)):
        raise UsageError(f"its images' shape {list(sample)} does not show where 1 or 3 channels are; give --layout")
    return sample[0] in (1, 3)


def _pixel_scaling(source: Source, options: ImageImporter, channels: int) -> tuple[Tensor, Tensor, str]:
    given = options.scale or options.mean or options.std
    if source.dtype == np.uint8:
        if given:
            raise UsageError(
                "it takes uint8 pixels, so it does its own normalising; leave out --scale, --mean and --std"
            )
        return np.zeros(1), np.ones(1), "pixels as they are"
    if source.dtype.kind != "f":
        raise UsageError(f"its input is {source.dtype}; export it with a float or uint8 input")
    mean, std = options.mean or (0.0,), options.std or (1.0,)
    scale = options.scale or (1 if max(*mean, *std) > 2 else 255)  # a mean of 127.5 is in pixel values
    if not given and _scales_pixels(source):
        return np.zeros(1), np.ones(1), "pixels from 0 to 255, since its first step rescales them"
    if not given and channels == 3:
        order = -1 if options.bgr else 1
        mean, std = IMAGENET_MEAN[::order], IMAGENET_STD[::order]
    formula = f"(pixel / {scale:g} - {','.join(map(str, mean))}) / {','.join(map(str, std))}"
    assumed = "" if given else " (ASSUMED: if it was trained otherwise, give --scale, --mean and --std)"
    return *normalising(scale, mean, std, channels), formula + assumed


def _scales_pixels(source: Source) -> bool:
    """Whether it begins by dividing by 255 or so, as Keras's `Rescaling` layer does."""
    graph = source.model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    value = graph.input[0].name
    for node in graph.node:
        if value not in node.input:
            continue
        if node.op_type in ("Mul", "Div"):
            factors = [constants[name] for name in node.input if name in constants and constants[name].data_type]
            scales = PIXEL_SCALES[:3] if node.op_type == "Div" else PIXEL_SCALES[3:]
            return any(np.isclose(numpy_helper.to_array(factor).mean(), scales, 1e-3).any() for factor in factors)
        if node.op_type not in ("Transpose", "Cast", "Identity", "Sub"):
            break
        value = node.output[0]
    return False
