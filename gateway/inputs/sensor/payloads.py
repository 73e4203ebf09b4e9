"""The shapes in which devices publish, each as pieces: a device, a time and some values."""

import contextlib
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import median
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gateway.errors import BadSample
from gateway.inputs.fields import field_at, id_at, not_a_time, parse_json, seconds_of
from gateway.inputs.sample import Message
from gateway.inputs.sensor import senml
from gateway.inputs.sensor.channels import ABSENT, Channels
from gateway.inputs.sensor.mixing import MOST_RELAYS, SENDER_FIELDS, Sender, check_one_sensor, is_chosen, sender_of
from gateway.inputs.sensor.repeats import SLOW_PERIOD_S
from gateway.inputs.sensor.settings import SensorSettings
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.values import numbers

MAX_JSON_BYTES = 2**23  # a million values; parsed, they take ten times the room
MAX_BARE_BYTES = 64
STEPS_FOR_A_RATE = 8  # between the relative times of one SenML pack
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
    sender: Sender | None = None  # the fields that name its sender, if it has any
    # For a relative time: how long before the message it was taken, and how long after the reading before it.
    age_s: float | None = None
    step_s: float = 0.0


class Payloads:
    """The parser of one pipeline's messages."""

    def __init__(self, spec: SensorInput, settings: SensorSettings) -> None:
        self.channels = Channels(spec, settings)
        self._width, self._length = len(spec.channels), spec.length
        self._settings = settings
        self._field, self._time_field, self._device_field = settings.field, settings.time_field, settings.device_field
        self._only, self._rate_hz = settings.only, spec.rate_hz
        known = (*self.channels.paths, *TIME_NAMES, settings.time_field, settings.id_field, settings.device_field)
        self._known_fields = frozenset(filter(None, known))
        # A single reading is mixed with no other, and `device_field` already says who the sender is.
        mixable = spec.length > 1 and not settings.device_field
        self._sender_fields = SENDER_FIELDS - self._known_fields if mixable else frozenset[str]()
        self._packed = settings.packed and np.dtype(settings.packed.removesuffix("be"))
        if self._packed:
            self._packed = self._packed.newbyteorder(">" if str(settings.packed).endswith("be") else "<")

    def parse(self, message: Message) -> Any:
        """The message's JSON, its bare word, or its packed values. Raises `BadSample`."""
        payload = message.payload
        if "spBv1.0/" in message.topic and message.topic.startswith("spBv1.0/"):  # the first test is far quicker
            raise BadSample("Sparkplug B is not supported; publish JSON, SenML or bare values")
        if self._packed:
            if not payload or len(payload) % (self._packed.itemsize * self._width):
                raise BadSample(
                    f"{len(payload)} bytes are not readings of {self._width} {self._settings.packed} values"
                )
            with np.errstate(invalid="ignore"):
                return np.frombuffer(payload, self._packed).astype(np.float64).reshape(-1, self._width)
        if len(payload) > MAX_JSON_BYTES:
            raise BadSample(f"the message has more than {MAX_JSON_BYTES} bytes; send shorter bursts, or packed ones")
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

    def pieces(self, topic: str, document: Any, now_s: float) -> Sequence[Piece]:
        """`now_s` is when the message arrived, in seconds since 1970. Raises `BadSample`."""
        pieces = self._pieces(topic, document, now_s)
        if self._field and type(document) is dict and (sender := sender_of(document, self._sender_fields)):
            for piece in pieces:  # the sender is named beside `field`, and not in it
                piece.sender = sender | (piece.sender or {})
        return pieces

    def _pieces(self, topic: str, document: Any, now_s: float) -> Sequence[Piece]:
        channels, body = self.channels, document
        if self._only and not self._chosen(document):
            return ()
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
            return self._array(topic, document, body, now_s)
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
            piece = Piece(device, values, None, self._time(document))
            if not self._sender_fields.isdisjoint(body):
                piece.sender = sender_of(body, self._sender_fields)
            return piece
        if ABSENT in values:
            raise self.missing([at for at, value in enumerate(values) if value is ABSENT])
        for name, value in zip(self.channels.names, values, strict=True):
            if not isinstance(value, list) or len(value) != len(values[0]):
                raise BadSample(f"{name} is not an array of {len(values[0])} values, as {self.channels.names[0]} is")
        piece = self._in_columns(device, document, values)
        piece.sender = sender_of(body, self._sender_fields)
        self._check_is_burst(piece, self.channels.paths[0])
        return piece

    def _chosen(self, document: Any) -> bool:
        """Whether a message passes the setting `only`. An array's rows are chosen one by one, later."""
        body = field_at(document, self._field) if self._field else document
        has_rows = isinstance(body, list) and bool(body) and isinstance(body[0], dict)
        return has_rows or is_chosen(body, document, self._only)

    def _check_is_burst(self, piece: Piece, path: str) -> None:
        """Tasmota sends an array with a value for each relay or phase, which looks like a short burst."""
        count = 0 if piece.burst is None else len(piece.burst)
        if not 1 < count <= MOST_RELAYS or count == self._length or piece.times or piece.rate_hz:
            return
        slow = self._rate_hz <= 1 / SLOW_PERIOD_S if self._rate_hz else "." in path or self._length == 1
        if slow and not self._settings.bursts:
            name = self.channels.names[0]
            raise BadSample(
                f"{path} has {count} values, perhaps one for each relay or phase; choose one with "
                f'channels.{name} = "{path}.0", or set "bursts = true" if they are readings one after another'
            )

    def _array(self, topic: str, document: Any, body: list[Any], now_s: float) -> list[Piece]:
        if not body:
            raise BadSample("the array is empty")
        if senml.is_senml(body):
            return self._senml(topic, document, senml.readings(body, now_s))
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
        piece = self._burst(self._device(topic, document), document, table)
        if self._field and width == 1 and not isinstance(body[0], list):
            self._check_is_burst(piece, self._field)
        return [piece]

    def _senml(self, topic: str, document: Any, rows: list[tuple[float, dict[str, Any]]]) -> list[Piece]:
        pieces = self._readings(topic, document, rows)
        if not rows or rows[0][0] >= senml.FIRST_ABSOLUTE_S:
            return pieces
        if rows[0][0] == rows[-1][0] == 0:  # no times
            for piece in pieces:
                piece.at = piece.times = None
            return pieces
        # No reading is from the future, so times above zero only give the spacing.
        newest_s = max(rows[-1][0], 0)
        times = sorted({at for at, _ in rows})
        usual_s = (times[-1] - times[0]) / max(len(times) - 1, 1)
        steps_s = {later: later - earlier for earlier, later in pairwise(times)}
        rate_hz = 1 / median(steps_s.values()) if len(steps_s) >= STEPS_FOR_A_RATE else None
        for piece in pieces:
            at, piece.at, piece.times = piece.at or 0, None, None
            if piece.burst is None:
                piece.age_s, piece.step_s = newest_s - at, steps_s.get(at, usual_s)
                piece.rate_hz = rate_hz
            elif usual_s:
                piece.rate_hz = 1 / usual_s
        return pieces

    def _readings(self, topic: str, document: Any, rows: Sequence[tuple[float | None, dict[str, Any]]]) -> list[Piece]:
        """A piece for each row, unless together they are one window of one device, and so may be a whole sample."""
        if self._only:
            rows = [(at, row) for at, row in rows if is_chosen(row, document, self._only)]
        pieces = [Piece(self._device(topic, row, document), self.channels.in_object(row), at=at) for at, row in rows]
        self._check_rows(pieces, [row for _, row in rows])
        if not 1 < len(pieces) == self._length or self._settings.partial:
            return pieces
        device = pieces[0].device
        if any(piece.device != device or ABSENT in piece.values for piece in pieces):
            return pieces
        whole = self._in_columns(device, document, list(zip(*(piece.values for piece in pieces), strict=True)))
        if len(times := [piece.at for piece in pieces if piece.at is not None]) == len(pieces):
            whole.times, whole.at = times, times[-1]
        return [whole]

    def _check_rows(self, pieces: list[Piece], rows: list[dict[str, Any]]) -> None:
        """Rows that lack a channel are parts of readings, or other news, and may differ."""
        by_device: dict[str, list[int]] = {}
        for at, piece in enumerate(pieces):
            if ABSENT not in piece.values:
                by_device.setdefault(piece.device, []).append(at)
        for first, *others in by_device.values():
            if others:
                its = [first, *others]
                check_one_sensor([rows[at] for at in its], [pieces[at].at for at in its], self._known_fields)
            pieces[first].sender = sender_of(rows[first], self._sender_fields)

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
