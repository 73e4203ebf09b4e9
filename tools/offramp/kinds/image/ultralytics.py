"""The metadata that Ultralytics writes into an ONNX file: each value is Python's `str` of it."""

import ast
from collections.abc import Mapping
from contextlib import suppress

from gateway.errors import UsageError
from offramp.data.labels import distinct
from offramp.kinds.image.preparation import ZERO_TO_ONE, Preparation


def ultralytics_preparation(metadata: Mapping[str, str]) -> Preparation | None:
    """As `ultralytics.data.augment.classify_transforms` does it."""
    labels = _names(metadata)
    if metadata.get("author") != "Ultralytics":
        # YOLOv5 writes only its stride and names, and does not prepare its images as later versions do.
        return Preparation(labels=labels) if labels else None
    if (task := metadata.get("task", "classify")) != "classify":
        raise UsageError(f"it is an Ultralytics {task} model; only a classifier, whose name ends in -cls, can be used")
    size = None
    with suppress(KeyError, ValueError, TypeError, SyntaxError):
        height, width = ast.literal_eval(metadata["imgsz"])
        size = int(width), int(height)
    return Preparation(
        origin="its Ultralytics metadata",
        size=size,
        fit="squash" if size and size[0] != size[1] else "crop",
        interpolation="bilinear",
        normalisation=ZERO_TO_ONE,
        labels=labels,
    )


def _names(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    with suppress(LookupError, ValueError, TypeError, SyntaxError):
        if isinstance(names := ast.literal_eval(metadata["names"]), dict | list):
            return distinct([str(names[index]) for index in range(len(names))])
    return None
