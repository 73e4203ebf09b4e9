"""The battery's charge, from psutil, a file or a topic."""

import math
from dataclasses import dataclass
from pathlib import Path

import psutil

from gateway.errors import BadSample
from gateway.inputs.fields import field_at, parse_json
from gateway.settings.policy import BatterySettings

POWER_SUPPLIES = Path("/sys/class/power_supply")
MOST_PERCENT = 120  # fuel gauges overshoot when full
MAX_READING_BYTES = 65_536


@dataclass(frozen=True)
class Charge:
    percent: float
    plugged: bool | None = None


class BadReading(Exception):
    pass


def parse_charge(payload: bytes, settings: BatterySettings) -> Charge:
    """A number, with or without its unit, alone or in a JSON field."""
    if len(payload) > MAX_READING_BYTES:
        raise BadReading(f"the reading has more than {MAX_READING_BYTES} bytes")
    text = payload.decode("utf-8-sig", errors="replace")
    try:
        if settings.field:
            text = str(field_at(parse_json(payload), settings.field))
        value = float(text.strip().strip('"').rstrip("%Vv ").replace(",", "."))
    except BadSample as error:
        raise BadReading(str(error)) from None
    except ValueError:
        advice = "; name its field in [battery]" if text.lstrip().startswith("{") else ""
        raise BadReading(f"the reading is not a number{advice}") from None
    if settings.empty_volts and settings.full_volts:
        return _from_volts(value, settings.empty_volts, settings.full_volts)
    if text.strip('" \r\n').lower().endswith("v"):
        raise BadReading("the reading is in volts; set empty_volts and full_volts in [battery]")
    return _checked(value)


def _from_volts(value: float, empty: float, full: float) -> Charge:
    """Boards give volts, millivolts or, in sysfs, microvolts; only one of the three can be near the battery's range."""
    for volts in (value, value / 1e3, value / 1e6):
        if 0.6 * empty <= volts <= 1.3 * full:
            return Charge(min(max(100 * (volts - empty) / (full - empty), 0), 100))
    raise BadReading(f"{value:g} is not the voltage of a battery of {empty:g} to {full:g} V")


def _checked(percent: float, plugged: bool | None = None) -> Charge:
    if not (math.isfinite(percent) and 0 <= percent <= MOST_PERCENT):
        raise BadReading(f"{percent:g} is not a percentage")
    return Charge(min(percent, 100), plugged)


def read_charge(settings: BatterySettings, supplies: Path = POWER_SUPPLIES) -> Charge | None:
    """From the file or the system; None if there is no battery. It can block."""
    try:
        return parse_charge(settings.file.read_bytes(), settings) if settings.file else _system_charge(supplies)
    except (OSError, ValueError, TypeError) as error:  # a sleeping gauge's file gives no bytes at all
        raise BadReading(f"cannot read the battery: {error}") from None


def _system_charge(supplies: Path) -> Charge | None:
    """psutil takes a wireless mouse for the system's battery, and misses a fuel gauge with no "battery" in its name."""
    batteries = [supply for supply in sorted(supplies.glob("*")) if _attribute(supply, "type") == "Battery"]
    fitted = [each for each in batteries if _attribute(each, "present") != "0"]  # an empty socket reads 0%
    own = [each for each in fitted if _attribute(each, "scope") != "Device" and not each.name.startswith("hid")]
    if own == batteries and supplies.is_dir() and (found := psutil.sensors_battery()):
        return _checked(found.percent, found.power_plugged)
    if not own:
        return None
    plugged = {"Charging": True, "Full": True, "Discharging": False}.get(_attribute(own[0], "status"))
    return _checked(float((own[0] / "capacity").read_text()), plugged)


def _attribute(supply: Path, name: str) -> str:
    return (supply / name).read_text().strip() if (supply / name).exists() else ""
