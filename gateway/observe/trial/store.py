"""A record's files, under a cap. They are only ever appended to, so a kill costs at most the last write."""

import gzip
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gateway.observe.trial.entries import LOG, SAMPLES, file_name, numbered_files

FILES_IN_THE_CAP = 16
LARGEST_FILE_BYTES = 64_000_000
SAMPLES_KEEP_SHARE = 0.5  # of the cap; down to this, old samples go before old decisions do
BUFFER_BYTES = 2**16  # small samples share a system call, since each call hands the interpreter to another thread
SYNC_EVERY_S = 30  # bounds what a power cut costs, and the wear on an SD card
LEFT_FREE_BYTES = 100_000_000  # for the outbox and the system


class Store:
    """The files of a trial's record.

    For one thread. Its methods raise `OSError`, and it can be used again afterwards.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._file_bytes = min(LARGEST_FILE_BYTES, max_bytes // FILES_IN_THE_CAP)
        self._sizes: dict[str, dict[int, int]] = {}  # by kind and number, the oldest first
        self._open: dict[str, tuple[int, BinaryIO]] = {}
        self._synced_s = time.monotonic()
        self._cap_bytes = max_bytes  # lower while the disk is nearly full
        self.size_bytes = 0

    def prepare(self) -> None:
        """Before each round of writes."""
        if any(not os.fstat(file.fileno()).st_nlink for _, file in self._open.values()):
            self.close()  # someone has deleted the record, to begin another
        if not self._sizes:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._sizes = {
                kind: {number: path.stat().st_size for number, path in numbered_files(self.folder, kind).items()}
                for kind in (LOG, SAMPLES)
            }
            self.size_bytes = sum(sum(sizes.values()) for sizes in self._sizes.values())
        self._close_if_full(LOG)
        room_bytes = self.size_bytes + shutil.disk_usage(self.folder).free - LEFT_FREE_BYTES
        self._cap_bytes = min(self._max_bytes, max(room_bytes, self._file_bytes))

    @property
    def needs_header(self) -> bool:
        return LOG not in self._open

    def add_lines(self, lines: bytes) -> None:
        """As a gzip member of their own, which has its own checksum."""
        self._append(LOG, gzip.compress(lines, compresslevel=1, mtime=0))
        for _, file in self._open.values():
            file.flush()
        if time.monotonic() - self._synced_s > SYNC_EVERY_S:
            self._synced_s = time.monotonic()
            for _, file in self._open.values():
                os.fsync(file.fileno())

    def add_sample(self, data: bytes) -> tuple[int, int] | None:
        """Its file and offset, or None if it is too large for the cap."""
        if len(data) > self._cap_bytes * SAMPLES_KEEP_SHARE / 2:
            return None
        self._close_if_full(SAMPLES)
        return self._append(SAMPLES, data)

    def close(self) -> None:
        """After a failure too, so that nothing is ever written behind a torn write."""
        for kind in list(self._open):
            self._close(kind)
        self._sizes = {}

    def _append(self, kind: str, data: bytes) -> tuple[int, int]:
        if kind not in self._open:
            # One count for both kinds, so that the number of a deleted file, which a log may name, is never reused.
            number = 1 + max((number for sizes in self._sizes.values() for number in sizes), default=0)
            self._open[kind] = number, (self.folder / file_name(number, kind)).open("xb", BUFFER_BYTES)
            self._sizes[kind][number] = 0
        number, file = self._open[kind]
        self._make_room(len(data))
        offset = self._sizes[kind][number]
        self._sizes[kind][number] += len(data)
        self.size_bytes += len(data)
        file.write(data)
        return number, offset

    def _make_room(self, wanted_bytes: int) -> None:
        while self.size_bytes + wanted_bytes > self._cap_bytes:
            samples_first = sum(self._sizes[SAMPLES].values()) > SAMPLES_KEEP_SHARE * self._cap_bytes
            kinds = (SAMPLES, LOG) if samples_first else (LOG, SAMPLES)
            in_use = {number for number, _ in self._open.values()}
            closed = ((kind, number) for kind in kinds for number in self._sizes[kind] if number not in in_use)
            if (oldest := next(closed, None)) is None:
                raise OSError(0, "there is no room under the cap")
            (self.folder / file_name(oldest[1], oldest[0])).unlink(missing_ok=True)
            self.size_bytes -= self._sizes[oldest[0]].pop(oldest[1])

    def _close_if_full(self, kind: str) -> None:
        if kind in self._open and self._sizes[kind][self._open[kind][0]] >= self._file_bytes:
            self._close(kind)

    def _close(self, kind: str) -> None:
        with suppress(OSError), self._open.pop(kind)[1] as file:
            file.flush()
            os.fsync(file.fileno())
