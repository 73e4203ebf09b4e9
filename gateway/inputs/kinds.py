"""The kinds of input, and the reader for each."""

from typing import TypeAlias

import msgspec

from gateway.errors import UsageError
from gateway.inputs.flow.reader import FlowReader
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.image.reader import FrameReader
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Reader
from gateway.inputs.sensor.reader import SensorReader
from gateway.inputs.sensor.spec import SensorInput
from gateway.settings.image import Region
from gateway.settings.pipeline import PipelineSettings

Input: TypeAlias = ImageInput | SensorInput | FlowInput


def kind_of(spec: Input) -> str:
    return str(spec.__struct_config__.tag)


def in_region(spec: Input, region: Region | None) -> Input:
    """The same input, seeing only `region` of each frame."""
    if region is None:
        return spec
    if not isinstance(spec, ImageInput):
        raise UsageError(f"a region is for images, and this bundle takes {kind_of(spec)} input")
    return msgspec.structs.replace(spec, region=region)


def open_reader(spec: Input, settings: PipelineSettings) -> Reader:
    """Raises `UsageError("key: what is wrong")` where a pipeline's settings do not suit its bundle's input."""
    if isinstance(spec, FlowInput):
        return FlowReader(spec, settings)
    if isinstance(spec, SensorInput):
        return SensorReader(spec, settings)
    return FrameReader(settings)
