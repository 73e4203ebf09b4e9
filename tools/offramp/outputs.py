"""The files that a command writes, checked before its work begins."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from gateway.errors import UsageError


@dataclass(frozen=True)
class FileKind:
    """A file that exists may be replaced only by another of its kind."""

    name: str
    starts: tuple[bytes, ...]  # how such a file begins, in lower case

    def holds(self, path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(64).lower()
        return not start or start.startswith(self.starts)


PAGE = FileKind("an HTML page", (b"<!doctype html", b"<html"))
DECISIONS = FileKind("a list of decisions", (b'{"file"', b'{"row"'))
BUNDLE = FileKind("a bundle", (b"pk",))


def check_outputs(outputs: Iterable[tuple[str, Path | None, FileKind]], inputs: Iterable[Path | None]) -> None:
    """Each output is an option, its value, and what is written there. Makes their folders if all is well."""
    given = [(option, path, kind) for option, path, kind in outputs if path]
    read = [path for path in inputs if path]
    for (option, path, _), (other_option, other, _) in combinations(given, 2):
        if _same(path, other):
            raise UsageError(f"{option} and {other_option} both name {path}; give each its own file")
    for option, path, kind in given:
        if any(_same(path, each) for each in read):
            raise UsageError(f"{option}: that would replace {path}, which this command reads; give another name")
        if path.is_file() and not kind.holds(path):
            raise UsageError(f"{option}: that would replace {path}, which is not {kind.name}; give another name")
    for _, path, _ in given:
        path.parent.mkdir(parents=True, exist_ok=True)


def _same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()
