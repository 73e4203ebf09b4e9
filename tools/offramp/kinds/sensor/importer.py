"""How a window of readings reaches a user's ONNX model."""

from dataclasses import dataclass

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.sample import Tensor
from gateway.inputs.sensor.spec import MAX_WINDOW, SensorInput, numbered_channels
from offramp.export.adapter import InputConversion
from offramp.export.importer import Feeding, Importer, normalising
from offramp.export.onnx_source import OnnxSource, input_shape


@dataclass(frozen=True, kw_only=True)
class SensorImporter(Importer):
    channels: tuple[str, ...] | None = None
    window: int | None = None
    step: int | None = None

    def feed(self, source: OnnxSource) -> Feeding:
        sample = source.shape[1:]
        if len(sample) not in (1, 2) or source.dtype.kind != "f":
            raise UsageError(
                f"its input is {source.dtype} {input_shape(source)}, not [batch, channels] or [batch, channels, time]"
            )
        time_first = self.layout == "channels-last" and len(sample) == 2
        count, length = (*sample, None)[:2] if not time_first else sample[::-1]
        names = self.channels or numbered_channels(count or 0)
        if not names:
            raise UsageError(f"its input {input_shape(source)} takes any number of channels; name them with --channels")
        if count and len(names) != count:
            hint = "; if time comes before channels, add --layout channels-last" * (len(names) == length)
            raise UsageError(f"--channels names {len(names)}, and its input {input_shape(source)} has {count}{hint}")
        if length == 0 and not self.window:
            raise UsageError(f"its input {input_shape(source)} takes windows of any length; choose one with --window")
        if self.window and length != 0 and self.window != (length or 1):
            raise UsageError(
                f"its input {input_shape(source)} takes windows of {length or 1}, not --window {self.window}"
            )
        window = None if length is None else length or self.window
        if window and window > MAX_WINDOW:
            raise UsageError(f"a window holds at most {MAX_WINDOW:,} readings, not {window:,}")
        spec = SensorInput(names, window, self.step)
        offset, gain = normalising(self.scale or 1, self.mean or (0,), self.std or (1,), len(names))
        if spec.window:
            offset, gain = offset[:, None], gain[:, None]
        feed = InputConversion(source.dtype, offset, gain, (0, 2, 1) if time_first else None)
        changed = offset.any() or (gain != 1).any()
        return Feeding(spec, feed, "readings normalised" if changed else "readings as they are")

    def test_inputs(self, spec: SensorInput, feed: InputConversion) -> Tensor:
        noise = np.random.default_rng(0).normal(size=(3, *spec.blank().shape))
        inputs: Tensor = (noise / feed.gain + feed.offset).astype(np.float32)
        return inputs

    def describe(self, spec: SensorInput) -> str:
        return f"channels {', '.join(spec.channels)}, {spec.length} at a time"

    def check_rungs(self, first_source: str, first: SensorInput, source: str, spec: SensorInput) -> None:
        if spec != first:
            raise UsageError(f"{source} and {first_source} must take the same channels and window")
