"""One CSV file's rows, as blocks of readings with their times, labels and groups."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gateway.errors import OfframpError
from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.values import STATES
from offramp.data.table import CsvTable, read_blocks
from offramp.kinds.sensor.columns import WEIGHT_COLUMN, Layout, Wanted, channels_in, find_layout, holds, stream_names
from offramp.kinds.sensor.long_form import long_form_columns, may_be_long_form, widened
from offramp.kinds.sensor.times import FIRST_ROWS, PLAIN_TIME_NAME, UNIT_WORDS

MOST_UNIT_ROWS = 3


@dataclass(frozen=True)
class Block:
    """Rows of one file. A reading or time that is missing is NaN, and a label or group is empty."""

    file: Path
    first_row: int
    channels: tuple[str, ...]
    readings: NDArray[np.float64]  # [rows, channels]; float32 would hide the steps of a large counter
    times: NDArray[np.float64] | None
    labels: list[str] | None
    groups: list[str]
    weights: NDArray[np.float64] | None
    layout: Layout


def read_rows(file: Path, spec: SensorInput | None = None) -> Iterator[Block]:
    """The columns for `spec`, or with none, every column of numbers."""
    if spec is None:
        return read_columns(file, Wanted())
    channels = None if spec.numbered else spec.channels
    return read_columns(file, Wanted(spec.columns, channels, rate_hz=spec.rate_hz), len(spec.channels))


def read_columns(file: Path, wanted: Wanted, count: int | None = None) -> Iterator[Block]:
    """`count` is how many channels a model takes."""
    first, others, layout = _open(file, wanted)
    channels = wanted.channels
    if channels is None:
        by_number = count and "0" in first
        channels = tuple(map(str, range(count or 0))) if by_number else channels_in(first, layout, count)
    first_row = 0
    for table in chain([first], others):
        readings = np.stack([table.numbers(name, STATES) for name in channels], axis=1)
        times = layout.clock.read(table) if layout.clock else None
        labels = table.text(layout.label) if layout.label else None
        groups = stream_names(table, layout.groups)
        yield Block(file, first_row, channels, readings, times, labels, groups, _weights(table), layout)
        first_row += len(table)


def _open(file: Path, wanted: Wanted) -> tuple[CsvTable, Iterable[CsvTable], Layout]:
    """The first block of rows, the others, and their layout. A file that must be reordered is read whole."""
    blocks = _without_unit_rows(read_blocks(file, wanted.headings()))
    first = next(blocks)
    if not len(first):
        raise OfframpError(f"{file}: it has a header and no rows")
    if may_be_long_form(first):
        first = _joined(first, blocks)
    layout = find_layout(first, wanted)
    if may_be_long_form(first) and (columns := long_form_columns(first, layout, wanted)):
        return _from_long_form(first, layout, *columns)
    if layout.clock:
        steps = np.diff(layout.clock.read(first.part(FIRST_ROWS)))
        if (steps < 0).sum() > max(4 * (steps > 0).sum(), 2):  # the newest row is first
            return _joined(first, blocks).part(slice(None, None, -1)), (), layout
    return first, blocks, layout


def _joined(first: CsvTable, others: Iterable[CsvTable]) -> CsvTable:
    for table in others:
        first.rows.extend(table.rows)
        first.lines.extend(table.lines)
    return first


def _without_unit_rows(blocks: Iterator[CsvTable]) -> Iterator[CsvTable]:
    """Loggers and oscilloscopes write rows of units below the header. The time's unit is added to its heading."""
    first = next(blocks)
    top = first.rows[: MOST_UNIT_ROWS + 1]
    units = list(takewhile(lambda row: not any(re.match(r"[-+.\s]*\d", cell) for cell in row), top))
    if not units or len(units) == len(top):
        yield from chain([first], blocks)
        return

    def with_unit(name: str, cell: str) -> str:
        unit = plain_name(cell).strip("()[]")
        return f"{name} ({unit})" if PLAIN_TIME_NAME.fullmatch(plain_name(name)) and unit in UNIT_WORDS else name

    names = tuple(map(with_unit, first.names, units[0]))
    for table in chain([first.part(slice(len(units), None))], blocks):
        yield replace(table, names=names)


def _from_long_form(
    table: CsvTable, layout: Layout, name: str, value: str
) -> tuple[CsvTable, Iterable[CsvTable], Layout]:
    wide, groups = widened(table, layout, name, value)
    found = {channel: holds(wide, channel) for channel in dict.fromkeys(filter(None, table.text(name)))}
    unused = layout.others | dict.fromkeys((*layout.numbers, *layout.groups), "not a value")
    others = {column: what for column, what in unused.items() if plain_name(column) not in (name, value)}
    others = {column: what for column, what in (others | found).items() if what != "numbers" and column not in groups}
    numbers = tuple(channel for channel, what in found.items() if what == "numbers")
    return wide, (), replace(layout, groups=groups, numbers=numbers, others=others)


def _weights(table: CsvTable) -> NDArray[np.float64] | None:
    if WEIGHT_COLUMN not in table:
        return None
    weights = np.nan_to_num(table.numbers(WEIGHT_COLUMN), nan=1)
    for row in np.flatnonzero(weights <= 0).tolist():
        raise table.fault(row, f"{WEIGHT_COLUMN} is {weights[row]:g}, and must be above zero")
    return weights
