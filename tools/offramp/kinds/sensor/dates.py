"""Dates and times of day in a CSV file, as loggers and spreadsheets write them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import msgspec
import numpy as np
from dateutil import parser, tz
from numpy.typing import NDArray

from gateway.inputs.fields import NO_VALUE

Times = NDArray[np.float64]  # seconds; NaN where a row has none

DAY_S = 86_400
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d[-/ .]+{_MONTH}[-/ .,]+\d|{_MONTH}\.? +\d"
    r"|^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:T?\d{6}|(?:[0-2]\d[0-5]\d)?$)",  # 20270131 and longer
    re.IGNORECASE,
)
TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?:[.,:](\d+))?(?:\s*([ap])\.?m\b\.?)?", re.IGNORECASE)


class NotADate(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


def read_dates(cells: Sequence[str]) -> Times:
    """Seconds since 1970, or since the first midnight for times of day alone. Raises `NotADate`.

    01/02/2027 can be read in two ways. Only the steps between rows are used, so the way with smaller steps is taken.
    """
    try:
        return np.array([moment.timestamp() for moment in msgspec.convert(cells, list[datetime])])
    except (msgspec.ValidationError, OverflowError, ValueError, OSError):
        pass  # not all are ISO 8601, which is far quicker to read
    readings, errors = [], []
    for day_first in (True, False):
        try:
            readings.append(_read_all(cells, day_first))
        except NotADate as error:
            errors.append(error)
    if not readings:
        raise max(errors, key=lambda error: error.row)
    times = min(readings, key=lambda times: np.abs(np.diff(times[~np.isnan(times)])).max(initial=0))
    if not (times >= DAY_S).any():
        times[1:] += DAY_S * np.cumsum(np.diff(times) < -DAY_S / 2)  # each midnight that is passed
    return times


def _read_all(cells: Sequence[str], day_first: bool) -> Times:
    times = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            times[row] = math.nan if cell.lower() in NO_VALUE else _seconds(cell, day_first)
        except (ValueError, OverflowError, OSError):
            raise NotADate(row) from None
    return times


def _seconds(cell: str, day_first: bool) -> float:
    """The time of day is read here, so that the slow parser sees each day only once."""
    clock = TIME_OF_DAY.search(cell)
    if clock is None:
        return _date_s(cell, day_first)
    hours, minutes, seconds, fraction, half = clock.groups()
    if fraction and seconds is None:  # Excel shows only minutes and seconds where there is a fraction: 08:15.2
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
    since_midnight_s = 3600 * hour + 60 * int(minutes) + float(f"{seconds or 0}.{fraction or 0}")
    if clock[0] == cell:
        return since_midnight_s
    return _date_s(f"{cell[: clock.start()]}00:00:00{cell[clock.end() :]}", day_first) + since_midnight_s


@lru_cache(maxsize=1024)
def _date_s(text: str, day_first: bool) -> float:
    if not DATE.search(text):
        raise ValueError(text)
    year_first = text[:4].isdecimal()  # then the month is always next
    moment = parser.parse(text, dayfirst=day_first and not year_first, tzinfos=_zone)
    return moment.timestamp()


def _zone(name: str | None, offset_s: int | None) -> tz.tzoffset | None:
    """A zone that is only named, such as CET, is taken to be this machine's."""
    return None if offset_s is None else tz.tzoffset(name, offset_s)
