import hashlib
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from gateway.fleet.push import CHUNK_BYTES
from gateway.process.state import move_into_place

FREE_BYTES = 50_000_000  # left for the outbox and the records


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _has_hash(path: Path, hash: str) -> bool:
    with suppress(OSError):
        return file_hash(path) == hash
    return False


class BundleStore:
    """Pushed bundles on disk, each named by its hash. Every method but `path` waits for the disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.whole = {path.stem for path in folder.glob("*.bundle")}

    def path(self, hash: str) -> Path:
        return self.folder / f"{hash}.bundle"

    def resume(self, hash: str, size_bytes: int) -> int:
        """The bytes that an earlier download left, in whole chunks. Raises `OSError` if the rest will not fit."""
        self.folder.mkdir(exist_ok=True)
        with self._partial(hash).open("ab") as file:
            have_bytes = file.truncate(min(file.tell(), size_bytes - 1) // CHUNK_BYTES * CHUNK_BYTES)
        if shutil.disk_usage(self.folder).free < size_bytes - have_bytes + FREE_BYTES:
            raise OSError("too little room on the disk")
        return have_bytes

    def write(self, hash: str, at_bytes: int, content: bytes) -> None:
        with self._partial(hash).open("r+b") as file:
            file.seek(at_bytes)
            file.write(content)

    def finish(self, hash: str) -> bool:
        """Whether the download gives its hash. If not, it is deleted."""
        partial = self._partial(hash)
        if file_hash(partial) != hash:
            partial.unlink()
            return False
        move_into_place(partial, self.path(hash))
        self.whole.add(hash)
        return True

    def copy_from(self, files: Iterable[Path], hash: str, size_bytes: int) -> bool:
        """Whether one of the gateway's own files is this bundle already."""
        for path in files:
            with suppress(OSError):
                if path.stat().st_size == size_bytes and _has_hash(path, hash):
                    shutil.copyfile(path, self._partial(hash))
                    return self.finish(hash)
        return False

    def keep_only(self, hashes: Collection[str]) -> None:
        for path in list(self.folder.glob("*")):
            if path.stem not in hashes:
                self._drop(path)

    def drop_damaged(self, hashes: Iterable[str]) -> bool:
        """Deletes those that no longer match their hash, and says whether any was damaged or missing."""
        damaged = [hash for hash in hashes if not _has_hash(self.path(hash), hash)]
        for hash in damaged:
            self._drop(self.path(hash))
        return bool(damaged)

    def _drop(self, path: Path) -> None:
        self.whole.discard(path.stem)
        with suppress(OSError):
            path.unlink()

    def _partial(self, hash: str) -> Path:
        return self.folder / f"{hash}.partial"
