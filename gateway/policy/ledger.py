"""What has been spent in the billing period, and how long the period has left.

A period runs down in running time, so setting the clock neither refills a budget nor holds one back. The wall clock is
asked only how long the gateway was off, and where the next boundary lies. A board with no clock battery starts on an
old time, so how long it was off may only show later, when its clock is set.
"""

import calendar
from datetime import datetime, timezone

import msgspec
from msgspec.structs import replace

from gateway.settings.policy import Allowance, Period

SECONDS = {"hour": 3600, "day": 86400, "month": 31 * 86400}
LONGEST_ABSENCE_S = 400 * 86400  # more than this is a clock that was wrong
CLOCK_JUMP_S = 60  # a smaller difference between two clocks is drift


class Ledger(msgspec.Struct, frozen=True):
    spent_bytes: float
    left_s: float
    wall_s: float  # the date of these figures
    behind_s: float = 0  # how far the clock has gone back. Its return is not time that has passed.
    spent_at_start_bytes: float | None = None  # until the clock is first set forward after a restart


def opened(allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    return Ledger(0, bounds(allowance, billing_day, wall_s)[1] - wall_s, wall_s)


def estimated(allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    """In place of a ledger that was lost: the time that has passed is taken to have used its share."""
    began_s, ends_s = bounds(allowance, billing_day, wall_s)
    return Ledger(allowance.size_bytes * (wall_s - began_s) / (ends_s - began_s), ends_s - wall_s, wall_s)


def resumed(ledger: Ledger, allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    ledger = replace(ledger, left_s=min(ledger.left_s, SECONDS[allowance.period]))
    ledger, absence_s = _clock_moved(ledger, wall_s - ledger.wall_s)
    ledger = _after_absence(replace(ledger, wall_s=wall_s), allowance, billing_day, absence_s, spent_since_bytes=0)
    return replace(ledger, spent_at_start_bytes=ledger.spent_bytes)


def _clock_moved(ledger: Ledger, step_s: float) -> tuple[Ledger, float]:
    """Also gives the part of the step that can be time for which the gateway was off."""
    if step_s < 0:
        return replace(ledger, behind_s=ledger.behind_s - step_s), 0
    if step_s >= ledger.behind_s - CLOCK_JUMP_S:  # the clock has been put right
        ledger, step_s = replace(ledger, behind_s=0), max(0.0, step_s - ledger.behind_s)
    return ledger, step_s if step_s <= LONGEST_ABSENCE_S else 0


def _after_absence(
    ledger: Ledger, allowance: Allowance, billing_day: int, absence_s: float, spent_since_bytes: float
) -> Ledger:
    if absence_s < ledger.left_s:
        return replace(ledger, left_s=ledger.left_s - absence_s)
    return replace(ledger, spent_bytes=spent_since_bytes, left_s=opened(allowance, billing_day, ledger.wall_s).left_s)


def rescheduled(ledger: Ledger, was: Period, allowance: Allowance, billing_day: int, wall_s: float) -> Ledger:
    """Under another period or billing day. What was spent still counts, unless it was a longer period's."""
    began_s, ends_s = bounds(allowance, billing_day, wall_s)
    counts = SECONDS[was] <= SECONDS[allowance.period] and ledger.wall_s >= began_s
    return Ledger(ledger.spent_bytes if counts else 0, ends_s - wall_s, wall_s)


def advanced(ledger: Ledger, allowance: Allowance, billing_day: int, elapsed_s: float, wall_s: float) -> Ledger:
    jump_s, ledger = wall_s - ledger.wall_s - elapsed_s, replace(ledger, wall_s=wall_s)
    if abs(jump_s) > CLOCK_JUMP_S:
        ledger, absence_s = _clock_moved(ledger, jump_s)
        if absence_s and ledger.spent_at_start_bytes is not None:
            spent_since_bytes = ledger.spent_bytes - ledger.spent_at_start_bytes
            ledger = _after_absence(ledger, allowance, billing_day, absence_s, spent_since_bytes)
            ledger = replace(ledger, spent_at_start_bytes=None)
    if elapsed_s < ledger.left_s:
        return replace(ledger, left_s=ledger.left_s - elapsed_s)
    # After a clock jump, the period up to the next boundary is short, and gets only its share of the budget.
    began_s, ends_s = bounds(allowance, billing_day, wall_s)
    missed_s = max(0.0, wall_s - (elapsed_s - ledger.left_s) - began_s)
    spent_bytes = allowance.size_bytes * missed_s / (ends_s - began_s)
    at_start_bytes = None if ledger.spent_at_start_bytes is None else spent_bytes
    return Ledger(spent_bytes, ends_s - wall_s, wall_s, ledger.behind_s, at_start_bytes)


def if_clock_returned(ledger: Ledger, unjumped: Ledger) -> Ledger:
    """A clock that is back in the period of `unjumped` has shown that its jump forward was no absence."""
    absence_s = ledger.wall_s - unjumped.wall_s
    if not -CLOCK_JUMP_S < absence_s < unjumped.left_s:
        return ledger
    left_s = unjumped.left_s - max(0.0, absence_s)
    return replace(ledger, spent_bytes=unjumped.spent_bytes, left_s=left_s, behind_s=unjumped.behind_s)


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
