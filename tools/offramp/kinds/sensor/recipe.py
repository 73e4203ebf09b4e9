"""The recipe for sensor windows."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path

import torch

from gateway.errors import UsageError
from gateway.inputs.sample import Tensor
from gateway.inputs.sensor.spec import ColumnNames, SensorInput
from offramp.calibration.progress import note
from offramp.data.example import Example
from offramp.kinds.sensor.columns import Wanted
from offramp.kinds.sensor.measure import SHORTEST_WAVEFORM, axes
from offramp.kinds.sensor.networks import NETWORKS
from offramp.kinds.sensor.training_data import read_for_training
from offramp.train.recipe import Options, Recipe, Schedule

SHORTEST_SPECTRAL_BY_DEFAULT = 512  # readings
WINDOWS_SEEN = 200_000  # in all, within the bounds on epochs
TIME_BLOCKS = 5
LARGEST_SPARE_FILE = 0.4  # of a class: training would miss a larger file too much
TILT_DEGREES = 6  # no two people, or fitters, place a sensor alike
STRETCH, SHIFT, GAIN = 0.12, 0.1, 0.15


def recipe(
    options: Options,
    window: int | None = None,
    channels: tuple[str, ...] | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Recipe:
    teacher = options.teacher_input if isinstance(options.teacher_input, SensorInput) else None
    wanted = Wanted(ColumnNames(time_column, label_column, group_column), channels, time_unit)
    spec, examples = read_for_training(options.data, wanted, window, teacher)
    usual = "dense" if spec.length < SHORTEST_WAVEFORM else "waveform"
    name = options.network or ("spectral" if spec.length >= SHORTEST_SPECTRAL_BY_DEFAULT else usual)
    if name not in NETWORKS:
        raise UsageError(f"--network: for sensors, choose from {', '.join(NETWORKS)}")
    if spec.length < SHORTEST_WAVEFORM and not name.startswith("dense"):
        raise UsageError(f"--network: {name} needs a --window of {SHORTEST_WAVEFORM} readings or more")
    rate = f"{spec.rate_hz:g} Hz" if spec.rate_hz else "no known rate"
    note(f"{name}, on windows of {spec.length} readings of {', '.join(spec.channels)}, at {rate}")
    epochs = min(max(round(WINDOWS_SEEN / len(examples)), 2), 30)
    return Recipe(
        input=spec,
        examples=examples,
        network=NETWORKS[name],
        schedule=Schedule(epochs=epochs, min_steps=400, learning_rate=5e-3),
        # Stretching time would move the very frequencies that a spectrum is for.
        augment=partial(varied, axes=axes(spec.channels)) if name.startswith("waveform") else lambda batch: batch,
        groups=partial(kept_together, length=spec.length, share=options.hold_out),
    )


def kept_together(examples: Sequence[Example], _tensors: Tensor, length: int, share: float) -> Sequence[Hashable]:
    """Each class is split by group if it has several, else by file if one can be spared, and else by time."""
    files: dict[str | None, Counter[Path]] = defaultdict(Counter)
    groups: dict[str | None, set[Hashable]] = defaultdict(set)
    for example in examples:
        files[example.label][example.file] += 1
        groups[example.label].add(example.group or example.file)
    named = {example.label for example in examples if example.group}

    def split_of(label: str | None) -> str:
        if label in named and len(groups[label]) > 1:
            return "group"
        most = max(share, LARGEST_SPARE_FILE) * files[label].total()
        # A file with every class is a whole session, and so the fairest test.
        spare = (
            count <= most or all(file in other for other in files.values()) for file, count in files[label].items()
        )
        return "file" if len(files[label]) > 1 and any(spare) else "time"

    splits = {label: split_of(label) for label in files}
    for split in dict.fromkeys(splits.values()):
        which = ", ".join(str(label) for label in splits if splits[label] == split)[:300]
        why = ", as no group or file can be spared; expect lower accuracy on new people or machines" * (split == "time")
        note(f"Holding out {which if len(set(splits.values())) > 1 else 'every class'} by {split}{why}.")
    keys = _by_time(examples, length)
    for at, example in enumerate(examples):
        if (split := splits[example.label]) != "time":
            keys[at] = example.group if split == "group" and example.group else example.file
    return keys


def _by_time(examples: Sequence[Example], length: int) -> list[Hashable]:
    """Each class in a few stretches. A window that overlaps the stretch before its own is in none."""
    members: dict[str | None, list[int]] = defaultdict(list)
    for at, example in enumerate(examples):
        members[example.label].append(at)
    keys: list[Hashable] = [None] * len(examples)
    for label, positions in members.items():
        last: dict[Hashable, tuple[int, int]] = {}  # for each stream, the stretch and row of the last window kept
        for rank, at in enumerate(positions):
            example, stretch = examples[at], rank * TIME_BLOCKS // len(positions)
            stream, row = (example.file, example.group), example.row or 0
            before, before_row = last.get(stream, (stretch, row))
            if before == stretch or row - before_row >= length:
                keys[at], last[stream] = (label, stretch), (stretch, row)
    return keys


def varied(batch: torch.Tensor, axes: Sequence[Sequence[int]]) -> torch.Tensor:
    """The same movement with the sensor tilted, a little earlier or later, faster or slower, and stronger or weaker."""
    count, channels, length = batch.shape
    turn = (torch.randn(count, 3, 3) * math.radians(TILT_DEGREES)).triu(1)
    tilt, mixing = torch.matrix_exp(turn - turn.mT), torch.eye(channels).repeat(count, 1, 1)
    for sensor in map(torch.tensor, axes):
        mixing[:, sensor[:, None], sensor] = tilt
    batch = mixing.to(batch.device) @ batch

    last = length - 1
    speed, shift = (2 * torch.rand(2, count, 1, 1) - 1).unbind()
    places = (torch.arange(length) - last / 2) * (speed * STRETCH).exp() + last / 2 + shift * SHIFT * length
    places = (last - (last - places.abs()).abs()).to(batch.device)  # reflected at both ends
    before = places.long().clamp(max=last - 1)
    earlier, later = (batch.gather(2, (before + step).expand(-1, channels, -1)) for step in (0, 1))
    batch = earlier.lerp(later, places - before)

    mean = batch.mean(2, keepdim=True)
    return mean + (batch - mean) * (torch.randn(count, 1, 1) * GAIN).exp().to(batch.device)
