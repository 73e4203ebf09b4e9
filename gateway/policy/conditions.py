"""Turns noisy readings of battery, heat and link into stable conditions, with hysteresis."""

from dataclasses import dataclass
from typing import Literal

from gateway.readings.battery import Charge
from gateway.readings.heat import Heat
from gateway.readings.link import Link
from gateway.settings.policy import BatterySettings

Quality = Literal["good", "poor", "dead"]

BATTERY_HYSTERESIS_PERCENT = 10  # a voltage sags by several points under load
PLUGGED_PERCENT = 20  # being on charge counts as this much more; a solar panel may stop at any time
HEADROOMS_C = (6, 2)  # below throttling, for `balanced` and `saver`
HEAT_HYSTERESIS_C = 5

SLOW_ROUND_TRIP_S = 1.0
POOR_AFTER_S = 3  # a burst that the link soon clears changes nothing
GOOD_AFTER_S = 120
FASTER_GOOD_AFTER_S = 5  # where the link has become several times faster
MOST_CUTS = 3
MOST_ERROR_SHARE = 0.05
WEAK_WIFI_DBM = -82


@dataclass(frozen=True)
class BoardReadings:
    charge: Charge | None = None
    heat: Heat | None = None
    link: Link = Link()  # noqa: RUF009  (frozen)


@dataclass(frozen=True)
class Conditions:
    """The state of battery, heat and link. A level is 0 for the normal plan, 1 for `balanced` and 2 for `saver`."""

    battery_level: int = 0
    heat_level: int = 0
    link: Quality = "good"
    link_problem: str | None = None
    changing_since_s: float | None = None  # when the link's readings began to disagree with `link`
    poor_round_trip_s: float = 0


def judge(before: Conditions, readings: BoardReadings, battery: BatterySettings, now_s: float) -> Conditions:
    battery_level, heat_level = before.battery_level, before.heat_level
    if charge := readings.charge:
        percent = charge.percent + (PLUGGED_PERCENT if charge.plugged else 0)
        bounds = battery.balanced_percent, battery.saver_percent
        battery_level = _level(battery_level, percent, bounds, BATTERY_HYSTERESIS_PERCENT)
    heat_level = _level(heat_level, readings.heat.headroom_c, HEADROOMS_C, HEAT_HYSTERESIS_C) if readings.heat else 0
    return Conditions(battery_level, heat_level, *_link(before, readings.link, now_s))


def _level(before: int, value: float, bounds: tuple[float, float], hysteresis: float) -> int:
    at_least = sum(value <= bound for bound in bounds)
    at_most = sum(value < bound + hysteresis for bound in bounds)
    return min(max(before, at_least), at_most)


def _link(before: Conditions, link: Link, now_s: float) -> tuple[Quality, str | None, float | None, float]:
    if not link.connected or link.stalled:
        down = link.interface and not link.interface.up and f"{link.interface.name} is down"
        return "dead", down or ("the broker confirms nothing" if link.connected else "not connected"), None, 0
    problem, was_poor = _weakness(link), before.link == "poor"
    if was_poor and problem:
        return "poor", problem, None, link.round_trip_s or 0
    if not was_poor and not problem:
        return "good", None, None, 0
    since_s = now_s if before.changing_since_s is None else before.changing_since_s
    if was_poor:
        faster = link.round_trip_s is not None and 10 * link.round_trip_s < before.poor_round_trip_s
        if now_s - since_s >= (FASTER_GOOD_AFTER_S if faster else GOOD_AFTER_S):
            return "good", None, None, 0
        return "poor", before.link_problem, since_s, before.poor_round_trip_s
    if now_s - since_s >= POOR_AFTER_S:
        return "poor", problem, None, link.round_trip_s or 0
    return "good", None, since_s, 0


def _weakness(link: Link) -> str | None:
    if link.round_trip_s is not None and link.round_trip_s > SLOW_ROUND_TRIP_S:
        return "uploads are slow"
    if link.cuts > MOST_CUTS:
        return "the connection keeps being cut"
    if link.interface and link.interface.error_share > MOST_ERROR_SHARE:
        return f"{link.interface.name} has errors"
    if link.interface and link.interface.wifi_dbm is not None and link.interface.wifi_dbm < WEAK_WIFI_DBM:
        return "the Wi-Fi signal is weak"
    return None
