"""From DATA to a calibrated bundle, top to bottom."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from gateway.errors import OfframpError, UsageError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor
from gateway.model.bundle import FINGERPRINT_BYTES, Bundle
from gateway.model.manifest import LocalRung, Manifest
from gateway.model.runner import Runner
from offramp.calibration.familiar import with_familiar
from offramp.calibration.plans import MIN_SAMPLES
from offramp.calibration.progress import note
from offramp.calibration.scoring import label_indices
from offramp.data.example import Example
from offramp.data.files import name_empty_classes
from offramp.data.spelling import label_key, one_spelling, without_wrong_guesses
from offramp.export.torch_rung import export_rung
from offramp.kinds import kind_for, kind_named
from offramp.train.checkpoint import Checkpoint
from offramp.train.loop import UNLABELLED, Lessons, fit
from offramp.train.network import Network
from offramp.train.recipe import Options
from offramp.train.samples import decode, teach
from offramp.train.split import hold_out, hold_out_missing

# With fewer labels than this, agreement with the teacher on unlabelled samples is the better guide to thresholds.
ENOUGH_LABELS = 500
SCALING_BYTES = 2**25
SCALING_SAMPLES = 4096


def train(options: Options, output: Path, name: str, teacher: Bundle | None) -> tuple[Bundle, list[Example]]:
    """Write an uncalibrated bundle, and give it with the examples that were held out."""
    if teacher and (kind := kind_for(teacher.manifest.input).name) != options.kind:
        raise UsageError(f"--teacher: {teacher.manifest.name} takes {kind} input, not {options.kind}")
    options = replace(options, teacher_input=teacher.manifest.input if teacher else None)
    output.parent.mkdir(parents=True, exist_ok=True)
    recipe = kind_named(options.kind).recipe(options, **options.for_kind)
    samples = decode(_usable(recipe.examples, teacher), recipe.input, output.parent)
    name_empty_classes(options.data, samples.examples)
    labels, classes = _classes(samples.examples, teacher)
    groups = recipe.groups(samples.examples, samples.tensors)
    groups, rows, held = _split(groups, samples.examples, classes, labels, teacher, options.hold_out)
    note(f"{len(labels)} classes: {len(rows):,} samples to train on, and {len(held):,} held out for calibration.")

    torch.manual_seed(options.seed)
    count = max(2, min(SCALING_SAMPLES, SCALING_BYTES // samples.tensors[0].nbytes))
    few = samples.tensors[np.random.default_rng(0).permutation(rows)[:count]]
    network = recipe.network(len(labels), few)
    network = network if options.exits else network.without_exits()
    schedule = replace(recipe.schedule, epochs=options.epochs, min_steps=0) if options.epochs else recipe.schedule
    lessons = Lessons(rows, samples.tensors, classes, teach(Runner(teacher), samples.examples) if teacher else None)
    run = hashlib.sha256(repr((replace(options, data=Path()), schedule, network, teacher and teacher.hash)).encode())
    run.update(b"".join([*samples.fingerprints, classes.tobytes(), rows.tobytes()]))
    checkpoint = Checkpoint(output, run.hexdigest())
    fit(network, lessons, schedule, recipe.augment, options.seed, checkpoint)
    if recipe.add_rules:
        labelled = rows[classes[rows] != UNLABELLED]
        recipe.add_rules(network, [samples.examples[row] for row in labelled], classes[labelled].tolist(), labels)

    # Samples on neither side border on both, so they are no fair test either.
    seen = {samples.fingerprints[row] for row in np.setdiff1d(np.arange(len(classes)), held)}
    bundle = export(network, recipe.input, few[:4], name, labels, has_rules=bool(recipe.add_rules))
    bundle = replace(bundle, trained_on=b"".join(sorted(seen)))
    bundle = with_familiar(bundle, [samples.examples[row] for row in rows], [groups[row] for row in rows])
    bundle.save(output)
    checkpoint.discard()
    examples = [replace(samples.examples[row], group=repr(groups[row])) for row in held]
    if (classes[held] == UNLABELLED).any():
        examples = [replace(example, label=None) for example in examples]
    return bundle, examples


def _usable(examples: Sequence[Example], teacher: Bundle | None) -> Sequence[Example]:
    examples = without_wrong_guesses(examples, teacher.manifest.labels) if teacher else one_spelling(examples)
    # Anna and anna are one person, who must not be on both sides of the split.
    examples = [replace(example, group=label_key(example.group)) if example.group else example for example in examples]
    labelled = [example for example in examples if example.label is not None]
    if teacher or len(labelled) == len(examples):
        return examples
    if not labelled:
        raise OfframpError("no sample has a label; put each class in a folder with its name, or give --teacher")
    first = next(example for example in examples if example.label is None)
    note(f"Skipped {len(examples) - len(labelled):,} with no label, such as {first.file}; --teacher would use them.")
    return labelled


def _classes(examples: Sequence[Example], teacher: Bundle | None) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """A student takes its teacher's classes, in their order, so that either can answer for the other."""
    names = {example.label for example in examples if example.label is not None}
    own = tuple(sorted(names, key=lambda name: (int(name) if name.isdecimal() else -1, name)))
    labels = teacher.manifest.labels if teacher else own
    if len(labels) < 2:
        raise OfframpError(f'every sample is labelled "{labels[0]}"; training needs two classes or more')
    rows = [row for row, example in enumerate(examples) if example.label is not None]
    classes = np.full(len(examples), UNLABELLED, np.int64)
    try:
        if (indices := label_indices([examples[row] for row in rows], labels)) is not None:
            classes[rows] = indices
    except UsageError as error:
        raise UsageError(f"--teacher must know every class of DATA: {error}") from error
    return labels, classes


def _split(
    groups: Sequence[Hashable],
    examples: Sequence[Example],
    classes: NDArray[np.int64],
    labels: Sequence[str],
    teacher: Bundle | None,
    share: float,
) -> tuple[Sequence[Hashable], NDArray[np.intp], NDArray[np.intp]]:
    """Each sample's group, the rows to train on, and the rows that are held out."""
    labelled = classes != UNLABELLED
    eligible = labelled | (labelled.sum() < min(ENOUGH_LABELS, (~labelled).sum()))
    known = teacher.trained_on if teacher else b""
    marks = {known[at : at + FINGERPRINT_BYTES] for at in range(0, len(known), FINGERPRINT_BYTES)}
    taught = np.array([bool(marks) and example.is_among(marks) for example in examples])
    candidates = [key if able else None for key, able in zip(groups, eligible, strict=True)]
    held = hold_out(candidates, classes, taught, share)
    candidates, held, cut = hold_out_missing(candidates, classes, taught, held, share)
    groups = [new if able else old for new, old, able in zip(candidates, groups, eligible, strict=True)]
    if (fresh := (held & ~taught).sum()) < MIN_SAMPLES:
        cause = " that the teacher was not trained on" if taught.any() else ""
        raise OfframpError(
            f"calibration needs {MIN_SAMPLES} samples, and only {fresh} can be held out{cause}; "
            "add samples from other times, places or people, or raise --hold-out"
        )

    def names(indices: Iterable[int]) -> str:
        return ", ".join("unlabelled samples" if at == UNLABELLED else labels[at] for at in indices)[:300]

    if cut:
        note(
            f"No whole group can be spared for {names(cut)}, so the last samples of each are held out. "
            "Expect lower accuracy at new places or times than the figures below show."
        )
    if untested := np.setdiff1d(classes[labelled], classes[held & ~taught]).tolist():
        note(f"No sample can be held out for {names(untested)}, so the figures below leave them out; add samples.")
    barred = {None} | set(compress(groups, held))
    return groups, np.flatnonzero([group not in barred for group in groups]), np.flatnonzero(held)


class _Rung(torch.nn.Module):
    def __init__(self, segment: torch.nn.Module, head: torch.nn.Module, last: bool) -> None:
        super().__init__()
        self.segment, self.head, self.last = segment, head, last

    def forward(self, batch: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        features = self.segment(batch)
        logits: torch.Tensor = self.head(features)
        return logits if self.last else (logits, features)


def export(
    network: Network, spec: Input, batch: Tensor, name: str, labels: tuple[str, ...], has_rules: bool = False
) -> Bundle:
    """Each segment with its head is one rung. Each graph is checked against torch on `batch`."""
    graphs = []
    for segment, head in zip(network.eval().segments, network.heads, strict=True):
        if len(network.heads) == 1:  # no rung continues from its features, but they show what is unfamiliar
            graphs.append(export_rung(_Rung(segment, head, last=False), batch, ("logits", "signature")))
            break
        graphs.append(export_rung(_Rung(segment, head, last=head is network.heads[-1]), batch))
        with torch.no_grad():
            batch = segment(torch.from_numpy(np.array(batch))).contiguous().numpy()
    rungs = (LocalRung(input=spec, has_rules=has_rules), *[LocalRung(has_rules=has_rules)] * (len(graphs) - 1))
    return Bundle(Manifest(name=name, labels=labels, rungs=rungs), tuple(graphs))
