"""SenML packs in JSON (RFC 8428)."""

import re
from typing import Any

from gateway.errors import BadSample
from gateway.inputs.fields import MAX_ID_CHARACTERS

_VALUES = ("v", "vb", "vs", "s")
_SEPARATOR = re.compile(r"[:/]")


def is_senml(records: list[Any]) -> bool:
    first = records[0]
    return isinstance(first, dict) and (isinstance(first.get("n", first.get("bn")), str) or "bt" in first)


def readings(records: list[Any]) -> list[tuple[float | None, dict[str, Any]]]:
    """The records of each moment as one object, oldest first, with the time where it has one.

    A value is there under its whole name, under `n`, and under what follows the name's last colon or slash.
    A time that counts back from now gives only the order. `bn` holds the base name.
    """
    base: dict[str, Any] = {"bn": "", "bt": 0, "bv": 0}
    moments: dict[float, list[dict[str, Any]]] = {}
    by_base: dict[tuple[str, float], dict[str, Any]] = {}
    for position, record in enumerate(records):
        try:
            base |= {key: record[key] for key in base.keys() & record.keys()}
            key = next((key for key in _VALUES if key in record), None)
            if key is None:
                continue
            value, own = record[key], record.get("n", "")
            if key == "v" and base["bv"] and value is not None:
                value = float(value) + base["bv"]
            name, at = base["bn"] + own, float(base["bt"]) + float(record.get("t", 0))
            if len(name) > MAX_ID_CHARACTERS or not abs(at) < 1e19:
                raise ValueError(name)
            device = base["bn"] if own else ""
            short = _SEPARATOR.split(name)[-1]
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise BadSample(f"record {position} of the SenML pack is not valid") from None
        reading = by_base.get((device, at))
        if reading is None or name in reading:
            reading = by_base[device, at] = {"bn": device}
            moments.setdefault(at, []).append(reading)
        reading |= {short: value, own: value, name: value}
    return [(at if at > 0 else None, reading) for at in sorted(moments) for reading in moments[at]]
