"""Captures as the pieces that a sender would publish."""

from collections.abc import Iterator
from pathlib import Path

from offramp.replay.publish import Replayed

CHUNK_BYTES = 100_000  # under every hosted broker's limit
CAPTURE_BYTES_PER_S = 4_000_000


def chunks(captures: list[Path]) -> Iterator[Replayed]:
    for path in captures:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield Replayed(chunk, len(chunk) / CAPTURE_BYTES_PER_S)
        yield Replayed(b"", 0)  # the capture's end
