"""JSON messages: reading them, finding a field by its dotted path, and the publisher's id and time."""

import json
import re
import unicodedata
from datetime import datetime, timezone
from typing import Any

import msgspec
import numpy as np

from gateway.errors import BadSample, BrokenInput

MAX_DEPTH = 32  # devices nest three or four deep
# Three bytes of JSON can become a hundred in memory. Node sends a frame of 4 MB as this many values.
MAX_VALUES, MAX_STRINGS, MAX_CONTAINERS = 4_000_000, 1_500_000, 500_000
SHORT_BYTES = 1000  # only its depth can be over a limit
MAX_ID_CHARACTERS = 256
# How devices and spreadsheets say that they have no reading.
NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "unavailable", "unknown"})
# 2001 to 2286 in seconds. The same span in milliseconds, microseconds or nanoseconds overlaps with no other.
FIRST_EPOCH_S, LAST_EPOCH_S = 1e9, 1e10

_decode = msgspec.json.Decoder().decode
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_ARRAY, _OBJECT = b"[{"  # as numbers, which are quicker to count
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SEPARATORS = re.compile(r"[\s_-]+")


def plain_name(name: str) -> str:
    """What is compared when a name is looked for: `Acc X` is `acc_x`."""
    return _SEPARATORS.sub("_", unicodedata.normalize("NFKC", name).strip().casefold())


def parse_json(payload: bytes) -> Any:
    """Raises `BadSample`. Numbers may be infinite or NaN, because devices do send those."""
    if len(payload) > SHORT_BYTES or payload.count(_ARRAY) + payload.count(_OBJECT) > MAX_DEPTH:
        _check_limits(payload)
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeError):
        pass
    try:
        # Slower, but it takes NaN, 1e999 and a byte-order mark. C strings are often sent with their final NUL.
        return json.loads(payload.rstrip(b"\0"))
    except (ValueError, RecursionError) as error:
        raise BrokenInput(f"not JSON: {error}") from None


def _check_limits(payload: bytes) -> None:
    brackets = payload.translate(None, _NOT_BRACKETS)  # those inside strings too
    containers = brackets.count(_ARRAY) + brackets.count(_OBJECT)
    if containers > MAX_CONTAINERS:
        raise BadSample(f"the JSON has more than {MAX_CONTAINERS} arrays and objects")
    if len(payload) > MAX_STRINGS and (payload.count(b",") > MAX_VALUES or payload.count(b'"') > 2 * MAX_STRINGS):
        raise BadSample(f"the JSON has more than {MAX_VALUES} values or {MAX_STRINGS} strings")
    if containers > MAX_DEPTH:
        _check_depth(_STRING.sub(b"", payload).translate(None, _NOT_BRACKETS) if b'"' in payload else brackets)


def _check_depth(marks: bytes) -> None:
    """`marks` are the brackets that are outside strings."""
    if len(marks.replace(b"[]", b"").replace(b"{}", b"")) <= MAX_DEPTH - 2:
        return  # the usual case: many rows, side by side
    brackets = np.frombuffer(marks, np.uint8)
    steps = np.where((brackets == _ARRAY) | (brackets == _OBJECT), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise BadSample(f"the JSON is nested more than {MAX_DEPTH} deep")


def field_at(document: Any, path: str, default: Any = None) -> Any:
    """The value at a path such as `MPU6050.AccelXAxis` or `values.0`. A key may itself hold dots."""
    if isinstance(document, dict):
        if path in document:
            return document[path]
        dot = path.find(".")
        while dot >= 0:
            if path[:dot] in document:
                return field_at(document[path[:dot]], path[dot + 1 :], default)
            dot = path.find(".", dot + 1)
    elif isinstance(document, list):
        index, _, rest = path.partition(".")
        if index.isdecimal() and len(index) < 10 and int(index) < len(document):
            return field_at(document[int(index)], rest, default) if rest else document[int(index)]
    return default


def id_at(document: Any, path: str | None) -> str | None:
    """An id or a device's name, as text; None if no field is named or the message lacks it. Raises `BadSample`."""
    value = field_at(document, path) if path else None
    if value is None or value == "":
        return None
    if not isinstance(value, str | int | float) or len(text := str(value)) > MAX_ID_CHARACTERS:
        raise BadSample(f'"{path}" must be a number, or text of at most {MAX_ID_CHARACTERS} characters')
    return text if text.isascii() else text.encode(errors="replace").decode()  # half a surrogate pair cannot be sent


def time_at(document: Any, path: str | None) -> str | None:
    """The publisher's time in ISO 8601; None if there is none, or its clock is not set. Raises `BadSample`."""
    value = field_at(document, path) if path else None
    if value is None:
        return None
    try:
        return iso_time(seconds_of(value))
    except ValueError:
        raise BadSample(not_a_time(path, value)) from None


def not_a_time(path: str | None, value: object) -> str:
    return f'"{path}" is {value!a:.40}, which is neither ISO 8601 nor a number of seconds or milliseconds since 1970'


def seconds_of(value: object) -> float:
    """A date or a number, in seconds since 1970; a number too small for that is left as it is. Raises `ValueError`.

    A date with no zone, as Tasmota sends, is in this machine's.
    """
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            try:
                return msgspec.convert(str(value).strip(), datetime).timestamp()
            except (msgspec.ValidationError, OverflowError, OSError):
                raise ValueError(value) from None
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < LAST_EPOCH_S * 1e9:
        raise ValueError(value)
    if value >= FIRST_EPOCH_S * 1e3:
        for per_second in (1e3, 1e6, 1e9):
            if FIRST_EPOCH_S <= value / per_second < LAST_EPOCH_S:
                return value / per_second
    return float(value)


def iso_time(seconds: float) -> str | None:
    """None for what cannot be a date: a device's uptime, or 1970 before it has reached a time server."""
    return timestamp(round(seconds, 3)) if FIRST_EPOCH_S <= seconds < LAST_EPOCH_S else None


def timestamp(seconds: float) -> str:
    """ISO 8601 in UTC, to the millisecond: the form of every time that Offramp publishes."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
