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


def make_folder(path: Path, mode: int = 0o755) -> None:
    if not path.is_dir():
        path.mkdir(mode, parents=True, exist_ok=True)
        path.chmod(mode)
        _give_to_owner_of(path.parent, path)


def write(path: Path, content: str | bytes, mode: int) -> None:
    make_folder(path.parent, 0o700)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fchmod(descriptor, mode)
        _give_to_owner_of(path.parent, Path(partial))
        os.fsync(descriptor)
    Path(partial).replace(path)


def _give_to_owner_of(folder: Path, path: Path) -> None:
    """After sudo, the broker can still read its logins, and a user can copy a gateway's folder from their home."""
    if os.geteuid() == 0:
        os.chown(path, folder.stat().st_uid, folder.stat().st_gid, follow_symlinks=False)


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
