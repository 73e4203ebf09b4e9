"""How a window of readings becomes a model's tensor."""

from typing import ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from gateway.errors import BadSample
from gateway.inputs.fields import plain_name
from gateway.inputs.sample import Reader, Tensor
from gateway.inputs.sensor.preview import draw_channels
from gateway.inputs.sensor.settings import SensorSettings
from gateway.inputs.spec import PREVIEW_QUALITY, PREVIEW_SIDE, InputSpec, Preview
from gateway.settings.input import InputSettings

Readings = NDArray[np.float32]  # [time, channels]

MAX_WINDOW = 65_536  # readings


class Vector(msgspec.Struct, frozen=True):
    """Three channels whose mean kept its length all through training, as gravity does."""

    channels: tuple[int, ...]
    length: float


class ColumnNames(msgspec.Struct, frozen=True):
    """The columns of a recording that the user named in training. None: found by itself. Empty: there is none."""

    time: str | None = None
    label: str | None = None
    group: str | None = None


class SensorInput(InputSpec, frozen=True, tag="sensor"):
    """The tensor is float32: [channels, window], or [channels] where the model has no time axis.

    A sample's bytes are little-endian float32, one reading after another.
    """

    private: ClassVar[bool] = False
    encodes_slowly: ClassVar[bool] = False
    settings_type: ClassVar[type[InputSettings]] = SensorSettings

    channels: tuple[str, ...]  # their names; "0", "1"... where a model does not say
    window: int | None = None  # readings in a sample; None: one, and no time axis
    step: int | None = None  # readings from one window to the next; by default, half a window
    # What training saw. An imported model may have none of these, and then nothing is checked.
    rate_hz: float | None = None
    ranges: tuple[tuple[float, float], ...] | None = None  # each channel's lowest and highest value
    vectors: tuple[Vector, ...] = ()
    columns: ColumnNames = ColumnNames()  # so that other commands read recordings as `train` did

    def __post_init__(self) -> None:
        if not self.channels or not 1 <= self.length <= MAX_WINDOW or self.stride < 1:
            raise ValueError(f"a sensor input has at least one channel, and from 1 to {MAX_WINDOW} readings")
        if self.rate_hz is not None and not self.rate_hz > 0:
            raise ValueError("the sample rate is not above zero")
        in_vectors = {channel for vector in self.vectors for channel in vector.channels}
        if len(self.ranges or self.channels) != len(self.channels) or in_vectors - set(range(len(self.channels))):
            raise ValueError("the ranges are not those of the channels")

    @property
    def length(self) -> int:
        return self.window or 1

    @property
    def stride(self) -> int:
        return self.step or max(self.length // 2, 1)

    @property
    def numbered(self) -> bool:
        """Whether the channels are known only by their order."""
        return self.channels == numbered_channels(len(self.channels))

    def has_channels_of(self, other: "SensorInput") -> bool:
        """Whether both name the same channels in the same order, as fields and columns are matched."""
        return list(map(plain_name, self.channels)) == list(map(plain_name, other.channels))

    def is_laid_out_as(self, other: "SensorInput") -> bool:
        """Whether a sample's bytes mean the same to both."""
        if (self.length, len(self.channels)) != (other.length, len(other.channels)):
            return False
        return self.numbered or other.numbered or self.has_channels_of(other)

    def open_reader(self, settings: InputSettings) -> Reader:
        from gateway.inputs.sensor.reader import SensorReader  # which imports this module

        assert isinstance(settings, SensorSettings)
        return SensorReader(self, settings)

    def preview(self, data: bytes, side: int = PREVIEW_SIDE, quality: int = PREVIEW_QUALITY) -> Preview:
        return Preview(draw_channels(np.atleast_2d(self.decode(data))), "image/svg+xml")

    def encode(self, readings: Readings) -> bytes:
        return readings.astype("<f4", copy=False).tobytes()

    def decode(self, data: bytes) -> Tensor:
        if len(data) != 4 * self.length * len(self.channels):
            raise BadSample(f"{len(data)} bytes are not {self.length} readings of {len(self.channels)} channels")
        values = np.frombuffer(data, "<f4")
        if np.count_nonzero(np.isfinite(values)) < len(values):  # quicker than all()
            raise BadSample("a reading is not a finite number")
        return values if self.window is None else values.reshape(self.window, -1).T

    def blank(self) -> Tensor:
        return self.decode(bytes(4 * self.length * len(self.channels)))


def numbered_channels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
