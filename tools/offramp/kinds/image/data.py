"""Image DATA: a folder for each label, a `labels.csv`, or a plain folder with no labels."""

import math
import sys
from pathlib import Path

from gateway.errors import OfframpError
from gateway.inputs.image.formats import FORMAT_NAMES, SIGNATURE_BYTES, is_image
from offramp.data.example import Example
from offramp.data.files import SPLITS, files_under
from offramp.data.spelling import label_key
from offramp.data.table import CsvTable, read_table

MAX_FILE_BYTES = 128_000_000
MOST_NAMED = 20


def read_images(path: Path) -> list[Example]:
    """Files that are no image are named on stderr and left out. A damaged image shows only when it is decoded."""
    if path.is_dir():
        listing = next((file for file in sorted(path.iterdir()) if file.name.lower() == "labels.csv"), None)
        found = _listed(listing) if listing else _in_folders(path)
    else:
        found = _listed(path) if path.suffix.lower() == ".csv" else [Example(path)]
    faults = [fault_of(example.file) for example in found]
    skipped = [f"skipped {example.file}: {fault}" for example, fault in zip(found, faults, strict=True) if fault]
    if not path.exists():
        raise OfframpError(f"{path}: no such file or folder")
    for line in skipped[:MOST_NAMED]:
        print(line, file=sys.stderr)
    if len(skipped) > MOST_NAMED:
        print(f"skipped {len(skipped) - MOST_NAMED} more files", file=sys.stderr)
    if len(skipped) == len(found):
        raise OfframpError(f"{path}: no images; give DIR/<label>/*.jpg, or a labels.csv whose files lie beside it")
    return [example for example, fault in zip(found, faults, strict=True) if not fault]


def read_image(path: Path) -> Example:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise OfframpError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return Example(path)


def fault_of(file: Path) -> str | None:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            return f"larger than the limit of {MAX_FILE_BYTES:,} bytes"
        if not file.is_file():
            return "not a file"
        with file.open("rb") as stream:
            return None if is_image(stream.read(SIGNATURE_BYTES)) else f"not a {FORMAT_NAMES} image"
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)


def _in_folders(path: Path) -> list[Example]:
    """An image beside the label folders has no label."""
    places = [(file, file.parts[len(path.parts) :]) for file in files_under(path)]
    splits = {parts[0] for _, parts in places if len(parts) > 2}
    if splits and {name.lower() for name in splits} <= SPLITS and all(len(parts) != 2 for _, parts in places):
        raise OfframpError(
            f"{path}: its folders are splits, not labels; give one of them, such as {path / min(splits)}"
        )
    return [Example(file, parts[0] if len(parts) > 1 else None) for file, parts in places]


def _listed(listing: Path) -> list[Example]:
    table = read_table(listing, expected=("file", "label"))
    names, labels = table.text("file"), table.text("label")
    groups = table.text("group") if "group" in table else [""] * len(table)
    examples: dict[Path, Example] = {}
    for row, (name, label, group, weight) in enumerate(zip(names, labels, groups, _weights(table), strict=True)):
        if not name:
            raise table.fault(row, "no file is named")
        example = Example(listing.parent / name.replace("\\", "/"), label or None, group or None, weight)
        earlier = examples.setdefault(example.file, example)
        if label_key(earlier.label or "") != label_key(label):
            raise table.fault(row, f'{name} is "{label}" here and "{earlier.label or ""}" above; keep one')
    return list(examples.values())


def _weights(table: CsvTable) -> list[float]:
    if "weight" not in table:
        return [1.0] * len(table)
    weights = [1.0 if math.isnan(weight) else weight for weight in table.numbers("weight").tolist()]
    for row, weight in enumerate(weights):
        if weight <= 0:
            raise table.fault(row, f"the weight is {weight:g}, and must be above zero")
    return weights
