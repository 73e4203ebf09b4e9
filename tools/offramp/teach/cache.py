"""Keeps exported networks and text embeddings on disk, so that teaching again takes seconds."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from offramp.calibration.progress import note

VERSION = 2  # raise it when a change makes the stored files wrong
CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offramp"


def identity_of(folder: Path) -> str:
    """Text that changes when any file of a model's folder does."""
    files = [(file.name, file.stat()) for file in sorted(folder.iterdir()) if file.is_file()]
    return f"{folder.resolve()} {[(name, status.st_size, status.st_mtime_ns) for name, status in files]}"


def read_cached(key: str) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    content = stored[CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:CHECKSUM_BYTES] else None


def write_cached(key: str, content: bytes) -> None:
    """Teaching goes on without a cache. Several commands may write the same key at once."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            partial = Path(folder, "partial")
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            partial.replace(_path(key))
    except OSError as error:
        note(f"Cannot write to the cache {cache_folder()} ({error.strerror}), so the next run will be as slow.")


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    if (content := read_cached(key)) is None:
        write_cached(key, content := make())
    return content


def _path(key: str) -> Path:
    return cache_folder() / hashlib.sha256(f"{VERSION} {key}".encode()).hexdigest()[:32]
