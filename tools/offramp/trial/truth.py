"""A CSV file that says what some of a trial's samples really were."""

from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import OfframpError
from offramp.data.spelling import label_key
from offramp.data.table import CsvTable, read_table
from offramp.trial.record import Seen, Trial

KEYS = ("id", "file", "device", "mac")
SCOPES = ("gateway", "pipeline", "topic")
MODEL_LABELLED = "model-labelled"


@dataclass
class Truth:
    labels: dict[int, str] = field(default_factory=dict)  # by the identity of a `Seen`
    sources: dict[int, str] = field(default_factory=dict)  # who gave a label, where that is known
    notes: list[str] = field(default_factory=list)

    def of(self, seen: Seen) -> str | None:
        return self.labels.get(id(seen))


def read_truth(path: Path | None, trial: Trial) -> Truth:
    truth = Truth()
    if path is None:
        return truth
    table = read_table(path, expected=(*KEYS, *SCOPES, "label"))
    if (key := next((name for name in KEYS if name in table), None)) is None:
        raise OfframpError(f'{path}: no "id" column; give each result\'s id, or a "device", with its "label"')
    scopes = [name for name in SCOPES if name in table]
    given = _given(table, key, scopes, truth.notes)
    spellings: dict[str, dict[str, str]] = {}
    used, strange = set(), set()
    for seen in trial.samples:
        places = {"gateway": seen.run.header.gateway, "pipeline": seen.model.pipeline, "topic": seen.topic}
        name = _name(key, seen.id if key in ("id", "file") else seen.device or "")
        if (label := given.get(row := (name, *(places[scope] for scope in scopes)))) is None:
            continue
        used.add(row)
        if seen.model.model not in spellings:
            spellings[seen.model.model] = _spellings(seen.model.manifest.labels)
        known = spellings[seen.model.model]
        truth.labels[id(seen)] = known.get(label) or known.get(label_key(label)) or label
        if label not in known and label_key(label) not in known:
            strange.add(label)
    if not used:
        example = next((seen.device if key in ("device", "mac") else seen.id for seen in trial.samples), None)
        raise OfframpError(f'{path}: no {key} in it is that of a recorded sample, such as "{example}"')
    if len(used) < len(given):
        truth.notes.append(f"{len(given) - len(used):,} rows of {path.name} match no recorded sample.")
    if strange:
        names = ", ".join(f'"{label}"' for label in sorted(strange)[:5])
        truth.notes.append(f"The model lacks {len(strange)} labels of {path.name}, so it never gives them: {names}.")
    return truth


def _given(table: CsvTable, key: str, scopes: list[str], notes: list[str]) -> dict[tuple[str, ...], str]:
    given: dict[tuple[str, ...], str] = {}
    by = table.text("labelled_by") if "labelled_by" in table else [""] * len(table)
    column = "true_label" if "true_label" in table else "label"  # an export's decisions have the result in `label`
    columns = zip(by, table.text(column), table.text(key), *map(table.text, scopes), strict=True)
    for row, (source, label, name, *places) in enumerate(columns):
        if not label or source.startswith(MODEL_LABELLED):
            continue
        if label_key(earlier := given.setdefault((_name(key, name), *places), label)) != label_key(label):
            raise table.fault(row, f'{name} is "{label}" here and "{earlier}" above; keep one, or add a "topic" column')
    advice = "a model's labels are not the truth; clear labelled_by in each row that you have checked"
    if modelled := sum(source.startswith(MODEL_LABELLED) for source in by):
        notes.append(f"{modelled:,} rows of {table.path.name} were left out: {advice}.")
    if not given:
        raise OfframpError(f"{table.path}: " + (advice if modelled else f"no row has a {column}"))
    return given


def _name(key: str, text: str) -> str:
    return text.replace("\\", "/") if key in ("id", "file") else text.lower().replace("-", ":")


def _spellings(labels: tuple[str, ...]) -> dict[str, str]:
    """A class may be given by its index, or by its name in any letter case."""
    loose = {str(at): label for at, label in enumerate(labels)} | {label_key(label): label for label in labels}
    return loose | {label: label for label in labels}
