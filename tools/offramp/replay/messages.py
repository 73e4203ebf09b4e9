"""The messages for each kind of DATA."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.inputs.image.spec import ImageInput
from offramp.data.kinds import read_data

FRAMES_PER_S = 30


@dataclass(frozen=True, slots=True)
class Replayed:
    payload: bytes
    interval_s: float  # until the next, where no rate is given
    id: str | None = None
    source: str = "replay"  # takes the place of a `+` in the topic


def messages(data: Path) -> Iterator[Replayed]:
    return _frames(data)


def _frames(data: Path) -> Iterator[Replayed]:
    if data.is_file():
        yield Replayed(data.read_bytes(), 1 / FRAMES_PER_S, data.name)
        return
    for example in read_data(data, ImageInput(1, 1)):
        name = example.file.relative_to(data) if example.file.is_relative_to(data) else example.file
        yield Replayed(example.data(), 1 / FRAMES_PER_S, name.as_posix())
