"""Writes the set-up's files, each in one step and with the right permissions from its first byte."""

import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template

SECRET, PUBLIC = 0o600, 0o644  # services run as users of their own, and must be able to read their settings


def new_secret() -> str:
    return secrets.token_hex(16)


def filled(template: str, **values: object) -> str:
    return Template((files(__package__) / "templates" / template).read_text("utf-8")).substitute(values)


def write(path: Path, content: str | bytes, mode: int) -> None:
    """The file belongs to its folder's owner, so that the broker can still read what root has written."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fchmod(descriptor, mode)
        if os.geteuid() == 0:
            os.fchown(descriptor, path.parent.stat().st_uid, path.parent.stat().st_gid)
        os.fsync(descriptor)
    Path(partial).replace(path)


def write_once(path: Path, content: str | bytes, mode: int) -> bytes:
    """Keeps a file that is there already. Returns what the file holds."""
    if not path.exists():
        write(path, content, mode)
    return path.read_bytes()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """So that commands which run at the same time do not undo each other's logins."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
