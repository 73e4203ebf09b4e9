"""DATA, and loose files, for each kind of input."""

from collections.abc import Iterator
from pathlib import Path

from gateway.inputs.kinds import Input
from offramp.data.example import Example


def read_data(path: Path, spec: Input) -> list[Example]:
    """DATA as `train`, `calibrate` and `evaluate` read it, in a fixed order."""
    return [Example(file, file.parent.name) for file in sorted(path.glob("*/*"))]


def read_file(path: Path, spec: Input) -> Iterator[Example]:
    """The samples in one file, as `classify` reads it, one at a time."""
    yield Example(path)
