"""Image DATA as the frames that a camera would publish."""

from collections.abc import Iterator
from pathlib import Path

import click

from offramp.kinds.image.data import read_images
from offramp.replay.publish import Replayed
from offramp.video.files import holds_only_videos

FRAMES_PER_S = 30


def frames(data: Path) -> Iterator[Replayed]:
    if holds_only_videos(data):
        from offramp.video.data import replayed_frames

        yield from replayed_frames(data)
        return
    if data.is_file():
        yield Replayed(data.read_bytes(), 1 / FRAMES_PER_S, click.format_filename(data.name))
        return
    for example in read_images(data):
        name = example.file.relative_to(data) if example.file.is_relative_to(data) else example.file
        yield Replayed(example.data(), 1 / FRAMES_PER_S, click.format_filename(name))
