"""The recipe for images: a pretrained CNN, or a built-in one where the images are tiny."""

import contextlib
import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from gateway.inputs.image.decoders import Levels, is_deep
from gateway.inputs.image.spec import ImageInput
from offramp.calibration.progress import note
from offramp.data.example import Example
from offramp.kinds.image.augment import shifted, zoomed
from offramp.kinds.image.bursts import bursts
from offramp.kinds.image.data import read_images
from offramp.kinds.image.tiny import tiny, tiny_large
from offramp.train.recipe import Options, Recipe, Schedule

DEFAULT_BACKBONE = "mobilenetv3_small_100"
BUILT_IN = {"tiny": tiny, "tiny-large": tiny_large}
SMALLEST_PX = 8
TINY_PX = 48
SMALLEST_BACKBONE_PX = 96  # its last layers see 3 x 3 places
FINE_TUNING_FRAMES = 16_000  # seen in all, within the bounds on epochs: a few minutes on two cores
LOOKED_AT = 200
LEVELS_MARGIN = 0.15  # of the range, on each side: a site will be warmer or colder than its training frames


def recipe(options: Options, size: int | None = None, flip: bool = False) -> Recipe:
    examples = read_images(options.data)
    width, height, grey = _usual_frame(examples)
    name = options.network or ("tiny" if (size or max(width, height)) <= TINY_PX else DEFAULT_BACKBONE)
    if name not in BUILT_IN:
        return _fine_tuning(name.removeprefix("timm:"), options, examples, max(width, height), size, flip)
    if size or max(width, height) > TINY_PX:
        width = height = size or TINY_PX
    note(f"{name}, from scratch, on {'grey' if grey else 'colour'} frames of {width}x{height}.")
    schedule = Schedule(
        epochs=10,
        batch=128,
        min_steps=400,
        learning_rate=4e-3,
        weight_decay=0.15,
        optimizer="muon",
        label_smoothing=0.1,
    )
    return Recipe(
        input=ImageInput(width, height, 1 if grey else 3, "squash", levels=_levels(examples)),
        examples=examples,
        network=BUILT_IN[name],
        schedule=schedule,
        augment=partial(shifted, flip=flip),
        groups=bursts,
    )


def _fine_tuning(
    name: str, options: Options, examples: Sequence[Example], side_px: int, chosen_px: int | None, flip: bool
) -> Recipe:
    from offramp.kinds.image.backbone import with_exits
    from offramp.kinds.image.timm_model import load_timm

    model = load_timm(name)
    size = native = model.pretrained_cfg["input_size"][-1]
    if not model.pretrained_cfg.get("fixed_input_size"):
        # Enlarging a small frame helps a pretrained network, up to about twice its size.
        size = min(native, max(SMALLEST_BACKBONE_PX, round(2 * side_px / 32) * 32))
    size = chosen_px or size
    note(f"{name}, pretrained, on whole frames at {size}x{size}.")
    epochs = min(max(round(FINE_TUNING_FRAMES / max(len(examples), 1)), 4), 15)
    return Recipe(
        input=ImageInput(size, size, 3, "squash", levels=_levels(examples)),
        examples=examples,
        network=partial(with_exits, model, options.exits),
        schedule=Schedule(
            epochs=epochs, batch=32, min_steps=100, learning_rate=2e-3, segment_rate=0.15, exit_weights=(0.3, 0.3, 1)
        ),
        augment=partial(zoomed, flip=flip),
        groups=bursts,
    )


def _usual_frame(examples: Sequence[Example]) -> tuple[int, int, bool]:
    """The median width and height, and whether all are grey, from the headers of an even spread of files."""
    headers = []
    for example in examples[:: 1 + len(examples) // LOOKED_AT]:
        # A file that cannot be read is named when it is decoded.
        with contextlib.suppress(Exception), Image.open(example.file) as image:
            headers.append((*image.size, image.mode != "P" and Image.getmodebase(image.mode) == "L"))
    widths, heights, greys = zip(*headers or [(TINY_PX, TINY_PX, False)], strict=True)
    return max(statistics.median_low(widths), SMALLEST_PX), max(statistics.median_low(heights), SMALLEST_PX), all(greys)


def _levels(examples: Sequence[Example]) -> Levels | None:
    """The range that frames of more than 8 bits use. A thermal camera's can be a few hundred of its 65,536 values."""
    ranges = []
    for example in examples[:: 1 + len(examples) // LOOKED_AT]:
        with contextlib.suppress(Exception), Image.open(example.file) as image:
            if is_deep(image):
                values = np.asarray(image)
                ranges.append(np.percentile(values[np.isfinite(values)], (0.1, 99.9)))  # without its dead pixels
    if not ranges or not (margin := LEVELS_MARGIN * float(np.ptp(ranges))):
        return None
    black, white = float(np.min(ranges)) - margin, float(np.max(ranges)) + margin
    note(f"The frames have more than 8 bits. Values from {black:,.5g} to {white:,.5g} are seen as black to white.")
    return black, white
