"""SenML packs in JSON (RFC 8428)."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from gateway.errors import BadSample
from gateway.inputs.fields import MAX_ID_CHARACTERS

VERSION = 10  # the RFC's own; a higher number says that the pack uses features from a later document
FIRST_ABSOLUTE_S = 2**28  # a smaller time is relative to now

_BASE = {"bn": "", "bt": 0, "bu": "", "bv": None, "bs": None, "bver": VERSION}
_VALUES = ("v", "vb", "vs", "s")
_SEPARATOR = re.compile(r"[:/]")


class _Record(NamedTuple):
    """A record with its base fields applied."""

    base_name: str  # empty where it is the whole name
    own_name: str
    name: str
    unit: str
    at: float
    value: Any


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
    if any(record.at >= FIRST_ABSOLUTE_S for record in records):
        records = [
            record._replace(at=now_s + record.at) if record.at < FIRST_ABSOLUTE_S else record for record in records
        ]
    keys = _keys(records)
    moments: dict[float, list[dict[str, Any]]] = {}
    by_base: dict[tuple[str, float], dict[str, Any]] = {}
    for base_name, _, name, unit, at, value in records:
        its_keys = keys[base_name, name, unit]
        reading = by_base.get((base_name, at))
        if reading is None or its_keys[0] in reading:
            reading = by_base[base_name, at] = {"bn": base_name}
            moments.setdefault(at, []).append(reading)
        for key in its_keys:
            reading[key] = value
    return [(at, reading) for at in sorted(moments) for reading in moments[at]]


def _resolved(pack: list[Any]) -> list[_Record]:
    base: dict[str, Any] = dict(_BASE)
    records = []
    for position, record in enumerate(pack):
        try:
            for field in record.keys():  # noqa: SIM118 - this refuses a record that is no object
                if field in base:
                    base[field] = record[field]
                elif field[-1:] == "_":
                    raise BadSample(f"the SenML field {field!a:.40} must be understood, and Offramp does not know it")
            if "bver" in record and (type(base["bver"]) is not int or not 0 < base["bver"] <= VERSION):
                raise BadSample(f"the SenML pack has version {base['bver']!a:.20}, and Offramp reads up to {VERSION}")
            own = record.get("n", "")
            key = next((key for key in _VALUES if key in record), None)
            if key is None and own and base["bv"] is not None:  # a missing value is zero
                key = "v"
            if key is None:
                continue
            value, offset = record.get(key, 0), base.get(f"b{key}")
            if offset and value is not None:
                value = float(value) + offset
            name, at = base["bn"] + own, float(base["bt"]) + float(record.get("t", 0))
            if len(name) > MAX_ID_CHARACTERS or not abs(at) < 1e19 or not isinstance(name, str):
                raise ValueError(name)
            records.append(_Record(base["bn"] if own else "", own, name, str(record.get("u", base["bu"])), at, value))
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise BadSample(f"record {position} of the SenML pack is not valid") from None
    return records


def _keys(records: list[_Record]) -> dict[tuple[str, str, str], list[str]]:
    """The keys under which each measurement is found.

    They are its whole name, `n`, what follows the name's last colon or slash, and its unit. A key that would stand
    for two measurements, as "power" would for relay/0/power and relay/1/power, is left out.
    """
    offered = {
        (base_name, name, unit): dict.fromkeys([name, own, _SEPARATOR.split(name)[-1], unit])
        for base_name, own, name, unit in {record[:4] for record in records}
    }
    meanings: dict[tuple[str, str], int] = defaultdict(int)
    for (base_name, _, _), keys in offered.items():
        for key in keys:
            meanings[base_name, key] += 1
    # The first key is always the measurement's own.
    return {
        (base_name, name, unit): [f"{name} {unit}", *(key for key in keys if meanings[base_name, key] == 1)]
        for (base_name, name, unit), keys in offered.items()
    }
