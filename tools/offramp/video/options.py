"""The options that stand for a pipeline's settings for looking."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from gateway.errors import UsageError
from gateway.model.classifier import default_look
from gateway.model.manifest import Manifest
from gateway.settings.camera import DEFAULT_FPS
from gateway.settings.image import LookMode, Polygon, Region, polygons
from offramp.data.example import Example
from offramp.data.framing import Framing
from offramp.kinds import read_data
from offramp.options import Finite, Numbers
from offramp.video.files import holds_only_videos


@dataclass(frozen=True)
class Looking:
    """How to look at video, as the command line says."""

    look: LookMode | None = None
    region: Region | None = None
    ignore: tuple[Polygon, ...] = ()
    fps: float = DEFAULT_FPS

    @property
    def applies_to_pictures(self) -> bool:
        return bool(self.ignore) or self.look not in (None, "frames")

    def mode_for(self, manifest: Manifest) -> LookMode:
        """A video is looked at as a camera would be."""
        return self.look or default_look(manifest)


class Shape(Numbers):
    name = "L,T,R,B"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        numbers = super().convert(value, param, ctx)
        corners = [numbers[at : at + 2] for at in range(0, len(numbers), 2)]
        try:
            return polygons([numbers if len(numbers) == 4 else corners])[0]
        except ValueError:
            self.fail("must be left,top,right,bottom or x,y,x,y,x,y..., as shares of the frame from 0 to 1", param, ctx)


ignore_option = click.option(
    "--ignore", type=Shape(), multiple=True, help="A rectangle or polygon that the pipeline ignores. May be repeated."
)


def looking_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `looking` to a command that has `region`. It goes directly above the function."""

    @click.option(
        "--look", type=click.Choice(get_args(LookMode)), help="Video: what to classify.  [default: as a camera]"
    )
    @ignore_option
    @click.option("--fps", type=Finite(0.001, 60), default=DEFAULT_FPS, help="Video: frames to look at in a second.")
    @wraps(command)
    def with_looking(look: LookMode | None, ignore: tuple[Polygon, ...], fps: float, **options: Any) -> None:
        command(looking=Looking(look, options["region"], ignore, fps), **options)

    return with_looking


def read_looked_at(data: Path, manifest: Manifest, looking: Looking) -> tuple[list[Example], Framing]:
    """DATA's examples, and how a model is to see them."""
    if not holds_only_videos(data):
        if looking.look not in (None, "frames"):
            raise UsageError(f"--look is for video, and {data} is not a video or a folder of videos alone")
        if not looking.ignore:
            return read_data(data, manifest.input), Framing(looking.region)
        from gateway.inputs.image.spec import ImageInput
        from gateway.look.area import Area
        from offramp.video.data import seen_by_camera

        spec = manifest.input.for_looking()  # it refuses another kind of input
        assert isinstance(spec, ImageInput)
        area = Area().within(looking.region, looking.ignore)
        return seen_by_camera(read_data(data, spec), area, spec.levels), Framing(looks=True)
    from offramp.video.data import video_examples

    manifest.input.for_looking()  # it refuses another kind of input
    return video_examples(data, looking.mode_for(manifest), looking), Framing(looks=True)
