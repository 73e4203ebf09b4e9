"""DATA, and loose files, for each kind of input."""

from collections.abc import Iterator
from pathlib import Path

from gateway.inputs.kinds import Input
from offramp.data.example import Example
from offramp.data.images import read_image, read_images


def read_data(path: Path, spec: Input) -> list[Example]:
    """DATA as `train`, `calibrate` and `evaluate` read it, in a fixed order."""
    return read_images(path)


def read_file(path: Path, spec: Input) -> Iterator[Example]:
    """The samples in one file, as `classify` reads it, one at a time."""
    yield read_image(path)
