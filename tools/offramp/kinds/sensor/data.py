"""Sensor DATA: CSV files with a column for each channel, cut into windows as a gateway would cut them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from gateway.errors import OfframpError
from gateway.inputs.fields import NO_VALUE, not_a_time, plain_name, seconds_of
from gateway.inputs.sensor.payloads import TIME_NAMES
from gateway.inputs.sensor.spec import Readings, SensorInput
from gateway.inputs.sensor.values import no_reading
from gateway.inputs.sensor.windows import Stream, Windowing
from offramp.data.example import Example
from offramp.data.files import DECISIONS_FILE
from offramp.data.spelling import label_key, one_spelling
from offramp.data.table import THOUSANDS_MARK, Table, read_blocks

SUFFIXES = (".csv", ".tsv")
WEIGHT_COLUMN = "sample_weight"  # plain "weight" could be a channel
TIME_COLUMN = re.compile(rf"(?:{'|'.join(TIME_NAMES)})_?[(\[]?(s|ms|us|ns)?[)\]]?")
UNITS_S = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
NUMBER = re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:[\d.,]|{THOUSANDS_MARK.pattern})*\d(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Block:
    """Rows of one file. A reading or time that is missing is NaN, and a label or group is empty."""

    file: Path
    first_row: int
    channels: tuple[str, ...]
    readings: Readings
    times: NDArray[np.float64] | None
    labels: list[str] | None
    groups: list[str]
    weights: NDArray[np.float64] | None = None


def read_recordings(path: Path, spec: SensorInput) -> list[Example]:
    """The windows that lie within one label. A file with no `label` column gives all of its windows."""
    return labelled_windows((read_rows(file, spec) for file in recording_files(path)), spec, path)


def read_recording(file: Path, spec: SensorInput) -> Iterator[Example]:
    """Every window, whatever the labels say, as a gateway that was sent the rows would make them."""
    found = False
    for example in _windows(read_rows(file, spec), spec, by_label=False):
        found = True
        yield example
    if not found:
        raise OfframpError(f"{file}: no window fills; the model takes {spec.length} readings in a row, with no gap")


def recording_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES and file.is_file()]
    # Editors and archivers leave hidden copies.
    files = [file for file in found if not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)]
    files = [file for file in files if file != path / DECISIONS_FILE] or files
    if not files:
        raise OfframpError(f"{path}: no CSV file here; see docs/sensors.md for the layout of sensor DATA")
    return files


def read_rows(file: Path, spec: SensorInput | None = None) -> Iterator[Block]:
    """The columns for `spec`, or with none, every column of numbers."""
    channels = None if spec is None else spec.channels
    first_row = 0
    for table in read_blocks(
        file, (*(() if spec is None or spec.numbered else spec.channels), "label", "time", "group")
    ):
        if not first_row and (spec is None or (spec.numbered and "0" not in table)):
            channels = _channels(table, spec)
        assert channels is not None
        with np.errstate(over="ignore"):
            readings = np.stack([table.numbers(name) for name in channels], axis=1).astype("<f4")
        labels = table.text("label") if "label" in table else None
        groups = table.text("group") if "group" in table else [""] * len(table)
        yield Block(file, first_row, channels, readings, _times(table), labels, groups, _weights(table))
        first_row += len(table)


def _channels(table: Table, spec: SensorInput | None) -> tuple[str, ...]:
    others = ("", "label", "group", WEIGHT_COLUMN)
    names = [
        name for name in table.names if plain_name(name) not in others and not TIME_COLUMN.fullmatch(plain_name(name))
    ]
    found = tuple(name for name in names if any(NUMBER.fullmatch(cell) for cell in table.text(name)))
    if not found:
        raise OfframpError(f"{table.path}: no column of numbers; the first row must name the channels")
    if all(NUMBER.fullmatch(name) for name in found) and found[0] != "0":
        raise OfframpError(f"{table.path}: no header; add a first row that names the columns")
    if spec and len(found) != len(spec.channels):
        what = f"{len(found)} columns of numbers ({', '.join(found[:12])})"
        raise OfframpError(f"{table.path}: {what}, and the model takes {len(spec.channels)} channels")
    return found


def _weights(table: Table) -> NDArray[np.float64] | None:
    if WEIGHT_COLUMN not in table:
        return None
    weights = np.nan_to_num(table.numbers(WEIGHT_COLUMN), nan=1)
    for row in np.flatnonzero(weights <= 0).tolist():
        raise table.fault(row, f"{WEIGHT_COLUMN} is {weights[row]:g}, and must be above zero")
    return weights


def _times(table: Table) -> NDArray[np.float64] | None:
    column = next(filter(None, (TIME_COLUMN.fullmatch(plain_name(name)) for name in table.names)), None)
    if column is None:
        return None
    cells: Sequence[object] = table.text(column[0])
    if NUMBER.fullmatch(next(filter(None, map(str, cells)), "0")):
        times = table.numbers(column[0]) * UNITS_S.get(column[1], 1)
        if not (np.abs(times) >= 1e12).any():
            return times
        cells = ["" if time != time else time for time in times.tolist()]
    times = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            times[row] = np.nan if str(cell).lower() in NO_VALUE else seconds_of(cell)
        except ValueError:
            raise table.fault(row, not_a_time(column[0], cell)) from None
    return times


def labelled_windows(files: Iterable[Iterable[Block]], spec: SensorInput, path: Path) -> list[Example]:
    examples, faults = [], []
    for blocks in files:
        found = list(_windows(blocks, spec, by_label=True))
        examples += [example for example in found if example.fault is None]
        if refused := [example for example in found if example.fault]:
            faults.append(f"{refused[0].file}, row {refused[0].row}: {refused[0].fault}")
            faults[-1] += f" (and {len(refused) - 1} more)" if len(refused) > 1 else ""
    if not examples:
        short = f"{path}: no row has a label, or none lasts for a window of {spec.length} readings with no gap"
        raise OfframpError(faults[0] if faults else short)
    for fault in faults:
        click.echo(f"skipped {fault}", err=True)
    return one_spelling(examples)


def _windows(blocks: Iterable[Block], spec: SensorInput, by_label: bool) -> Iterator[Example]:
    """Each group is a device. A window that a gateway would refuse has a `fault`, and so has a run of bad rows."""
    shape = Windowing(spec)
    size = shape.reading_bytes
    streams: dict[str, tuple[Stream, deque[int]]] = {}
    last_labels: dict[str, str] = {}
    was_usable = True
    for block in blocks:
        data, finite = block.readings.tobytes(), np.isfinite(block.readings)
        times = [None] * len(finite) if block.times is None else [t if t == t else None for t in block.times.tolist()]
        labels = block.labels if by_label else None
        for at, (group, time, usable) in enumerate(
            zip(block.groups, times, np.all(finite, axis=1).tolist(), strict=True)
        ):
            stream, rows = streams.get(group) or streams.setdefault(group, (Stream(shape), deque(maxlen=spec.length)))
            label = None
            if labels is not None:
                label = labels[at]
                if label != last_labels.get(group) and label_key(label) != label_key(last_labels.get(group, "")):
                    stream.restart()
                last_labels[group] = label
                if not label:
                    continue
            rows.append(block.first_row + at)
            if usable:
                for window in stream.add(data[at * size : (at + 1) * size], time):
                    row = rows[0] if window.data else rows[-1]
                    yield Example(
                        block.file,
                        label,
                        group or None,
                        1.0 if block.weights is None else float(block.weights[at]),
                        content=window.data,
                        row=row,
                        device=group or block.file.stem,
                        fault=window.fault,
                    )
            else:
                stream.restart()
                if was_usable or spec.length == 1:
                    fault = str(no_reading(block.channels, finite[at].tolist()))
                    yield Example(block.file, label, content=b"", row=rows[-1], fault=fault)
            was_usable = usable
