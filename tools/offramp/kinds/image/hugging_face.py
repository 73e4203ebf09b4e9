"""The `config.json` and `preprocessor_config.json` that lie beside a Hugging Face model's ONNX export."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from gateway.errors import UsageError
from gateway.inputs.image.view import Fit, Interpolation
from offramp.data.labels import distinct, read_labels
from offramp.kinds.image.preparation import CROP_SHARE, Normalisation, Preparation, timm_preparation

INPUT_NAME = "pixel_values"  # in every export by transformers and optimum
# By Pillow's numbers. Its box and Hamming filters are nearest to the bilinear one.
FILTERS: tuple[Interpolation, ...] = ("nearest", "lanczos", "bilinear", "bicubic", "bilinear", "bilinear")
# For these families, a `size` that is one number is the shorter side. For the others it is both sides.
SHORTER_SIDE = ("convnext", "clip", "bit", "levit", "mobilenet", "mobilevit", "poolformer")
CONVNEXT_SQUASHES_FROM = 384

SizeSetting = int | tuple[int, int] | dict[str, int | None]


class _Processor(msgspec.Struct):
    """The settings of transformers' image processors. Where one is None, its default depends on the family."""

    image_processor_type: str | None = None
    feature_extractor_type: str | None = None  # its earlier name
    do_resize: bool = True
    size: SizeSetting | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] | None = None
    do_center_crop: bool | None = None
    crop_size: SizeSetting | None = None
    crop_pct: Annotated[float, msgspec.Meta(ge=0.1, le=2)] | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool | None = None
    image_mean: float | tuple[float, ...] = 0.5
    image_std: float | tuple[float, ...] = 0.5
    include_top: bool | None = None
    do_flip_channel_order: bool | None = None


def hugging_face_preparation(model: Path, input_name: str) -> Preparation | None:
    # On the hub, the ONNX files are often in a folder `onnx`, below the model's other files.
    folder = model.absolute().parent
    folders = [folder, *([folder.parent] if folder.name == "onnx" else [])]
    config_file, processor_file = (
        next((each / name for each in folders if (each / name).is_file()), None)
        for name in ("config.json", "preprocessor_config.json")
    )
    config, found = _model_config(config_file), Preparation()
    try:
        if config_file and (timm_config := config.get("pretrained_cfg")):
            found = replace(timm_preparation(timm_config), origin=str(config_file))
        elif processor_file:
            processor = msgspec.convert(json.loads(processor_file.read_bytes()), _Processor, strict=False)
            found = replace(_preparation(processor, str(config.get("model_type", ""))), origin=str(processor_file))
    except (ValueError, LookupError, TypeError, ZeroDivisionError, msgspec.ValidationError) as error:
        file = config_file if config.get("pretrained_cfg") else processor_file
        raise UsageError(f"{file} cannot be read ({error}); mend it, or move it away from the model") from error
    labels = read_labels(str(config_file)) if config.get("id2label") else None
    if isinstance(names := config.get("label_names"), list):  # timm's
        labels = distinct([str(name) for name in names])
    if labels and all(re.fullmatch(r"LABEL_\d+", label) for label in labels):  # what transformers writes for none
        labels = None
    return replace(found, labels=labels, certain=input_name == INPUT_NAME) if found.origin or labels else None


def _model_config(file: Path | None) -> dict[str, Any]:
    """Many programs have a file of this name, so one that is not a model's is passed over."""
    try:
        config = json.loads(file.read_bytes()) if file else None
    except ValueError:
        return {}
    return config if isinstance(config, dict) else {}


def _preparation(processor: _Processor, model_type: str) -> Preparation:
    family = (processor.image_processor_type or processor.feature_extractor_type or model_type).lower()
    size, fit, crop_share = _geometry(processor, family)
    usual_filter = 2 if family.startswith(("vit", "mobilenet")) else 3
    return Preparation(
        size=size,
        fit=fit,
        crop_share=min(crop_share, 1.0),
        interpolation=FILTERS[usual_filter if processor.resample is None else processor.resample],
        normalisation=_normalisation(processor, family),
        bgr=_setting(processor.do_flip_channel_order, family.startswith("mobilevit")),
    )


def _geometry(processor: _Processor, family: str) -> tuple[tuple[int, int] | None, Fit | None, float]:
    """The model's input size, the fit and the crop share."""
    if not (processor.size and processor.do_resize):
        return None, None, 1.0
    resized, shorter = _sides(processor.size, family.startswith(SHORTER_SIDE))
    if family.startswith("convnext"):
        if resized[0] >= CONVNEXT_SQUASHES_FROM:
            return resized, "squash", 1.0
        return resized, "crop", processor.crop_pct or CROP_SHARE
    crops = _setting(processor.do_center_crop, not family.startswith(("vit", "beit", "efficientnet")))
    size = _sides(processor.crop_size, False)[0] if crops and processor.crop_size else resized
    side = resized[0]
    if family.startswith("poolformer"):
        side, shorter = int(side / (processor.crop_pct or 0.9)), True
    elif family.startswith("levit") and shorter:
        side = int(side / CROP_SHARE)
    # The side is later found again by dividing by the share and rounding down.
    return size, "crop" if shorter else "squash", 1.0 if size[0] == side else size[0] / (side + 1e-6)


def _sides(size: SizeSetting, number_is_shorter_side: bool) -> tuple[tuple[int, int], bool]:
    """The width and height, and whether only the shorter side is given."""
    if isinstance(size, int):
        return (size, size), number_is_shorter_side
    if isinstance(size, tuple):
        return (size[1], size[0]), False
    if side := size.get("shortest_edge"):
        return (side, side), True
    if not ((width := size.get("width")) and (height := size.get("height"))):
        raise ValueError("a size has neither `shortest_edge`, nor `width` and `height`")
    return (width, height), False


def _normalisation(processor: _Processor, family: str) -> Normalisation:
    mean, std = np.zeros(1), np.ones(1)
    if _setting(processor.do_normalize, not family.startswith("mobilevit")):
        mean, std = np.atleast_1d(processor.image_mean), np.atleast_1d(processor.image_std)
    if processor.do_rescale and processor.rescale_offset:
        mean = mean + 1
    if _setting(processor.include_top, family.startswith("efficientnet")):  # it divides by the deviation once more
        std = std * np.atleast_1d(processor.image_std)
    scale = 1 / processor.rescale_factor if processor.do_rescale else 1
    return Normalisation(scale, tuple(mean.tolist()), tuple(std.tolist()))


def _setting(value: bool | None, default: bool) -> bool:
    return default if value is None else value
