"""Sensor DATA as flat JSON, one reading to a message."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from offramp.kinds.sensor.data import SUFFIXES, recording_files
from offramp.kinds.sensor.rows import read_rows
from offramp.replay.publish import Replayed

READINGS_PER_S = 1000  # at its own pace, a recording would take hours or days
OTHER_DATA = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".pcap", ".pcapng", ".cap")  # has CSV listings too


def is_recordings(data: Path) -> bool:
    if data.is_file():
        return data.suffix.lower() in SUFFIXES
    suffixes = {file.suffix.lower() for file in data.rglob("*")}
    return not suffixes.isdisjoint(SUFFIXES) and suffixes.isdisjoint(OTHER_DATA)


def readings(data: Path) -> Iterator[Replayed]:
    """A message for each row. The row's time goes with it, so the gateway finds the same gaps at any speed."""
    for file in recording_files(data):
        for block in read_rows(file):
            for at, (row, group) in enumerate(zip(block.readings.tolist(), block.groups, strict=True)):
                fields: dict[str, object] = {} if block.times is None else {"time": float(block.times[at])}
                fields.update(zip(block.channels, row, strict=True))
                payload = msgspec.json.encode(fields | {"group": group} if group else fields)
                yield Replayed(payload, 1 / READINGS_PER_S, source=group or click.format_filename(file.stem))
