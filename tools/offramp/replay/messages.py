"""The messages for each kind of DATA."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from gateway.inputs.image.spec import ImageInput
from offramp.data.captures import capture_files
from offramp.data.kinds import read_data
from offramp.replay.readings import is_recordings, readings

FRAMES_PER_S = 30
CHUNK_BYTES = 100_000  # under every hosted broker's limit
CAPTURE_BYTES_PER_S = 4_000_000
READINGS_PER_S = 1000  # at its own pace, a recording would take hours or days


@dataclass(frozen=True, slots=True)
class Replayed:
    payload: bytes
    interval_s: float  # until the next, where no rate is given
    id: str | None = None
    source: str = "replay"  # takes the place of a `+` in the topic


def messages(data: Path) -> Iterator[Replayed]:
    if captures := capture_files(data):
        return _chunks(captures)
    if is_recordings(data):
        return (Replayed(payload, 1 / READINGS_PER_S, source=device) for device, payload in readings(data))
    return _frames(data)


def _chunks(captures: list[Path]) -> Iterator[Replayed]:
    for path in captures:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield Replayed(chunk, len(chunk) / CAPTURE_BYTES_PER_S)
        yield Replayed(b"", 0)  # the capture's end


def _frames(data: Path) -> Iterator[Replayed]:
    if data.is_file():
        yield Replayed(data.read_bytes(), 1 / FRAMES_PER_S, click.format_filename(data.name))
        return
    for example in read_data(data, ImageInput(1, 1)):
        name = example.file.relative_to(data) if example.file.is_relative_to(data) else example.file
        yield Replayed(example.data(), 1 / FRAMES_PER_S, click.format_filename(name))
