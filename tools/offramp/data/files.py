"""Finds the files of DATA."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from offramp.data.example import Example
from offramp.data.spelling import label_key

DECISIONS_FILE = "decisions.csv"  # `trial export` writes it beside the samples
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}  # folders that name no class
# Left by macOS and Synology, and full of thumbnails.
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}


def files_under(folder: Path) -> Iterator[Path]:
    """In a fixed order, through links but never round them, and without hidden folders."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_visible, folders))
        yield from (Path(parent, name) for name in sorted(names))


def name_empty_classes(data: Path, examples: Iterable[Example]) -> None:
    """Names on stderr each folder that lies beside the folders of classes, and gave none of the examples."""
    used, of_classes = set[Path](), set[Path]()
    for parent, label in {(example.file.parent, example.label) for example in examples}:
        folders = [folder for folder in (parent, *parent.parents) if data in folder.parents]
        used.update(folders)
        of_classes.update([each.parent for each in folders if label and label_key(each.name) == label_key(label)][-1:])
    for folder in sorted(folder for parent in of_classes for folder in parent.iterdir()):
        if folder not in used and folder.is_dir() and _is_visible(folder.name):
            print(f"{folder}: no usable example is in this folder; add some, or remove it", file=sys.stderr)


def _is_visible(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name not in SYSTEM_FOLDERS
