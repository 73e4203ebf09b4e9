"""DATA, and loose files, for each kind of input."""

from collections.abc import Iterator
from pathlib import Path

from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.kinds import Input
from gateway.inputs.sensor.spec import SensorInput
from offramp.data.captures import read_captures
from offramp.data.example import Example
from offramp.data.images import read_image, read_images
from offramp.data.recordings import read_recording, read_recordings


def read_data(path: Path, spec: Input) -> list[Example]:
    """DATA as `train`, `calibrate` and `evaluate` read it, in a fixed order."""
    if isinstance(spec, FlowInput):
        return read_captures(path, spec)
    if isinstance(spec, SensorInput):
        return read_recordings(path, spec)
    return read_images(path)


def read_file(path: Path, spec: Input) -> Iterator[Example]:
    """The samples in one recording or image, as `classify` reads it, one at a time."""
    if isinstance(spec, SensorInput):
        yield from read_recording(path, spec)
    else:
        yield read_image(path)
