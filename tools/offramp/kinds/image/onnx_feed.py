"""How a frame's pixels reach a user's ONNX model.

The user's options come first, then what the model and the files beside it say, and last a guess.
"""

import numpy as np

from gateway.errors import UsageError
from gateway.model.manifest import Guess
from offramp.export.adapter import InputConversion
from offramp.export.importer import Feeding, normalising
from offramp.export.onnx_source import OnnxSource, input_shape
from offramp.kinds.image.first_steps import first_steps
from offramp.kinds.image.hugging_face import hugging_face_preparation
from offramp.kinds.image.importer import ImageImporter
from offramp.kinds.image.preparation import IMAGENET, RAW_PIXELS, ZERO_TO_ONE, Normalisation, Preparation
from offramp.kinds.image.ultralytics import ultralytics_preparation

TRIAL_SIDE = 224  # for running the first steps of a model that takes any size


def image_feed(source: OnnxSource, options: ImageImporter) -> Feeding:
    known = (
        ultralytics_preparation(source.metadata)
        or hugging_face_preparation(source.path, source.model.graph.input[0].name)
        or Preparation()
    )
    first, channels, (width, height) = _layout(source, options)
    has_channel_axis = len(source.shape) == 4
    trial_shape = (height or TRIAL_SIDE, width or TRIAL_SIDE)
    own = first_steps(source, (channels, *trial_shape) if first else (*trial_shape, *[channels] * has_channel_axis))
    usual = known.size or own.size or (0, 0)
    size = options.size or (width or usual[0], height or usual[1])
    if not all(size):
        raise UsageError(f"its input {input_shape(source)} takes images of any size; choose one with --size")
    if (width or size[0], height or size[1]) != size:
        raise UsageError(f"it takes {width}x{height} images, not --size {size[0]}x{size[1]}")
    if options.bgr and channels == 1:
        raise UsageError("--bgr is for colour, and it takes grey images")

    given, bgr = _given_normalisation(source, options), options.bgr or known.bgr
    by_itself = RAW_PIXELS if source.dtype == np.uint8 else own.takes
    guess = ZERO_TO_ONE if channels == 1 else IMAGENET.reversed() if bgr else IMAGENET
    normalisation = given or by_itself or known.normalisation or guess
    is_described = known.certain and known.normalisation is not None
    guesses: dict[Guess, object] = {
        "normalisation": not (given or by_itself or is_described),
        "channel order": channels == 3 and not (given or options.bgr or is_described),
        "fit": not (options.fit or options.crop_share or (known.certain and known.fit)),
    }
    axes, shape = (0, 3, 1, 2) if first else None, None if has_channel_axis else size[::-1]
    feed = InputConversion(source.dtype, *normalising(*normalisation, channels), axes, shape, bgr)
    summary = f"{'NCHW' if first else 'NHWC'} {source.dtype}{', BGR' * bgr}, {normalisation}"
    if by_itself and not given:
        summary += ", which it normalises itself"
    if known.origin:
        summary += f"; read from {known.origin}"
    guessed = tuple(name for name, is_guess in guesses.items() if is_guess)
    return Feeding(options.spec(known, size, channels), feed, summary, known.labels, guessed)


def _layout(source: OnnxSource, options: ImageImporter) -> tuple[bool, int, tuple[int, int]]:
    """Whether the channels come first, how many there are, and the width and height, which are 0 where free."""
    sample = source.shape[1:]
    if len(sample) == 2 and min(sample) > 3:  # grey, with no channel axis
        return False, 1, (sample[1], sample[0])
    if len(sample) != 3:
        raise UsageError(f"its input {input_shape(source)} is no batch of images; for readings, add --input sensor")
    first = _channels_first(source, options)
    channels, height, width = sample if first else (sample[2], *sample[:2])
    if channels not in (0, 1, 3):
        raise UsageError(f"its input {input_shape(source)} has {channels} channels, and an image has 1 or 3")
    return first, channels or _channels_of_first_convolution(source), (width, height)


def _channels_first(source: OnnxSource, options: ImageImporter) -> bool:
    if options.layout:
        return options.layout == "channels-first"
    first, last = (
        source.shape[axis] in (1, 3) or name == "c" or "chan" in name
        for axis, name in ((axis, source.axis_names[axis].lower()) for axis in (1, 3))
    )
    if first == last:
        raise UsageError(f"its input {input_shape(source)} does not show where 1 or 3 channels are; give --layout")
    return first


def _channels_of_first_convolution(source: OnnxSource) -> int:
    graph = source.model.graph
    kernel = next((node.input[1] for node in graph.node if node.op_type == "Conv"), None)
    return 1 if any(tensor.name == kernel and tensor.dims[1] == 1 for tensor in graph.initializer) else 3


def _given_normalisation(source: OnnxSource, options: ImageImporter) -> Normalisation | None:
    if source.dtype != np.uint8 and source.dtype.kind != "f":
        raise UsageError(f"its input is {source.dtype}; export it with a float or uint8 input")
    if not (options.scale or options.mean or options.std):
        return None
    if source.dtype == np.uint8:
        raise UsageError("it takes uint8 pixels, so it does its own normalising; leave out --scale, --mean and --std")
    mean, std = options.mean or (0.0,), options.std or (1.0,)
    # A mean such as 127.5 is in pixel values.
    return Normalisation(options.scale or (1 if max(*mean, *std) > 2 else 255), mean, std)
