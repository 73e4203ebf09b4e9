"""A trial's samples as DATA, and its decisions as a CSV file."""

import csv
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import UsageError
from gateway.inputs.fields import timestamp
from offramp.data.files import DECISIONS_FILE
from offramp.data.table import FORMULA_STARTS
from offramp.kinds import kind_for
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
    if spec is not None:
        kept = kind_for(spec).export_samples(folder, kept, population, spec)
    chances = {
        id(each.seen): (each.file, chance) for each, chance in zip(kept, kept_chances(kept, population), strict=True)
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
        return Exported(seen, label, truth.sources.get(id(seen), "given"))
    cloud = seen.cloud or seen.audit
    if cloud is None or cloud.label not in seen.model.manifest.labels:  # it may have said "unknown"
        return Exported(seen, None, "")
    return Exported(seen, cloud.label, f"{MODEL_LABELLED} by {cloud.model}")


def _stratum(seen: Seen) -> Hashable:
    """Within one, what is kept does not depend on the sample."""
    keeping = seen.run.header.samples
    chosen = isinstance(keeping, str) or any(
        each and each.label in keeping for each in (seen.local, seen.cloud, seen.audit)
    )
    return seen.run.header.gateway, seen.sure, chosen


def kept_chances(exported: Sequence[Exported], population: Sequence[Seen]) -> list[float]:
    """As they turned out, so they allow for audits, budgets, outages and the cap alike."""
    seen, taken = Counter(map(_stratum, population)), Counter(_stratum(each.seen) for each in exported)
    return [taken[stratum] / seen[stratum] for stratum in (_stratum(each.seen) for each in exported)]


def assign_groups(exported: Sequence[Exported]) -> None:
    def place(seen: Seen) -> str:
        return f"{seen.run.header.gateway} {seen.device or seen.topic} {timestamp(seen.epoch_s // GROUP_S * GROUP_S)}"

    if len({place(each.seen) for each in exported if each.label}) >= FEWEST_GROUPS:
        for each in exported:
            each.group = place(each.seen)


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
            seen.local_s and round(1000 * seen.local_s, 2),
            *((cloud.label, cloud.confidence, round(1000 * (seen.cloud_wait_s or 0), 2)) if cloud else (None,) * 3),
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
