"""A file that names a model's classes, in the order of its outputs."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any
from unicodedata import normalize

from gateway.errors import UsageError
from gateway.model.bundle import open_bundle
from offramp.data.table import read_table

MAX_FILE_BYTES = 2**24
NAME_COLUMNS = ("label", "name", "class_name", "display_name", "class")
INDEX_COLUMNS = ("index", "id", "class_id", "class")

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=]\s*|[.)]?\s+)(\S.*)")


def read_labels(source: str) -> tuple[str, ...]:
    """`source` is a text, JSON or CSV file, another bundle, or the names themselves with commas between."""
    path = Path(source)
    if "," in source and (len(source) > 255 or not path.exists()):
        labels = source.split(",")
    elif not path.is_file():
        raise UsageError(f"--labels {source}: no such file; give a file, or names with commas between")
    elif path.suffix == ".bundle":
        return open_bundle(path).manifest.labels
    else:
        labels = _in_file(path)
    labels = [normalize("NFC", label.strip()) for label in labels]
    if not labels or not all(labels):
        raise UsageError(f"--labels {source:.80}: " + (f"class {labels.index('')} has no name" if labels else "empty"))
    return distinct(labels)


def distinct(labels: list[str]) -> tuple[str, ...]:
    """ImageNet has two classes called "crane". A repeated name gets its index, so that results tell them apart."""
    seen: Counter[str] = Counter()
    names = []
    for index, label in enumerate(labels):
        names.append(f"{label} ({index})" if seen[label] else label)
        seen[label] += 1
    return tuple(names)


def _in_file(path: Path) -> list[str]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes for labels")
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", '["')):
        try:
            return _in_json(path, json.loads(text))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}: not JSON: {error}") from None
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
    if path.suffix.lower() in (".csv", ".tsv") and lines and (labels := _in_table(path)) is not None:
        return labels
    if len(lines) == 1:
        lines = re.split(r"\s*[,;\t]\s*", lines[0].strip(",;"))
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    # Names may begin with a number too ("30 km/h"), but those do not count up from 0 or 1.
    if lines and len(numbered) == len(lines) and min(int(match[1]) for match in numbered) <= 1:
        lines = _by_index(path, [(match[1], match[2]) for match in numbered])
    return [line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line for line in lines]


def _in_table(path: Path) -> list[str] | None:
    """None where no header names a column of labels."""
    table = read_table(path, expected=(*NAME_COLUMNS, *INDEX_COLUMNS))
    if "file" in table:
        raise UsageError(f"{path}: this labels files; --labels takes the names of the model's classes, in its order")
    if (names := next((column for column in NAME_COLUMNS if column in table), None)) is None:
        return None
    index = next((column for column in INDEX_COLUMNS if column in table and column != names), None)
    return _by_index(path, list(zip(table.text(index), table.text(names), strict=True))) if index else table.text(names)


def _in_json(path: Path, document: Any) -> list[str]:
    if isinstance(document, dict):
        document = document.get("id2label", document)  # a Hugging Face config
    if isinstance(document, list) and all(isinstance(label, str | int) for label in document):
        return [str(label) for label in document]
    if isinstance(document, dict):
        if all(isinstance(value, int) for value in document.values()):  # torchvision's class_to_idx
            return _by_index(path, [(str(index), name) for name, index in document.items()])
        # Keras pairs each name with its WordNet id.
        pairs = [(index, name[-1] if name and isinstance(name, list) else name) for index, name in document.items()]
        if all(isinstance(name, str) for _, name in pairs):
            return _by_index(path, pairs)
    raise UsageError(f'{path}: expected ["cat", "dog"], {{"0": "cat", "1": "dog"}} or {{"cat": 0, "dog": 1}}')


def _by_index(path: Path, pairs: list[tuple[str, str]]) -> list[str]:
    pairs = [(index.removesuffix(".0"), name) for index, name in pairs]  # as a spreadsheet may save them
    names = {int(index): name for index, name in pairs if index.isdecimal() and len(index) < 10}
    first = 0 if 0 in names else 1
    for index in range(first, first + len(pairs)):
        if index not in names:
            raise UsageError(f"{path}: it numbers {len(pairs)} classes, and none is number {index}")
    return [names[index] for index in sorted(names)]
