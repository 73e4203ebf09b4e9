"""The shapes in which devices publish, each as pieces: a device, a time and some values."""

import contextlib
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gateway.errors import BadSample
from gateway.inputs.fields import field_at, id_at, not_a_time, parse_json, seconds_of
from gateway.inputs.sample import Message
from gateway.inputs.sensor import senml
from gateway.inputs.sensor.channels import ABSENT, Channels
from gateway.inputs.sensor.settings import SensorSettings
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.values import numbers

MAX_JSON_BYTES = 2**23  # a million values; parsed, they take ten times the room
MAX_BARE_BYTES = 64
TIME_NAMES = ("time", "Time", "timestamp", "ts")
RATE_NAMES = ("rate_hz", "sample_rate")


class Piece(msgspec.Struct, gc=False):
    """One reading in `values`, or several in `burst`."""

    device: str
    values: tuple[Any, ...] = ()  # as sent, with ABSENT for a channel that was not
    burst: NDArray[np.float64] | None = None  # [time, channels]
    at: float | None = None  # the device's own time
    times: list[float] | None = None  # of each reading of a burst
    rate_hz: float | None = None  # as the device states it
    by_topic: bool = False  # its other channels come on other topics


class Payloads:
    def __init__(self, spec: SensorInput, settings: SensorSettings) -> None:
        self.channels = Channels(spec, settings)
        self._width, self._length = len(spec.channels), spec.length
        self._settings = settings
        self._field, self._time_field, self._device_field = settings.field, settings.time_field, settings.device_field
        self._packed = settings.packed and np.dtype(settings.packed.removesuffix("be"))
        if self._packed:
            self._packed = self._packed.newbyteorder(">" if str(settings.packed).endswith("be") else "<")

    def parse(self, message: Message) -> Any:
        """The message's JSON, its bare word, or its packed values. Raises `BadSample`."""
        payload = message.payload
        if self._packed and not message.topic.startswith("spBv1.0/"):
            if not payload or len(payload) % (self._packed.itemsize * self._width):
                raise BadSample(
                    f"{len(payload)} bytes are not readings of {self._width} {self._settings.packed} values"
                )
            with np.errstate(invalid="ignore"):
                return np.frombuffer(payload, self._packed).astype(np.float64).reshape(-1, self._width)
        if len(payload) > MAX_JSON_BYTES:
            raise BadSample(f"the message has more than {MAX_JSON_BYTES} bytes; send shorter bursts, or packed ones")
        if message.topic.startswith("spBv1.0/"):
            raise BadSample("Sparkplug B is not supported; publish JSON, SenML or bare values")
        try:
            return parse_json(payload)
        except BadSample as error:
            text = payload[:MAX_BARE_BYTES].decode(errors="replace").strip()
            if text.startswith(("{", "[")):
                raise
            if len(payload) <= MAX_BARE_BYTES and text.isascii() and text.isprintable():
                return text
            if payload.startswith(b"\x08"):  # protobuf's first field: a Sparkplug payload's timestamp
                raise BadSample('this looks like Sparkplug B, which is not supported; or set "packed"') from None
            raise BadSample(f'{error}; for binary bursts, set "packed"') from None

    def pieces(self, topic: str, document: Any) -> Sequence[Piece]:
        """Raises `BadSample`."""
        channels, body = self.channels, document
        if self._field and not self._packed and (body := field_at(document, self._field, ABSENT)) is ABSENT:
            raise BadSample(f'the message has no field "{self._field}"')
        if channels.by_topic:
            device, found = channels.mapped_to(topic)
            if found:
                return [Piece(device, channels.on_topic(body, found), at=self._time(document), by_topic=True)]
            if not isinstance(body, dict):
                return ()  # another of the device's topics
            return [Piece(device, channels.in_object(body), at=self._time(document), by_topic=True)]
        if type(body) is dict:
            return [self._object(topic, document, body)]
        if isinstance(body, np.ndarray):
            return [Piece(topic, burst=body)]
        if isinstance(body, list):
            return self._array(topic, document, body)
        if self._width == 1:
            return [Piece(self._device(topic, document), (body,), at=self._time(document))]
        device, found = channels.named_in(topic)
        if not found:
            names = ", ".join(channels.names[:12])
            raise BadSample(f'one value, {body!a:.40}, and the model takes {names}; give each its topic in "channels"')
        return [Piece(device, channels.on_topic(body, found), at=self._time(document), by_topic=True)]

    def _object(self, topic: str, document: Any, body: dict[str, Any]) -> Piece:
        device = self._device(topic, document) if self._device_field else topic
        values = self.channels.in_object(body)
        if type(values[0]) is not list:
            return Piece(device, values, None, self._time(document))
        if ABSENT in values:
            raise self.missing([at for at, value in enumerate(values) if value is ABSENT])
        for name, value in zip(self.channels.names, values, strict=True):
            if not isinstance(value, list) or len(value) != len(values[0]):
                raise BadSample(f"{name} is not an array of {len(values[0])} values, as {self.channels.names[0]} is")
        return self._in_columns(device, document, values)

    def _array(self, topic: str, document: Any, body: list[Any]) -> list[Piece]:
        if not body:
            raise BadSample("the array is empty")
        if senml.is_senml(body):
            return self._readings(topic, document, senml.readings(body))
        if all(isinstance(row, dict) for row in body):
            return self._readings(topic, document, [(self._time(row), row) for row in body])
        width, found = self._width, f"{len(body)} values"
        if not isinstance(body[0], list):
            table = numbers(body, "a value").reshape(-1, width) if len(body) % width == 0 else None
        elif set(map(type, body)) != {list} or len(set(map(len, body))) > 1:
            table, found = None, "rows of unequal length"
        else:
            table = numbers(list(chain.from_iterable(body)), "a value").reshape(len(body), len(body[0]))
            table = table if len(body[0]) == width else table.T if len(body) == width else None
            found = f"{len(body)} rows of {len(body[0])} values"
        if table is None:
            raise BadSample(f"the array has {found}, and a reading has {width}: {', '.join(self.channels.names[:12])}")
        return [self._burst(self._device(topic, document), document, table)]

    def _readings(self, topic: str, document: Any, rows: list[tuple[float | None, dict[str, Any]]]) -> list[Piece]:
        """A piece for each row, unless together they are one window of one device, and so may be a whole sample."""
        pieces = [Piece(self._device(topic, row, document), self.channels.in_object(row), at=at) for at, row in rows]
        if not 1 < len(pieces) == self._length or self._settings.partial:
            return pieces
        device = pieces[0].device
        if any(piece.device != device or ABSENT in piece.values for piece in pieces):
            return pieces
        whole = self._in_columns(device, document, list(zip(*(piece.values for piece in pieces), strict=True)))
        if len(times := [piece.at for piece in pieces if piece.at is not None]) == len(pieces):
            whole.times, whole.at = times, times[-1]
        return [whole]

    def _in_columns(self, device: str, document: Any, columns: Sequence[Sequence[Any]]) -> Piece:
        table = [numbers(column, name) for name, column in zip(self.channels.names, columns, strict=True)]
        return self._burst(device, document, np.array(table).T)

    def _burst(self, device: str, document: Any, table: NDArray[np.float64]) -> Piece:
        if not len(table):
            raise BadSample("the arrays are empty")
        piece = Piece(device, burst=table)
        if not isinstance(document, dict):
            return piece
        stated = next((document[name] for name in RATE_NAMES if name in document), None)
        piece.rate_hz = stated if isinstance(stated, int | float) and 0 < stated < 1e12 else None
        stamp = self._stamp(document)
        if isinstance(stamp, list) and len(stamp) == len(table):
            with contextlib.suppress(ValueError):
                piece.times = [seconds_of(value) for value in stamp]
                piece.at = piece.times[-1]
                return piece
        piece.at = self._time(document)
        return piece

    def _device(self, topic: str, document: Any, outer: Any = None) -> str:
        if not self._device_field:
            return topic
        if (device := id_at(document, self._device_field) or id_at(outer, self._device_field)) is None:
            raise BadSample(f'the message has no field "{self._device_field}" to name its device')
        return device

    def _stamp(self, document: Any) -> Any:
        if self._time_field:
            return field_at(document, self._time_field)
        if type(document) is dict:
            for name in TIME_NAMES:
                if name in document:
                    return document[name]
        return None

    def _time(self, document: Any) -> float | None:
        stamp = self._stamp(document)
        if stamp is None or (type(stamp) is float and 0 <= stamp < 1e12):
            return stamp
        try:
            return seconds_of(stamp)
        except ValueError:
            if self._time_field:
                raise BadSample(not_a_time(self._time_field, stamp)) from None
            return None

    def missing(self, channels: Sequence[int]) -> BadSample:
        names = ", ".join(self.channels.spelt(at) for at in channels[:12])
        if len(channels) < self._width:
            advice = 'if the device sends only what has changed, set "partial = true"'
        else:
            advice = 'say where the values are with "channels" or "field"'
        return BadSample(f"the message lacks {names}; {advice}")
