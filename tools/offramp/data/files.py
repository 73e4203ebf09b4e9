"""Finds the files of DATA."""

import os
from collections.abc import Iterator
from pathlib import Path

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
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS)
        yield from (Path(parent, name) for name in sorted(names))
