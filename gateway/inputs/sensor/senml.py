"""SenML packs in JSON (RFC 8428)."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from gateway.errors import BadSample
from gateway.inputs.fields import MAX_ID_CHARACTERS

VERSION = 10  # the RFC's own; a higher number says that the pack uses features from a later document
FIRST_ABSOLUTE_S = 2**28  # a smaller time is relative to now

_BASE = {"bn": "", "bt": 0, "bu": "", "bv": None, "bs": None, "bver": VERSION}
_VALUES = ("v", "vb", "vs", "s")
_USUAL_FIELDS = {"n", "u", "t", *_VALUES}
_SEPARATOR = re.compile(r"[:/]")


_Measurement = tuple[str, str, str]  # the base name, the record's own name, and the unit
_Record = tuple[_Measurement, float, Any]  # with its base fields applied: what was measured, when, and the value
_FEW_MEASUREMENTS = 64  # for packs up to this size, the keys are remembered


def is_senml(records: list[Any]) -> bool:
    first = records[0]
    if not isinstance(first, dict):
        return False
    if isinstance(first.get("n", first.get("bn")), str) or "bt" in first or "bver" in first:
        return True
    # Base fields alone may come first. Other devices use names such as "bv" too, so the next record must agree.
    second = records[1] if len(records) > 1 else None
    return first.keys() <= _BASE.keys() and isinstance(second, dict) and not second.keys().isdisjoint(_VALUES)


def readings(pack: list[Any], now_s: float) -> list[tuple[float, dict[str, Any]]]:
    """The records of each moment as one object with its time, oldest first. Raises `BadSample`.

    The times are either all relative, or all since 1970. `bn` in each object holds the base name.
    """
    records = _resolved(pack)
    if not records:
        return []
    measurements, times, _ = zip(*records, strict=True)
    if min(times) < FIRST_ABSOLUTE_S <= max(times):
        records = [(what, now_s + at if at < FIRST_ABSOLUTE_S else at, value) for what, at, value in records]
    distinct = frozenset(measurements)
    keys = _remembered_keys(distinct) if len(distinct) <= _FEW_MEASUREMENTS else _keys(distinct)
    moments: dict[float, list[dict[str, Any]]] = {}
    by_base: dict[tuple[str, float], dict[str, Any]] = {}
    for measurement, at, value in records:
        device, its_keys = keys[measurement]
        reading = by_base.get((device, at))
        if reading is None or its_keys[0] in reading:
            reading = by_base[device, at] = {"bn": device}
            moments.setdefault(at, []).append(reading)
        for key in its_keys:
            reading[key] = value
    return [(at, reading) for at in sorted(moments) for reading in moments[at]]


def _resolved(pack: list[Any]) -> list[_Record]:
    base: dict[str, Any] = dict(_BASE)
    records = []
    for position, record in enumerate(pack):
        try:
            if not record.keys() <= _USUAL_FIELDS:
                _take_base_fields(record, base)
            own = record.get("n", "")
            key = "v" if "v" in record else next((key for key in _VALUES if key in record), None)
            if key is None and own and base["bv"] is not None:  # a missing value is zero
                key = "v"
            if key is None:
                continue
            value, offset = record.get(key, 0), base.get("b" + key)
            if offset and value is not None:
                value = float(value) + offset
            unit, at = record.get("u") or base["bu"], float(base["bt"]) + float(record.get("t", 0))
            if len("" + base["bn"] + own + unit) > MAX_ID_CHARACTERS or not abs(at) < 1e19:  # all three must be text
                raise ValueError(own)
            records.append(((base["bn"], own, unit), at, value))
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise BadSample(f"record {position} of the SenML pack is not valid") from None
    return records


def _take_base_fields(record: dict[str, Any], base: dict[str, Any]) -> None:
    for field in record:
        if field in base:
            base[field] = record[field]
        elif field.endswith("_"):
            raise BadSample(f"the SenML field {field!a:.40} must be understood, and Offramp does not know it")
    if type(base["bver"]) is not int or not 0 < base["bver"] <= VERSION:
        raise BadSample(f"the SenML pack has version {base['bver']!a:.20}, and Offramp reads up to {VERSION}")


def _keys(measurements: frozenset[_Measurement]) -> dict[_Measurement, tuple[str, list[str]]]:
    """Each measurement's device, and the keys under which its value is found. The first key is its own alone.

    The others are its whole name, `n`, what follows the name's last colon or slash, and its unit. A key that would
    stand for two measurements, as "power" would for relay/0/power and relay/1/power, is left out.
    """
    offered = {
        (base, own, unit): (base if own else "", {base + own, own, _SEPARATOR.split(base + own)[-1], unit})
        for base, own, unit in measurements
    }
    meanings = Counter((device, key) for device, keys in offered.values() for key in keys)
    return {
        measurement: (device, [" ".join(measurement), *sorted(key for key in keys if meanings[device, key] == 1)])
        for measurement, (device, keys) in offered.items()
    }


_remembered_keys = lru_cache(maxsize=128)(_keys)
