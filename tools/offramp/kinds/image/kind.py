"""What the tools do for camera frames."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.image.view import Interpolation
from offramp.data.example import Example
from offramp.kinds.base import Kind, ReadFile
from offramp.kinds.image.data import read_image, read_images

if TYPE_CHECKING:
    from offramp.export.importer import Importer
    from offramp.replay.publish import Replayed
    from offramp.train.recipe import Options, Recipe
    from offramp.trial.export import Exported
    from offramp.trial.record import Seen

MAX_SIZE = 4096


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[xX]([1-9]\d{0,3}))?", text)
    if not match or max(size := (int(match[1]), int(match[2] or match[1]))) > MAX_SIZE:
        raise click.BadParameter(f"write it as 224 or 320x240, up to {MAX_SIZE}")
    return size


class ImageKind(Kind):
    train_options = (
        click.Option(
            ["--size"], type=click.IntRange(8, 1024), metavar="PX", help="Images: the side of the model's input."
        ),
        click.Option(
            ["--flip"], is_flag=True, help="Images: a mirror image has the same class, so train on those too."
        ),
    )
    import_options = (
        click.Option(
            ["--size"], callback=_size, metavar="PX|WxH", help="Images: the model's input, where that is free."
        ),
        click.Option(
            ["--fit"],
            type=click.Choice(["crop", "squash", "letterbox"]),
            help="Images: how a frame takes the model's shape.  [default: the model's own, or else squash]",
        ),
        click.Option(
            ["--crop-share"], type=click.FloatRange(0.1, 1), help="Images: how much of the shorter side a crop keeps."
        ),
        click.Option(
            ["--interpolation"],
            type=click.Choice(get_args(Interpolation)),
            help="Images: the filter that resizes a frame.  [default: the model's own, or else bicubic]",
        ),
        click.Option(["--bgr"], is_flag=True, help="Images: the model takes blue first, as OpenCV gives it."),
    )
    has_small_copies = True
    unfamiliar_margin = 1.5
    replay_order = 100  # last, because it sends any single file as a frame

    def read_data(self, path: Path, spec: ImageInput) -> list[Example]:
        return read_images(path)

    def file_reader(self, spec: ImageInput, files: Sequence[Path], **chosen: Any) -> ReadFile:
        return lambda file: iter([read_image(file)])

    def replay(self, data: Path) -> Iterator[Replayed]:
        from offramp.kinds.image.replay import frames

        return frames(data)

    def recipe(self, options: Options, **chosen: Any) -> Recipe:
        from offramp.kinds.image.recipe import recipe

        return recipe(options, **chosen)

    def importer(self, **options: Any) -> Importer:
        from offramp.kinds.image.importer import ImageImporter

        return ImageImporter(**options)

    def export_samples(
        self, folder: Path, kept: list[Exported], population: Sequence[Seen], spec: ImageInput
    ) -> list[Exported]:
        from offramp.kinds.image.trial import write_images

        return write_images(folder, kept, population)


KIND = ImageKind("image")
