"""Finds a recording's time column, whatever its name, and works out its unit."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.fields import NO_VALUE, plain_name
from gateway.inputs.sensor.pace import RATE_TOLERANCE
from offramp.data.table import NUMBER, CsvTable
from offramp.kinds.sensor.dates import DATE, DAY_S, TIME_OF_DAY, NotADate, Times, read_dates

UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "days": float(DAY_S)}
TICKS_S = (1.0, 1e-3, 1e-6, 1e-9)
UNIT_WORDS = {
    word: UNITS_S[unit]
    for unit, words in {
        "s": "s sec secs seconds",
        "ms": "ms msec millis milliseconds",
        "us": "us \N{GREEK SMALL LETTER MU}s usec micros microseconds",
        "ns": "ns nsec nanos nanoseconds",
        "min": "min minutes",
        "h": "h hours",
    }.items()
    for word in words.split()
}
TIME_WORDS = {"time", "timestamp", "ts", "t", "date", "datetime", "elapsed", "uptime", "epoch"}
TIME_WORDS |= {"seconds", "ms", "millis", "milliseconds", "micros", "microseconds", "nanos"}
# A column with such a name is the time whatever it holds. With any other name, its values must show that.
PLAIN_TIME_NAME = re.compile(r"(?:time|timestamp|ts)_?[(\[]?(s|ms|us|ns)?[)\]]?")
FIRST_EPOCH_S, LAST_EPOCH_S = 1e9, 4.1e9  # 2001 to 2100
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
EXCEL_1970, EXCEL_2100 = 25_569, 73_051  # Excel counts days from 1900
CELLS_LOOKED_AT = 200
FIRST_ROWS = slice(3000)  # enough to tell what kind of clock a column is


@dataclass(frozen=True)
class Clock:
    """How a table's times are read."""

    columns: tuple[str, ...]  # one; or a date and a time of day; or three or more of `DATE_PARTS`
    dates: bool = False  # text, and not numbers
    unit_s: float | None = 1.0  # None: not known, and the numbers are left as they are
    start: float = 0.0  # the number that means 1970

    def read(self, table: CsvTable) -> Times:
        name = self.columns[-1]
        if not self.dates:
            times = (table.numbers(name) - self.start) * (self.unit_s or 1)
            return times.round(4) if self.start else times  # a count of days is never exact
        cells = table.text(name)
        if _is_dotted_time(name, cells[:1]):
            cells = [cell.replace(".", ":") for cell in cells]
        if len(self.columns) > 2:
            rows = zip(*map(table.text, self.columns), strict=True)
            cells = ["{}-{:0>2}-{:0>2} {:0>2}:{:0>2}:{:0>2}".format(*parts, 0, 0, 0) for parts in rows]
        elif len(self.columns) == 2:
            cells = [
                f"{day} {cell}" if cell else "" for day, cell in zip(table.text(self.columns[0]), cells, strict=True)
            ]
        try:
            return read_dates(cells)
        except NotADate as error:
            what = f'{name} is "{cells[error.row]:.40}", which is not a date'
            raise table.fault(error.row, f"{what}; write it in ISO 8601, as 2027-01-05T08:30:12") from None

    def __str__(self) -> str:
        unit = next((name for name, unit_s in UNITS_S.items() if unit_s == self.unit_s), "an unknown unit")
        return f"{' and '.join(self.columns)} ({'dates' if self.dates or self.start else f'in {unit}'})"


def find_clock(
    table: CsvTable, names: Sequence[str], chosen: bool = False, unit: str | None = None, rate_hz: float | None = None
) -> Clock | None:
    """The best time column among `names`. If the user has `chosen` the column, it need not look like one.

    `unit` is the user's choice, and `rate_hz` is the rate that a model expects, which can show the unit.
    """
    table = table.part(FIRST_ROWS)
    clocks = [clock for name in names if (clock := _clock_in(table, name, chosen, unit, rate_hz))]
    text = {clock.columns[0]: some_cells(table, clock.columns[0]) for clock in clocks if clock.dates}
    hours = [name for name, cells in text.items() if _is_dotted_time(name, cells) or not DATE.search(cells[0])]
    days = [name for name, cells in text.items() if name not in hours and not TIME_OF_DAY.search(cells[0])]
    if days and hours:
        clocks.insert(0, Clock((days[0], hours[0]), dates=True))
    clocks += _date_in_parts(table, names)

    def merit(clock: Clock) -> tuple[bool, int, bool]:
        distinct = len(set(zip(*map(table.text, clock.columns), strict=True)))
        named, known = bool(PLAIN_TIME_NAME.fullmatch(plain_name(clock.columns[-1]))), clock.unit_s is not None
        return named and known and distinct > 1, distinct, known

    best = max(clocks, key=merit, default=None)
    # One date on every row, such as the day of the export, says nothing about the readings.
    return best if best and (chosen or merit(best)[1] > 1 or not best.dates) else None


def some_cells(table: CsvTable, name: str) -> list[str]:
    """Cells that have a value, from all through a column."""
    for part in (table.part(slice(0, None, 1 + len(table) // CELLS_LOOKED_AT)), table):
        cells = [cell for cell in part.text(name) if cell.lower() not in NO_VALUE]
        if 2 * len(cells) >= CELLS_LOOKED_AT:
            break
    return cells[:: 1 + len(cells) // CELLS_LOOKED_AT]


def is_regular(steps: Times) -> bool:
    """Whether most of these steps, which are all above zero, are about the same."""
    usual = np.median(steps)
    return bool(np.mean((steps > usual / 2.5) & (steps < usual * 2.5)) >= 0.8)


def _date_in_parts(table: CsvTable, names: Sequence[str]) -> list[Clock]:
    """The clock that columns such as year, month, day and hour make together, if they do."""
    headings = {plain_name(name): name for name in names}
    parts = tuple(headings[part] for part in takewhile(headings.__contains__, DATE_PARTS))
    if len(parts) >= 3 and all(cell.isdecimal() for part in parts for cell in table.text(part)):
        return [Clock(parts, dates=True)]
    return []


def _is_dotted_time(name: str, cells: Sequence[str]) -> bool:
    """18.00.00 under the heading "time" is no date."""
    return plain_name(name) == "time" and all(re.fullmatch(r"\d\d?\.\d\d\.\d\d", cell) for cell in cells)


def _clock_in(table: CsvTable, name: str, chosen: bool, unit: str | None, rate_hz: float | None) -> Clock | None:
    cells = some_cells(table, name)
    plain = PLAIN_TIME_NAME.fullmatch(plain_name(name))
    certain = chosen or bool(plain)
    if 2 * sum(bool(DATE.search(cell) or TIME_OF_DAY.fullmatch(cell)) for cell in cells) > len(cells):
        return Clock((name,), dates=True)
    if not cells or 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) <= len(cells):
        return Clock((name,), dates=True) if certain and cells else None  # reading it names the first bad cell
    values = np.empty(0)
    with contextlib.suppress(OfframpError):  # raised again if the column is used
        values = table.numbers(name)
    values = values[~np.isnan(values)]
    steps = np.diff(values)
    if 2 * (steps < 0).sum() > (steps != 0).sum():  # the newest row is first
        steps = -steps
    rises = steps[steps > 0]
    if not certain and len(rises) < max(4 * (steps < 0).sum(), 3):
        return None
    if not len(values):
        return Clock((name,))

    words = re.findall(r"[^\W_]+", plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    words += [plain[1]] if plain and plain[1] else []
    named = certain or not TIME_WORDS.isdisjoint(words)
    if not named and not is_regular(rises):
        return None
    usual, step = float(np.median(values)), float(np.median(rises)) if len(rises) else math.nan
    stated_s = next((UNIT_WORDS[word] for word in reversed(words) if word in UNIT_WORDS), None) if named else None
    if unit and named:
        return Clock((name,), unit_s=UNITS_S[unit])
    if stated_s:
        return Clock((name,), unit_s=stated_s)
    for tick_s in TICKS_S:
        if FIRST_EPOCH_S <= usual * tick_s < LAST_EPOCH_S and (named or step * tick_s <= DAY_S):
            doubted = named and len(rises) and is_regular(rises) and _may_count_from_boot(step * tick_s, tick_s)
            if doubted and not _gives_rate(step * tick_s, rate_hz):
                break
            return Clock((name,), unit_s=tick_s)
    if EXCEL_1970 < usual < EXCEL_2100 and _counts_days(words, step):
        return Clock((name,), unit_s=DAY_S, start=EXCEL_1970)
    return Clock((name,), unit_s=_unit_of_count(name, step, rate_hz)) if named else None


def _may_count_from_boot(step_s: float, tick_s: float) -> bool:
    """Whether numbers that look like a date, with steps this long, could be a much finer count since a boot.

    Phones count nanoseconds, and after 12 days these look like microseconds since 1970, 20 s apart in place of 20 ms.
    """
    if tick_s == 1e-6:
        return 1.5 < step_s < 100 and abs(math.remainder(step_s, 30)) > 1
    return step_s > 3600 and abs(math.remainder(step_s, 1800)) > 60


def _gives_rate(step_s: float, rate_hz: float | None) -> bool:
    return 1 / RATE_TOLERANCE <= step_s * (rate_hz or 0) <= RATE_TOLERANCE


def _counts_days(words: Sequence[str], step: float) -> bool:
    """Whether numbers near 46,000 are Excel's dates. As seconds, such steps would be very short, or oddly chosen."""
    minutes = step * 1440
    in_minutes = any(abs(minutes - usual) < 0.02 * usual for usual in (2, 5, 10, 15, 20, 30, 60))
    return minutes < 1.02 or (in_minutes and round(step, 3) != round(step, 6)) or "date" in "".join(words)


def _unit_of_count(name: str, step: float, rate_hz: float | None) -> float | None:
    """The unit of a clock that starts anywhere. A step of 20 may be seconds or milliseconds, and is not guessed."""
    for tick_s in TICKS_S:
        if _gives_rate(step * tick_s, rate_hz):
            return tick_s
    if not step >= 1 or rate_hz:
        return 1.0
    in_round_seconds = step == 1 or (step % 30 == 0 and DAY_S % step == 0)
    return 1.0 if in_round_seconds and plain_name(name) == "time" else None
