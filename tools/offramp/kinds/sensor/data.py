"""Sensor DATA: CSV files with a column for each channel, cut into windows as a gateway would cut them."""

import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.sensor.spec import SensorInput
from gateway.inputs.sensor.values import no_reading
from gateway.inputs.sensor.windows import ReadingStream, Windowing
from offramp.data.example import Example
from offramp.data.files import DECISIONS_FILE, SPLITS
from offramp.data.spelling import label_key, one_spelling
from offramp.kinds.sensor.rows import Block, read_rows

SUFFIXES = (".csv", ".tsv")
# Windows with fewer different values than this can be equal by chance, as when a plug reports 0 W for an hour.
DISTINCTIVE_VALUES = 16


def read_recordings(path: Path, spec: SensorInput) -> list[Example]:
    """The windows that lie within one label. A file with no label column gives all of its windows."""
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


def labelled_windows(files: Iterable[Iterable[Block]], spec: SensorInput, path: Path) -> list[Example]:
    examples: list[Example] = []
    faults = []
    for blocks in files:
        found = list(_windows(blocks, spec, by_label=True))
        examples += [example for example in found if example.fault is None]
        if refused := [example for example in found if example.fault]:
            faults.append(f"{refused[0].file}, row {refused[0].row}: {refused[0].fault}")
            faults[-1] += f" (and {len(refused) - 1} more)" if len(refused) > 1 else ""
    if not examples:
        short = f"{path}: no window fills; it takes {spec.length} labelled readings in a row, of one class, with no gap"
        raise OfframpError(faults[0] if faults else short)
    for fault in faults:
        click.echo(f"skipped {fault}", err=True)
    if all(example.label is None for example in examples) and (labels := _labels_from_paths(examples, path)):
        examples = [replace(example, label=labels[example.file], label_is_guess=True) for example in examples]
    return one_spelling(examples)


def _labels_from_paths(examples: Sequence[Example], data: Path) -> dict[Path, str | None] | None:
    """Each file's label: its folder, or else what comes before the first dot of a name such as `walk.3.csv`."""
    files = dict.fromkeys(example.file for example in examples)
    folders = {
        file: [part for part in file.relative_to(data).parts[:-1] if part.lower() not in SPLITS] for file in files
    }
    # Folders that hold everything name no class, unless there is nothing else to go by.
    while len({tuple(parts[:1]) for parts in folders.values()}) == 1 and all(
        len(parts) > 1 or (parts and _label_in_name(file)) for file, parts in folders.items()
    ):
        folders = {file: parts[1:] for file, parts in folders.items()}
    labels = {file: parts[0] if parts else _label_in_name(file) for file, parts in folders.items()}
    return labels if any(labels.values()) else None


def _label_in_name(file: Path) -> str | None:
    label, dot, _ = file.stem.partition(".")
    return label if dot else None


def _windows(blocks: Iterable[Block], spec: SensorInput, by_label: bool) -> Iterator[Example]:
    """Each group is a device. A window that a gateway would refuse has a `fault`, and so has a run of bad rows."""
    shape = Windowing(spec)
    size = shape.reading_bytes
    streams: dict[str, tuple[ReadingStream, deque[int]]] = {}
    last_labels: dict[str, str] = {}
    was_usable = True
    history = 0  # a checksum of the file's readings so far
    for block in blocks:
        with np.errstate(over="ignore"):
            readings = block.readings.astype("<f4")
        data, finite = readings.tobytes(), np.isfinite(readings)
        times = [None] * len(finite) if block.times is None else [t if t == t else None for t in block.times.tolist()]
        labels = block.labels if by_label else None
        for at, (group, time, usable) in enumerate(
            zip(block.groups, times, np.all(finite, axis=1).tolist(), strict=True)
        ):
            stream, rows = streams.get(group) or streams.setdefault(
                group, (ReadingStream(shape), deque(maxlen=spec.length))
            )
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
                reading = data[at * size : (at + 1) * size]
                history = zlib.crc32(reading, history)
                for window in stream.add(reading, time):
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
                        context=b"" if _is_distinctive(window.data) else struct.pack("<Id", history, time or 0),
                    )
            else:
                stream.restart()
                if was_usable or spec.length == 1:
                    fault = str(no_reading(block.channels, finite[at].tolist()))
                    yield Example(block.file, label, content=b"", row=rows[-1], fault=fault)
            was_usable = usable


def _is_distinctive(window: bytes) -> bool:
    return len(set(memoryview(window).cast("I"))) >= DISTINCTIVE_VALUES
