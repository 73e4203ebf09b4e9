"""A sensor pipeline's messages become windows."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import mul
from typing import Any

import numpy as np
from msgspec.structs import replace

from gateway.errors import BadSample
from gateway.inputs.fields import id_at, iso_time
from gateway.inputs.sample import Message, Reader, Refusal, Sample
from gateway.inputs.sensor.channels import ABSENT, for_each_channel
from gateway.inputs.sensor.devices import Sensor, Sensors
from gateway.inputs.sensor.mixing import Sender, mixed_senders, remembered
from gateway.inputs.sensor.payloads import Payloads, Piece
from gateway.inputs.sensor.rounds import Round
from gateway.inputs.sensor.settings import SensorSettings
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.values import no_reading, number
from gateway.inputs.sensor.windows import ReadingStream, Window, Windowing
from gateway.inputs.spec import InputSpec

LARGEST = float(np.finfo(np.float32).max)
ROUND_S = 1.0  # how long a reading waits for its other channels, if they have reported before
FIRST_ROUND_S = 120.0  # and if they have not: ESPHome reports once a minute
SHORTEST_HOLD_S, SLOW_HOLD_S = 5.0, 3600.0
MAX_SAMPLE_BYTES_IN_A_MESSAGE = 2**26
MAX_SAMPLES_IN_A_MESSAGE = 20_000

Content = Sample | Refusal


class SensorReader(Reader):
    order = "pipeline"

    def __init__(self, spec: SensorInput, settings: SensorSettings) -> None:
        self._names, self._length = spec.channels, spec.length
        self._payloads = Payloads(spec, settings)
        self._shape = Windowing(spec, settings.step, settings.gap_s, settings.check_rate, settings.check_units)
        self._devices = Sensors(self._shape, settings.max_sensors, settings.silent_s)
        self._id_field, self._tells_time, self._partial = settings.id_field, bool(settings.time_field), settings.partial
        self._pack = struct.Struct(f"<{len(spec.channels)}f").pack
        table, common = (settings.scale, 1.0) if isinstance(settings.scale, dict) else ({}, settings.scale)
        scale = for_each_channel(spec, "scale", table, common)
        self._scale = scale if set(scale) != {1} else None
        self._hold_s = settings.hold_s or (math.inf if settings.partial else _usual_hold_s(spec))
        most = min(MAX_SAMPLES_IN_A_MESSAGE, MAX_SAMPLE_BYTES_IN_A_MESSAGE // self._shape.window_bytes)
        self._longest_burst = spec.length + most * self._shape.step
        self._status: Mapping[str, object] = {"sensors": self._devices.status(0)}

    def read(self, message: Message) -> Iterable[Content]:
        self.buffers, id = False, message.id
        outcomes: list[Content] = []
        try:
            document = self._payloads.parse(message)
            if id is None and self._id_field:
                id = id_at(document, self._id_field)
            pieces = self._payloads.pieces(message.topic, document, message.received)
            if len(pieces) > self._longest_burst:
                raise self._too_long()
            for piece in pieces:
                if piece.burst is None:
                    outcomes += self._take_reading(piece, message, id, len(pieces) > 1)
                else:
                    outcomes += self._take_burst(piece, message, id)
        except BadSample as error:
            outcomes.append(Refusal(error, message.topic, id))
        return outcomes if id is None or len(outcomes) < 2 else _numbered(outcomes, id)

    def suits(self, spec: InputSpec) -> bool:
        old = self._shape.spec
        return (
            isinstance(spec, SensorInput)
            and spec.has_channels_of(old)
            and (spec.length, spec.stride) == (old.length, old.stride)
            and math.isclose(spec.rate_hz or 0, old.rate_hz or 0, rel_tol=0.05)
        )

    def adopt(self, spec: InputSpec, is_source: Callable[[str], bool]) -> None:
        assert isinstance(spec, SensorInput)
        self._shape.adopt(spec)

    def interrupt(self) -> None:
        for device in self._devices.known.values():
            device.stream.restart()

    def expire(self, running_s: float) -> Iterable[Content]:
        outcomes: list[Content] = []
        for name, device in self._devices.known.items():
            if (open_round := device.round) is not None:
                first = ABSENT in open_round.values
                is_overdue = running_s - open_round.began_s > (FIRST_ROUND_S if first else ROUND_S)
                if is_overdue and (first or self._length == 1):
                    piece = Piece(name, open_round.close(running_s, self._hold_s), by_topic=True)
                    outcomes += self._add(device, piece, piece.values, device.topic, running_s, None)
        self._status = {"sensors": self._devices.status(running_s)}
        return outcomes

    def status(self) -> Mapping[str, object]:
        return self._status

    def _take_reading(self, piece: Piece, message: Message, id: str | None, in_burst: bool) -> Sequence[Content]:
        apart, now_s = piece.by_topic or self._partial, message.running_s
        if piece.values[0] is ABSENT and all(value is ABSENT for value in piece.values):
            if piece.by_topic or (self._partial and piece.device in self._devices.known):
                return ()  # news of something else
            raise self._payloads.missing(range(len(self._names)))
        if not apart:
            device = self._devices.heard(piece.device, message.topic, now_s, self._length > 1)
            self.buffers, device.in_bursts = self._length > 1, in_burst
            if piece.sender and piece.sender != device.sender:
                self._check_sender(device, piece.sender)
            return self._add(device, piece, piece.values, message.topic, now_s, id)
        # Numbers are what is held, so a device cannot fill memory with anything else.
        values = [v if v is ABSENT else number(v, name) for v, name in zip(piece.values, self._names, strict=True)]
        device = self._devices.heard(piece.device, message.topic, now_s, True)
        device.round = device.round or Round(len(values))
        readings = device.round.update(values, now_s, self._hold_s, self._length == 1 and not piece.by_topic)
        self.buffers = self._length > 1 or not readings
        return [
            outcome for reading in readings for outcome in self._add(device, piece, reading, message.topic, now_s, id)
        ]

    def _add(
        self, device: Sensor, piece: Piece, values: Sequence[Any], topic: str, now_s: float, id: str | None
    ) -> Sequence[Content]:
        try:
            data = self._packed(values, piece)
        except BadSample as error:
            device.stream.restart()
            device.fault = str(error)
            return [Refusal(error, topic, id)]
        if piece.age_s is not None:
            # A pack that arrives early follows on from the last, and is no step back in time.
            now_s = device.relative_s = max(now_s - piece.age_s, device.relative_s + piece.step_s)
        if id is not None and self._length == 1:  # the sender waits for this sample's result, even if it is a repeat
            windows = device.stream.add(data, None)
        elif piece.at is None:
            windows = device.stream.add(data, now_s, False, piece.rate_hz)
        else:
            windows = device.stream.add(data, piece.at)
        return self._outcomes(windows, device, piece, topic, id) if windows else ()

    def _check_sender(self, device: Sensor, sender: Sender) -> None:
        """A new sender begins a new window, so two that take turns never share one."""
        earlier, device.sender = device.sender, remembered(sender)
        if earlier and (error := mixed_senders(earlier, device.sender)):
            device.stream.restart()
            device.fault = str(error)
            raise error

    def _packed(self, values: Sequence[Any], piece: Piece) -> bytes:
        try:
            if self._scale is None and math.isfinite(sum(values)):
                return self._pack(*values)
        except (TypeError, OverflowError, struct.error):
            pass
        if absent := [at for at, value in enumerate(values) if value is ABSENT]:
            if not piece.by_topic and not self._partial:
                raise self._payloads.missing(absent)
            names = ", ".join(map(self._payloads.channels.spelt, absent))
            raise BadSample(f"{piece.device} has sent no recent value for {names}")
        found = list(map(number, values, self._names))
        found = list(map(mul, found, self._scale)) if self._scale else found
        if not all(finite := [abs(value) <= LARGEST for value in found]):
            raise no_reading(self._names, finite)
        return self._pack(*found)

    def _take_burst(self, piece: Piece, message: Message, id: str | None) -> Sequence[Content]:
        assert piece.burst is not None
        count = len(piece.burst)
        if count > self._longest_burst:
            raise self._too_long()
        device = self._devices.heard(piece.device, message.topic, message.running_s, count != self._length)
        # Among bursts of many lengths, one may be as long as a window by chance.
        whole = count == self._length and (id is not None or not device.in_bursts)
        if piece.sender and not whole:
            self._check_sender(device, piece.sender)
        device.in_bursts = count not in (1, self._length)
        self.buffers = self._length > 1 and not whole
        with np.errstate(over="ignore", invalid="ignore"):
            readings = (piece.burst * self._scale if self._scale else piece.burst).astype("<f4")
        stream, finite = device.stream, np.isfinite(readings)
        if whole:
            stream.restart()
        outcomes: list[Content] = []
        runs = [(0, count)]
        if np.count_nonzero(finite) < finite.size:
            error = no_reading(self._names, finite.all(axis=0).tolist())
            device.fault = str(error)
            outcomes.append(Refusal(error, message.topic, id))
            bad = np.flatnonzero(~finite.all(axis=1)).tolist()
            runs = list(zip([0, *(row + 1 for row in bad)], [*bad, count], strict=True))
        for start, end in runs:
            if start:
                stream.restart()
            if end > start:
                windows = self._add_burst(stream, readings[start:end].tobytes(), piece, start, message.running_s, whole)
                outcomes += self._outcomes(windows, device, piece, message.topic, id)
        return outcomes

    def _add_burst(
        self, stream: ReadingStream, data: bytes, piece: Piece, start: int, now_s: float, whole: bool
    ) -> Sequence[Window]:
        size = self._shape.reading_bytes
        if whole:  # the time between whole samples says nothing of the rate within them
            rate_hz = piece.rate_hz or (piece.times and self._shape.rate_of(piece.times)) or None
            return stream.add(data, None, rate_hz=rate_hz)
        if piece.times is None:
            return stream.add(data, now_s if piece.at is None else piece.at, piece.at is not None, piece.rate_hz)
        rows = zip(range(0, len(data), size), piece.times[start : start + len(data) // size], strict=True)
        return [window for first, at in rows for window in stream.add(data[first : first + size], at)]

    def _outcomes(
        self, windows: Sequence[Window], device: Sensor, piece: Piece, topic: str, id: str | None
    ) -> list[Content]:
        time = iso_time(piece.at) if self._tells_time and piece.at else None
        outcomes: list[Content] = []
        for window in windows:
            device.fault = window.fault
            if window.fault is None:
                outcomes.append(Sample(window.data, topic, id, time, piece.device))
            else:
                whose = "" if piece.device == topic else f"{piece.device}: "
                outcomes.append(Refusal(BadSample(whose + window.fault), topic, id))
        return outcomes

    def _too_long(self) -> BadSample:
        return BadSample(f"the message holds more than {self._longest_burst} readings; send shorter bursts")


def _usual_hold_s(spec: SensorInput) -> float:
    """How long a value on its own topic stands in for a newer one."""
    if spec.rate_hz and spec.length > 1:
        return max(spec.length / spec.rate_hz, 10 / spec.rate_hz, SHORTEST_HOLD_S)
    return max(SLOW_HOLD_S, 10 / (spec.rate_hz or 1))


def _numbered(outcomes: list[Content], id: str) -> list[Content]:
    """Several samples from one message cannot share its id."""
    return [
        replace(outcome, id=f"{id}-{position}") if outcome.id else outcome for position, outcome in enumerate(outcomes)
    ]
