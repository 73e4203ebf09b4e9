"""What has been spent in the billing period, and how long the period has left.

A period runs down in running time, so setting the clock neither refills a budget nor holds one back. The wall clock is
asked only how long the gateway was off, and where the next boundary lies.
"""

import calendar
from datetime import datetime, timezone

import msgspec

from gateway.settings.policy import Allowance, Period

SECONDS = {"hour": 3600, "day": 86400, "month": 31 * 86400}
LONGEST_ABSENCE_S = 400 * 86400  # more than this is a clock that was wrong


class Ledger(msgspec.Struct, frozen=True):
    spent_bytes: float
    left_s: float
    wall_s: float  # when this was so


def opened(allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    return Ledger(0, bounds(allowance, billing_day, wall_s)[1] - wall_s, wall_s)


def resumed(ledger: Ledger, allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    absence_s = wall_s - ledger.wall_s
    if not 0 <= absence_s <= LONGEST_ABSENCE_S:
        absence_s = 0
    if absence_s >= ledger.left_s:
        return opened(allowance, billing_day, wall_s)
    return Ledger(ledger.spent_bytes, min(ledger.left_s - absence_s, SECONDS[allowance.period]), wall_s)


def rescheduled(ledger: Ledger, was: Period, allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    """Under another period or billing day. What was spent still counts, unless it was a longer period's."""
    began_s, ends_s = bounds(allowance, billing_day, wall_s)
    counts = SECONDS[was] <= SECONDS[allowance.period] and ledger.wall_s >= began_s
    return Ledger(ledger.spent_bytes if counts else 0, ends_s - wall_s, wall_s)


def advanced(ledger: Ledger, allowance: Allowance, billing_day: int, elapsed_s: float, wall_s: float) -> Ledger:
    if elapsed_s < ledger.left_s:
        return Ledger(ledger.spent_bytes, ledger.left_s - elapsed_s, wall_s)
    # After a clock jump, the period up to the next boundary is short, and gets only its share of the budget.
    began_s, ends_s = bounds(allowance, billing_day, wall_s)
    missed_s = max(0.0, wall_s - (elapsed_s - ledger.left_s) - began_s)
    return Ledger(allowance.size_bytes * missed_s / (ends_s - began_s), ends_s - wall_s, wall_s)


def bounds(allowance: Allowance, billing_day: int, wall_s: float) -> tuple[float, float]:
    """The start and end of the period, in UTC. A billing day past a month's end means its last day."""
    if allowance.period != "month":
        length_s = SECONDS[allowance.period]
        return wall_s - wall_s % length_s, wall_s - wall_s % length_s + length_s
    now = datetime.fromtimestamp(wall_s, timezone.utc)
    months = (divmod(now.year * 12 + now.month - 1 + step, 12) for step in (-1, 0, 1))
    days = [(year, month + 1, min(billing_day, calendar.monthrange(year, month + 1)[1])) for year, month in months]
    before, this, after = (calendar.timegm((*day, 0, 0, 0)) for day in days)
    return (this, after) if wall_s >= this else (before, this)
