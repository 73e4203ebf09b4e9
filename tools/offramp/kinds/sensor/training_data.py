"""Reads sensor DATA for `train`, which has no bundle yet to say what the channels, the rate and the window are."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gateway.errors import UsageError
from gateway.inputs.fields import plain_name
from gateway.inputs.sensor.spec import MAX_WINDOW, SensorInput
from offramp.calibration.progress import note
from offramp.data.example import Example
from offramp.data.table import read_blocks
from offramp.kinds.sensor.columns import Wanted, counts_up, steps_within
from offramp.kinds.sensor.data import labelled_windows, recording_files
from offramp.kinds.sensor.dates import Times
from offramp.kinds.sensor.measure import rate_hz, usual_window, with_units
from offramp.kinds.sensor.rows import Block, read_columns

LABEL_WORD = re.compile("label|class|activity|target")
MOST_CLASS_CODES = 100


def read_for_training(
    data: Path, wanted: Wanted, window: int | None, teacher: SensorInput | None
) -> tuple[SensorInput, list[Example]]:
    """A sample's bytes name no channels, so a student must lay them out as its teacher does."""
    if teacher:
        wanted, window = _as_teacher(wanted, window, teacher), teacher.length
    first, *others = recording_files(data)
    _check_named_columns(first, wanted, teacher)
    files = [list(read_columns(first, wanted, len(teacher.channels) if teacher else None))]
    found = files[0][0].channels
    files += [list(read_columns(file, replace(wanted, channels=found))) for file in others]
    unfit = {} if wanted.channels or teacher else _unfit_channels([block for blocks in files for block in blocks])
    files = [[_without(block, unfit) for block in blocks] for blocks in files]
    _describe(files[0][0], unfit)

    all_blocks = [block for blocks in files for block in blocks]
    rate = _rate(all_blocks, window)
    if window is None and rate is None:
        raise UsageError("--window: say how many readings make a sample; DATA has no regular times to go by")
    length = window or usual_window(rate or 0, all_blocks)
    if length > MAX_WINDOW:
        raise UsageError(f"--window: at most {MAX_WINDOW} readings")
    spec = SensorInput(files[0][0].channels, length if length > 1 else None, rate_hz=rate, columns=wanted.names)
    examples = labelled_windows(files, spec, data)
    if not teacher and not any(blocks[0].layout.label for blocks in files):
        _check_labels_from_paths(all_blocks, examples[0], wanted)
    return with_units(spec, examples), examples


def _as_teacher(wanted: Wanted, window: int | None, teacher: SensorInput) -> Wanted:
    if window not in (None, teacher.length):
        raise UsageError(f"--window: the teacher takes windows of {teacher.length}, and its student must too")
    if wanted.channels and not teacher.is_laid_out_as(SensorInput(wanted.channels, teacher.window)):
        raise UsageError(f"--channels: the teacher takes {', '.join(teacher.channels)}, and its student must too")
    channels = wanted.channels if teacher.numbered else teacher.channels
    names = teacher.columns if wanted.names == Wanted().names else wanted.names
    return replace(wanted, names=names, channels=channels, rate_hz=teacher.rate_hz)


def _check_named_columns(file: Path, wanted: Wanted, teacher: SensorInput | None) -> None:
    """Other commands do without a named column that is missing. Here it is most likely a typing mistake."""
    if teacher and wanted.names == teacher.columns:
        return
    table = next(read_blocks(file, wanted.headings(), 1))
    for option, name in (("time", wanted.names.time), ("label", wanted.names.label), ("group", wanted.names.group)):
        if name and name not in table:
            columns = ", ".join(filter(None, table.names))
            raise UsageError(f'--{option}-column: {file} has no "{name}" column; it has {columns}')


def _unfit_channels(blocks: list[Block]) -> dict[str, str]:
    """The columns of numbers that a model must not learn from, each with the reason."""

    def steps(at: int) -> Times:
        return np.concatenate([steps_within(block.readings[:, at], block.groups) for block in blocks])

    channels = blocks[0].channels
    counters = [name for at, name in enumerate(channels) if counts_up(steps(at))]
    if len(counters) == len(channels):
        raise UsageError(f"{blocks[0].file}: {', '.join(counters)} only count up; to train on them, give --channels")
    unfit = dict.fromkeys(counters, "only counts up")
    labels = [label for block in blocks for label in block.labels or [""] * len(block.groups)]
    for name, codes in _class_codes(blocks).items():
        pairs = {(label, code) for label, code in zip(labels, codes, strict=True) if label}
        is_label = len(pairs) == len({label for label, _ in pairs}) == len({code for _, code in pairs}) > 1
        if is_label and len(unfit) + 1 < len(channels):
            unfit[name] = "the label as a number"
    return unfit


def _class_codes(blocks: list[Block]) -> dict[str, list[float]]:
    """The channels that are named like a label and hold a few whole numbers, with their values."""
    found = {}
    for at, name in enumerate(blocks[0].channels):
        if LABEL_WORD.search(plain_name(name)):
            values = np.nan_to_num(np.concatenate([block.readings[:, at] for block in blocks]))
            if (values == values.round()).all() and len(np.unique(values)) <= MOST_CLASS_CODES:
                found[name] = values.tolist()
    return found


def _without(block: Block, channels: dict[str, str]) -> Block:
    kept = [at for at, name in enumerate(block.channels) if name not in channels]
    return replace(block, channels=tuple(block.channels[at] for at in kept), readings=block.readings[:, kept])


def _describe(block: Block, unfit: dict[str, str]) -> None:
    layout, used = block.layout, set(map(plain_name, block.channels))
    left_out = dict.fromkeys(layout.numbers, "not asked for") | unfit | layout.others
    parts = {
        "channels": ", ".join(block.channels),
        "time": str(layout.clock or "none"),
        "label": layout.label or "no column",
        "group": " and ".join(layout.groups) or "none",
        "left out": ", ".join(f"{name} ({why})" for name, why in left_out.items() if plain_name(name) not in used),
    }
    note(f"Columns of {block.file}:")
    for role, names in parts.items():
        note(f"  {role:9} {names or 'none'}")
    note("To change this, give --channels, --time-column, --time-unit, --label-column or --group-column.")


def _rate(blocks: list[Block], window: int | None) -> float | None:
    """Raises `UsageError` where the rate is needed and the time's unit is not known."""
    unknown = next((block for block in blocks if block.layout.clock and block.layout.clock.unit_s is None), None)
    if unknown is None or unknown.layout.clock is None:
        return rate_hz(blocks)
    if window == 1 or (per_tick := rate_hz([unknown])) is None:
        return None
    name = unknown.layout.clock.columns[0]
    question = f'"{name}" rises by {1 / per_tick:.4g} from row to row, in an unknown unit'
    if window is None or plain_name(name) != "time":
        raise UsageError(f"{unknown.file}: {question}; give --time-unit s, ms, us or ns")
    note(f"{question}, so gateways will not check the sample rate. To have it checked, give --time-unit.")
    return None


def _check_labels_from_paths(blocks: list[Block], example: Example, wanted: Wanted) -> None:
    """Folders may name people or days while a column names the class, so that case is not guessed."""
    block, layout = blocks[0], blocks[0].layout
    columns = [name for name in (*layout.groups, *layout.others) if LABEL_WORD.search(plain_name(name))]
    columns += [] if wanted.channels else _class_codes(blocks)
    columns += [name for name, what in layout.others.items() if what == "text"]
    if example.label is None:
        raise UsageError(
            f'{block.file}: no "label" column; name the column with --label-column, put each class in its own '
            "folder, name the files as walk.1.csv, or give --teacher"
        )
    if columns and wanted.names.label != "":
        raise UsageError(
            f'{block.file}: is the label in the column "{columns[0]}", or is it "{example.label}", from the path? '
            f'Give --label-column "{columns[0]}", or --label-column "" for the path'
        )
    note(f'Labels are taken from the paths: {example.file} is "{example.label}".')
