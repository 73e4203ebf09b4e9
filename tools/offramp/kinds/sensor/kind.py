"""What the tools do for sensor windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.inputs.sensor.spec import SensorInput
from offramp.data.example import Example
from offramp.kinds.base import Kind, ReadFile
from offramp.kinds.sensor.data import read_recording, read_recordings
from offramp.kinds.sensor.times import UNITS_S

if TYPE_CHECKING:
    from offramp.export.importer import Importer
    from offramp.replay.publish import Replayed
    from offramp.train.recipe import Options, Recipe
    from offramp.trial.export import Exported
    from offramp.trial.record import Seen


def _channels(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise click.BadParameter("give each channel its own name, with commas between")
    return names


class SensorKind(Kind):
    train_options = (
        click.Option(["--window"], type=click.IntRange(1), metavar="N", help="Sensors: the readings in one sample."),
        click.Option(["--channels"], callback=_channels, metavar="A,B...", help="Sensors: the columns to learn from."),
        click.Option(["--time-column"], metavar="NAME", help='Sensors: the column of times, or "" for none.'),
        click.Option(["--time-unit"], type=click.Choice(list(UNITS_S)), help="Sensors: the unit of that column."),
        click.Option(["--label-column"], metavar="NAME", help='Sensors: the column of classes, or "" to use paths.'),
        click.Option(["--group-column"], metavar="NAME", help='Sensors: the column of people or machines, or "".'),
    )
    import_options = (
        click.Option(
            ["--channels"], callback=_channels, metavar="A,B...", help="Sensors: the channels' names, in order."
        ),
        click.Option(["--window"], type=click.IntRange(1), help="Sensors: readings in a sample, where that is free."),
        click.Option(
            ["--step"], type=click.IntRange(1), help="Sensors: readings between windows.  [default: half a window]"
        ),
    )

    def read_data(self, path: Path, spec: SensorInput) -> list[Example]:
        return read_recordings(path, spec)

    def file_reader(self, spec: SensorInput, files: Sequence[Path], **chosen: Any) -> ReadFile:
        return partial(read_recording, spec=spec)

    def replay(self, data: Path) -> Iterator[Replayed] | None:
        from offramp.kinds.sensor.replay import is_recordings, readings

        return readings(data) if is_recordings(data) else None

    def recipe(self, options: Options, **chosen: Any) -> Recipe:
        from offramp.kinds.sensor.recipe import recipe

        return recipe(options, **chosen)

    def importer(self, **options: Any) -> Importer:
        from offramp.kinds.sensor.importer import SensorImporter

        return SensorImporter(**options)

    def export_samples(
        self, folder: Path, kept: list[Exported], population: Sequence[Seen], spec: SensorInput
    ) -> list[Exported]:
        from offramp.kinds.sensor.trial import write_windows

        return write_windows(folder, kept, population, spec)

    def cloud_mismatch(self, name: str, spec: SensorInput, cloud_name: str, cloud_spec: SensorInput) -> str | None:
        if spec.is_laid_out_as(cloud_spec):
            return None
        return (
            f"{cloud_name} takes {cloud_spec.length} readings of {', '.join(cloud_spec.channels):.200}, and {name} "
            f"sends {spec.length} of {', '.join(spec.channels):.200}; train one with the other as --teacher"
        )


KIND = SensorKind("sensor")
