"""A trial's samples as DATA, and its decisions as a CSV file."""

import csv
import io
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from gateway.mqtt.messages import timestamp
from offramp.data.recordings import DECISIONS_FILE, WEIGHT_COLUMN
from offramp.data.table import FORMULA_STARTS
from offramp.trial.record import Seen, Trial
from offramp.trial.truth import MODEL_LABELLED, Truth

# Neighbours in time look alike, so they stay on one side of a split. With few such groups, a split would be a lottery.
GROUP_S = 60
FEWEST_GROUPS = 30


@dataclass
class Exported:
    seen: Seen
    label: str | None
    labelled_by: str
    file: str = ""
    group: str = ""


def export(trial: Trial, truth: Truth, folder: Path, pipeline: str | None) -> list[str]:
    """Returns what to tell the user."""
    names = sorted({name for _, name in trial.streams})
    if pipeline is not None and pipeline not in names:
        raise UsageError(f'--pipeline: the record has no "{pipeline}"; it has {", ".join(names) or "none"}')
    samples = [seen for seen in trial.samples if pipeline in (None, seen.model.pipeline)]
    if len(keeping := sorted({seen.model.pipeline for seen in samples if seen.kept})) > 1:
        raise UsageError(f"the record has samples of {', '.join(keeping)}; choose one with --pipeline")
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise UsageError(f"{folder}: it exists and is not an empty folder; give another name")
    folder.mkdir(parents=True, exist_ok=True)
    population = [seen for seen in samples if seen.model.pipeline in keeping]
    spec = next((seen.model.manifest.input for seen in reversed(population) if seen.kept), None)
    kept = [_labelled(seen, truth) for seen in population if seen.kept]
    if isinstance(spec, SensorInput):
        kept = _write_windows(folder, kept, population, spec)
    elif isinstance(spec, ImageInput):
        kept = _write_images(folder, kept, population)
    chances = {
        id(each.seen): (each.file, chance) for each, chance in zip(kept, _chances(kept, population), strict=True)
    }
    write_csv(folder / DECISIONS_FILE, _decision_rows(samples, chances, truth))
    return [f"Wrote {len(samples):,} decisions to {folder / DECISIONS_FILE}.", *_remarks(folder, kept, population)]


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run gets an apostrophe in front, which Offramp's reader takes off again."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quotes keep text in one cell where a spreadsheet splits at semicolons too.
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([cell(value) for value in row] for row in rows)


def _labelled(seen: Seen, truth: Truth) -> Exported:
    """Never by the gateway's own answer: a model that is checked against itself is always right."""
    if label := truth.of(seen):
        return Exported(seen, label, "given")
    cloud = seen.cloud or seen.audit
    return Exported(seen, cloud.label, f"{MODEL_LABELLED} by {cloud.model}") if cloud else Exported(seen, None, "")


def _stratum(seen: Seen) -> Hashable:
    """Within one, what is kept does not depend on the sample."""
    keeping = seen.run.header.samples
    chosen = isinstance(keeping, str) or any(
        each and each.label in keeping for each in (seen.local, seen.cloud, seen.audit)
    )
    return seen.run.header.gateway, seen.sure, chosen


def _chances(exported: Sequence[Exported], population: Sequence[Seen]) -> list[float]:
    """As they turned out, so they allow for audits, budgets, outages and the cap alike."""
    seen, taken = Counter(map(_stratum, population)), Counter(_stratum(each.seen) for each in exported)
    return [taken[stratum] / seen[stratum] for stratum in (_stratum(each.seen) for each in exported)]


def _group(exported: Sequence[Exported]) -> None:
    def place(seen: Seen) -> str:
        return f"{seen.run.header.gateway} {seen.device or seen.topic} {timestamp(seen.epoch_s // GROUP_S * GROUP_S)}"

    if len({place(each.seen) for each in exported if each.label}) >= FEWEST_GROUPS:
        for each in exported:
            each.group = place(each.seen)


def _write_images(folder: Path, kept: list[Exported], population: Sequence[Seen]) -> list[Exported]:
    (folder / "images").mkdir()
    for number, each in enumerate(kept):
        if isinstance(each.seen.model.manifest.input, ImageInput) and (data := each.seen.data()):
            form = Image.open(io.BytesIO(data)).format or "jpg"
            each.file = f"images/{number:07}.{'jpg' if form in ('JPEG', 'MPO') else form.lower()}"
            (folder / each.file).write_bytes(data)
    kept = [each for each in kept if each.file]
    _group(kept)

    def rows(listed: Sequence[Exported]) -> Iterator[Sequence[object]]:
        yield "file", "label", "labelled_by", "weight", "chance", "group", "id", "gateway", "topic", "time"
        for each, chance in zip(listed, _chances(listed, population), strict=True):
            seen, weights = each.seen, (round(1 / chance, 4), float(f"{chance:.6g}"))
            place = each.group, seen.id, seen.run.header.gateway, seen.topic, seen.time
            yield each.file, each.label, each.labelled_by, *weights, *place

    unlabelled = [Exported(each.seen, None, "", each.file, each.group) for each in kept]
    write_csv(folder / "labels.csv", rows([each for each in kept if each.label] or unlabelled))
    write_csv(folder / "all.csv", rows(unlabelled))
    return kept


def _write_windows(folder: Path, kept: list[Exported], population: Sequence[Seen], spec: SensorInput) -> list[Exported]:
    """A row with no label follows each window, so that reading the file cuts exactly these."""

    def fits(seen: Seen) -> bool:
        its = seen.model.manifest.input
        return isinstance(its, SensorInput) and (its.channels, its.length) == (spec.channels, spec.length)

    kept = [each for each in kept if fits(each.seen) and each.seen.data()]
    _group(kept)
    labelled = [each for each in kept if each.label]
    weights = {id(each): round(1 / c, 4) for each, c in zip(labelled, _chances(labelled, population), strict=True)}

    def rows() -> Iterator[Sequence[object]]:
        timed = spec.rate_hz is not None and spec.length > 1
        yield *spec.channels, *["time"] * timed, "label", "labelled_by", "group", WEIGHT_COLUMN
        row = 0
        for each in kept:
            each.file = "windows.csv"
            values = np.frombuffer(each.seen.data() or b"", "<f4").reshape(-1, len(spec.channels))
            about = each.label, each.labelled_by, each.group, weights.get(id(each))
            # By way of text, so that 0.1 is not written as 0.10000000149.
            lines = [(line, about) for line in values.astype(str).astype(float).tolist()]
            if spec.length > 1:
                lines.append((lines[-1][0], (None, "", each.group, None)))
            for line, rest in lines:
                yield *line, *[round(row / (spec.rate_hz or 1), 9)] * timed, *rest
                row += 1

    write_csv(folder / "windows.csv", rows())
    return kept


def _decision_rows(
    samples: Sequence[Seen], chances: dict[int, tuple[str, float]], truth: Truth
) -> Iterator[Sequence[object]]:
    yield (
        *("time", "gateway", "pipeline", "id", "topic", "device", "label", "decided_by", "final", "reason", "late"),
        *("model", "plan", "exit", "sure", "local_label", "local_confidence", "local_ms"),
        *("cloud_label", "cloud_confidence", "cloud_ms", "audit_label", "true_label"),
        *("size_bytes", "sent_bytes", "file", "chance"),
    )
    for seen in samples:
        cloud = seen.cloud
        yield (
            *(seen.time, seen.run.header.gateway, seen.model.pipeline, seen.id, seen.topic, seen.device, seen.label),
            *("cloud" if cloud else "edge", seen.final, seen.reason, seen.late),
            *(seen.local.model, seen.plan.name, seen.exit, seen.sure, seen.local.label, seen.local.confidence),
            round(1000 * seen.local_s, 2),
            *((cloud.label, cloud.confidence, round(1000 * (seen.cloud_s or 0), 2)) if cloud else (None,) * 3),
            *(seen.audit and seen.audit.label, truth.of(seen), seen.size_bytes, seen.sent_bytes),
            *chances.get(id(seen), (None, None)),
        )


def _remarks(folder: Path, kept: Sequence[Exported], population: Sequence[Seen]) -> Iterator[str]:
    if not kept:
        yield "The record has no samples; `samples` in [trial] keeps frames and sensor windows, and never flows."
        return
    by = Counter(each.labelled_by or "with no label" for each in kept)
    yield f"Wrote {len(kept):,} samples to {folder}: " + ", ".join(f"{n:,} {how}" for how, n in by.most_common()) + "."
    if gone := sum(seen.kept is not None for seen in population) - len(kept):
        yield f"{gone:,} others were deleted to stay under the cap, are damaged, or have another shape."
    covered = {_stratum(each.seen) for each in [each for each in kept if each.label] or kept}
    if absent := sum(_stratum(seen) not in covered for seen in population):
        yield (
            f"Nothing here stands for {absent:,} of the {len(population):,} samples seen, so a calibration on it would "
            'be biased. For that, record with samples = "uncertain" or "all", and with audits.'
        )
    if any(each.seen.model.region for each in kept):
        yield "The images are cut to the pipeline's region already, so give no --region with them."
