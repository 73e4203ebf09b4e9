"""Decides what each column of a recording is: the time, the label, the group, a channel, or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.spec import ColumnNames
from gateway.inputs.sensor.values import STATES
from offramp.data.table import NUMBER, CsvTable
from offramp.kinds.sensor.dates import DATE, Times
from offramp.kinds.sensor.times import PLAIN_TIME_NAME, Clock, find_clock, some_cells

WEIGHT_COLUMN = "sample_weight"  # plain "weight" could be a channel
TEXT_LABEL_NAMES = ("class", "activity", "target")  # with numbers, these could be channels
# Names of columns that say who or what was measured, the best one to hold out by first.
SOURCE_NAMES = (
    "subject",
    "participant",
    "person",
    "user",
    "machine",
    "device",
    "node",
    "host",
    "sensor",
    "entity",
    "id",
)
ID_NAME = re.compile(rf"(?:{'|'.join(SOURCE_NAMES)})_?(?:id|name|no|number)?|.*_id")
MOST_SENSORS = 16  # a column "sensor" with more different numbers than this holds readings
FEWEST_RISES = 20  # a column that rises fewer times than this, and never falls, may still be a measurement


@dataclass(frozen=True)
class Wanted:
    """What the user or a bundle says about the columns."""

    names: ColumnNames = field(default_factory=ColumnNames)
    channels: tuple[str, ...] | None = None  # None: every column of numbers that is nothing else
    time_unit: str | None = None
    rate_hz: float | None = None

    def headings(self) -> list[str]:
        """Those that help to find the header."""
        named = (self.names.time, self.names.label, self.names.group)
        return [*(self.channels or ()), *filter(None, named), "label", "time", "group"]


@dataclass(frozen=True)
class Layout:
    clock: Clock | None
    label: str | None
    groups: tuple[str, ...]  # each combination of their values is a stream of its own
    numbers: tuple[str, ...]  # the columns that could be channels
    others: dict[str, str]  # the rest, each with what it holds


def find_layout(table: CsvTable, wanted: Wanted) -> Layout:
    """A column that `wanted` names is used where the table has it, because later files need not be like the first."""
    channels = set(map(plain_name, wanted.channels or ()))
    free = {plain_name(name): name for name in table.names if name and plain_name(name) not in channels}
    free.pop(WEIGHT_COLUMN, None)

    def take(given: str | None, usual: Sequence[str]) -> str | None:
        names = () if given == "" else (plain_name(given or ""), *usual)
        return next((free.pop(name) for name in names if name in free), None)

    def is_text(name: str) -> bool:
        return name in free and holds(table, free[name]) == "text"

    label = take(wanted.names.label, ["label", *filter(is_text, TEXT_LABEL_NAMES)])
    group = take(wanted.names.group, ["group"])
    chosen = take(wanted.names.time, [])
    candidates = [chosen] if chosen else [] if wanted.names.time == "" else list(free.values())
    clock = find_clock(table, candidates, bool(chosen), wanted.time_unit, wanted.rate_hz)
    rest = {name: holds(table, name) for name in free.values() if not clock or name not in clock.columns}

    groups = [group] if group else []
    if wanted.names.group != "" and {"ids", "text"} & set(rest.values()):
        groups = _with_sources(table, groups, rest, clock.read(table) if clock else None)
    others = {name: what for name, what in rest.items() if what != "numbers" and name not in groups}
    numbers = tuple(name for name in rest if name not in others and name not in groups)
    return Layout(clock, label, tuple(groups), numbers, others)


def holds(table: CsvTable, name: str) -> str:
    """What a column holds, in one word for the user. Only "numbers" can be a channel."""
    cells = some_cells(table, name)
    if not cells:
        return "empty"
    if PLAIN_TIME_NAME.fullmatch(plain_name(name)) or 2 * sum(bool(DATE.search(cell)) for cell in cells) > len(cells):
        return "times"
    if ID_NAME.fullmatch(plain_name(name)) and not _are_readings(name, cells):
        return "ids"
    numbers = sum(bool(NUMBER.fullmatch(cell)) or cell.lower() in STATES for cell in cells)
    return "numbers" if 2 * numbers >= len(cells) else "text"


def _are_readings(name: str, cells: Sequence[str]) -> bool:
    """For a column that is named like an id. `Id` is also a motor's current, and `sensor` an Arduino's only value."""
    if not all(map(NUMBER.fullmatch, cells)) or any(cell.count(".") > 1 for cell in cells):
        return False
    has_fractions = any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells)
    return (has_fractions or plain_name(name) == "sensor") and len(set(cells)) > MOST_SENSORS


def stream_names(table: CsvTable, groups: Sequence[str]) -> list[str]:
    if len(groups) < 2:
        return table.text(groups[0]) if groups else [""] * len(table)
    return [" ".join(values) for values in zip(*map(table.text, groups), strict=True)]


def steps_within(values: Times, streams: Sequence[str]) -> Times:
    """The change from each row to the next row of the same stream."""
    names = np.array(streams)
    order = np.argsort(names, kind="stable")
    steps: Times = np.diff(values[order])[names[order][1:] == names[order][:-1]]
    return steps


def separates(table: CsvTable, name: str, groups: Sequence[str], times: Times | None) -> bool:
    """Whether rows share their times, or go back in time, until they are told apart by this column."""
    if times is None or 2 * len(set(table.text(name))) > len(table):
        return False
    before, after = (steps_within(times, stream_names(table, by)) for by in (groups, [*groups, name]))
    return bool((before <= 0).any() and (after <= 0).sum() <= 0.6 * (before <= 0).sum())


def _takes_turns(cells: Sequence[str]) -> bool:
    """Whether a few values repeat in a fixed order, as when devices report one after another."""
    _, values, rows = np.unique(cells, return_inverse=True, return_counts=True)
    count = int((2 * rows >= rows.max()).sum())  # a device that is seldom heard does not change the order
    if not 1 < count <= len(cells) / 4:
        return False
    return bool(np.mean(values[1:] != values[:-1]) >= 0.8 and np.mean(values[count:] == values[:-count]) >= 0.5)


def counts_up(steps: Times) -> bool:
    """Whether a column with these steps is a row number, a running total or a clock. It may start again, rarely."""
    return bool((steps > 0).sum() >= max(FEWEST_RISES, 50 * (steps < 0).sum()))


def _with_sources(table: CsvTable, groups: list[str], columns: dict[str, str], times: Times | None) -> list[str]:
    """`groups`, and the other columns that tell people or devices apart."""

    def rank(name: str) -> int:
        return next(
            (at for at, word in enumerate(SOURCE_NAMES) if plain_name(name).startswith(word)), len(SOURCE_NAMES)
        )

    for name in sorted((name for name, what in columns.items() if what in ("ids", "text")), key=rank):
        cells = table.text(name)
        repeated_ids = columns[name] == "ids" and 4 * len(set(cells)) <= len(table)
        adds_streams = len(set(stream_names(table, [*groups, name]))) > len(set(stream_names(table, groups)))
        takes_turns = adds_streams and _takes_turns(cells)
        if (repeated_ids and not groups) or takes_turns or separates(table, name, groups, times):
            groups = [*groups, name]
    return groups


def channels_in(table: CsvTable, layout: Layout, count: int | None) -> tuple[str, ...]:
    """The columns of numbers. `count` is how many a model takes, where it does not name them."""
    found = layout.numbers
    if not found:
        others = ", ".join(f"{name} ({what})" for name, what in layout.others.items())
        raise OfframpError(
            f"{table.path}: no column of numbers{f', only {others:.200}' if others else ''}; the first row must name "
            "the channels, and the cells below it must hold plain numbers, with no units"
        )
    has_header = layout.label or (layout.clock and not layout.clock.columns[0][0].isdecimal())
    if all(NUMBER.fullmatch(name) for name in found) and found[0] != "0" and not has_header:
        raise OfframpError(f"{table.path}: no header; add a first row that names the columns")
    if count and len(found) > count:
        streams = stream_names(table, layout.groups)
        found = tuple(name for name in found if not counts_up(steps_within(table.numbers(name, STATES), streams)))
    if count and len(found) != count:
        what = f"{len(found)} columns of numbers ({', '.join(found[:12])})"
        raise OfframpError(f"{table.path}: {what}, and the model takes {count} channels")
    return found
