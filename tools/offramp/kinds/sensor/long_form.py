"""Tables with one row for each value, as Home Assistant and InfluxDB export them, get a column for each channel."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.channels import ABSENT
from gateway.inputs.sensor.rounds import Round
from gateway.inputs.sensor.values import STATES
from offramp.data.table import CsvTable
from offramp.kinds.sensor.columns import MOST_SENSORS, Layout, Wanted, counts_up, separates, steps_within, stream_names

VALUE_NAMES = ("_value", "state", "value", "reading", "val")
EXPORT_NAMES = ("entity_id", "_field")  # these always name a channel
# Those that name a quantity come before those that may also name a device.
_CHANNEL_WORDS = (
    *("measurement", "metric", "field", "variable", "parameter", "quantity", "property", "attribute", "pollutant"),
    *("channel", "signal", "series", "type", "sensor_type", "sensor", "name", "key", "tag", "topic", "feed", "item"),
)
CHANNEL_NAMES = (
    *EXPORT_NAMES,
    "_measurement",
    *(word + ending for word in _CHANNEL_WORDS for ending in ("", "_name", "name", "_id", "id")),
)
MOST_CHANNELS = 256


def may_be_long_form(table: CsvTable) -> bool:
    """By its headings alone: the first rows of a file that is sorted by channel hold only one channel."""
    headings = set(map(plain_name, table.names))
    return not headings.isdisjoint(VALUE_NAMES) and not headings.isdisjoint(CHANNEL_NAMES)


def long_form_columns(table: CsvTable, layout: Layout, wanted: Wanted) -> tuple[str, str] | None:
    """The column that names each row's channel and the column of its value; None for an ordinary table."""
    value = next(name for name in VALUE_NAMES if name in table)
    if wanted.channels and all(name in table for name in wanted.channels):
        return None
    taken = {plain_name(name or "") for name in (wanted.names.group, layout.label)}
    taken |= {plain_name(name) for name in layout.numbers if not _could_number_channels(table.text(name))}
    known = [name for name in CHANNEL_NAMES if name in table and name not in taken]
    exported = [name for name in known if name in EXPORT_NAMES]
    varying = [name for name in known if len(set(table.text(name))) > 1]
    varying = [name for name in varying if not any(_is_finer(table, other, name) for other in varying)]
    listed = [name for name in known if plain_name(table.text(name)[0]) in map(plain_name, wanted.channels or ())]
    if not (names := listed or varying or exported):
        return None
    others = [name for name in layout.numbers if plain_name(name) not in (value, *known)]
    return None if not exported and any(_is_measured(table, name, names[0]) for name in others) else (names[0], value)


def _could_number_channels(cells: list[str]) -> bool:
    """A column of numbers named `signal` or `channel` may hold readings itself."""
    return len(set(cells)) <= MOST_SENSORS and all(map(str.isdecimal, cells))


def _is_finer(table: CsvTable, column: str, other: str) -> bool:
    """Whether `column` tells apart all the rows that `other` does, and more, as a sensor's name beside its type."""
    cells, other_cells = table.text(column), table.text(other)
    return len(set(zip(cells, other_cells, strict=True))) == len(set(cells)) > len(set(other_cells))


def _is_measured(table: CsvTable, column: str, name_column: str) -> bool:
    """False for numbers that only describe a row, such as its number, a quality code or a latitude."""
    steps = steps_within(table.numbers(column, STATES), table.text(name_column))
    return not counts_up(steps) and (np.abs(steps) > 0).sum() > 0.05 * len(steps)


def widened(table: CsvTable, layout: Layout, name_column: str, value_column: str) -> tuple[CsvTable, tuple[str, ...]]:
    """The whole table with a column for each channel, and the columns that tell its streams apart.

    Values become readings as they do in a gateway that gets each channel on its own topic.
    """
    if layout.clock is None:
        raise OfframpError(f'{table.path}: each row has one value, named by "{name_column}", so it needs a time column')
    times, names, values = layout.clock.read(table), table.text(name_column), table.text(value_column)
    places = {name: at for at, name in enumerate(dict.fromkeys(filter(None, names)))}
    if len(places) > MOST_CHANNELS:
        raise OfframpError(f'{table.path}: "{name_column}" names over {MOST_CHANNELS} channels; export fewer')
    groups: list[str] = []
    for name in layout.groups:
        if name_column != plain_name(name) and _holds_whole_readings(table, name, names):
            groups.append(name)
    for name in layout.others:
        if separates(table, name, [name_column, *groups], times):
            groups.append(name)

    # A coarse clock gives one channel several values at one time, so their order counts too.
    moments: dict[tuple[str, float, int], list[int]] = defaultdict(list)
    seen: Counter[tuple[str, float, str]] = Counter()
    for row, (stream, time, name) in enumerate(zip(stream_names(table, groups), times.tolist(), names, strict=True)):
        if name and not math.isnan(time):
            moments[stream, time, seen[stream, time, name]].append(row)
            seen[stream, time, name] += 1

    kept = [name for name in (*layout.clock.columns, layout.label, *groups) if name]
    cells = list(zip(*map(table.text, kept), strict=True))
    wide = replace(table, names=(*kept, *places), rows=[], lines=[])
    rounds: dict[str, Round] = defaultdict(lambda: Round(len(places)))
    last_row: dict[str, int] = {}

    def add(reading: Sequence[object], row: int) -> None:
        wide.rows.append([*cells[row], *("" if value is ABSENT else str(value) for value in reading)])
        wide.lines.append(table.lines[row])

    for (stream, *_), rows in sorted(moments.items()):
        sent = [ABSENT] * len(places)
        for row in rows:
            sent[places[names[row]]] = values[row]
        if rounds[stream].would_repeat(sent):
            add(rounds[stream].close(0, math.inf), last_row[stream])
        for reading in rounds[stream].update(sent, 0, math.inf, at_once=False):
            add(reading, rows[-1])
        last_row[stream] = rows[-1]
    for stream, unfinished in rounds.items():
        if unfinished.began_s < math.inf:
            add(unfinished.close(0, math.inf), last_row[stream])
    return wide, tuple(groups)


def _holds_whole_readings(table: CsvTable, column: str, names: list[str]) -> bool:
    """False for a column that only goes with the channel, such as its unit: no channel has two of its values."""
    return len(set(zip(table.text(column), names, strict=True))) > len(set(names)) or plain_name(column) == "group"
