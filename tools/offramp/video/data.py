"""DATA as a camera sees it: the samples that looking makes of videos and pictures, and the frames of a video."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import click

from gateway.errors import BadSample, OfframpError
from gateway.inputs.image.decoders import Levels
from gateway.inputs.image.picture import EncodedPicture
from gateway.inputs.image.pixels import PixelContent
from gateway.look.area import Area
from gateway.look.looker import LONGEST_FRAME_SIDE, Looker
from gateway.look.looks import Feedback, Look
from gateway.settings.camera import DEFAULT_FPS
from gateway.settings.image import LookMode
from offramp.calibration.progress import note
from offramp.data.example import Example
from offramp.data.files import name_empty_classes
from offramp.replay.publish import Replayed
from offramp.report.words import counted
from offramp.video.files import videos_in
from offramp.video.options import Looking
from offramp.video.recordings import video_frames

MOST_BYTES = 1_000_000_000  # of samples, which are held in memory


def video_examples(data: Path, look: LookMode, looking: Looking) -> list[Example]:
    """Their region has been applied. A video in a folder under DATA has that folder's name as a possible label."""
    examples, size_bytes = [], 0
    for file in videos_in(data):
        folders = file.relative_to(data).parts[:-1]
        for number, found in enumerate(_looks(file, look, looking), 1):
            content, label = PixelContent(found.pixels).encode(), folders[0] if folders else None
            examples.append(Example(file, label, content=content, row=number, label_is_guess=True))
            if (size_bytes := size_bytes + len(content)) > MOST_BYTES:
                raise OfframpError(
                    f"{data}: its samples take over {MOST_BYTES:,} bytes; give less video, or lower --fps"
                )
    if not examples:
        raise OfframpError(f"{data}: nothing moves in it, so there are no samples; give other video, or another --look")
    name_empty_classes(data, examples)
    note(f'With look = "{look}", the video gives {counted(len(examples), "sample")}.')
    return examples


def _looks(file: Path, look: LookMode, looking: Looking) -> Iterator[Look]:
    """As a gateway would look if it were sure of nothing, which gives the most samples."""
    looker = Looker(look, Area().within(looking.region, looking.ignore))
    for _, time_s, picture in video_frames(file, looking.fps):
        try:
            looks = [each for each in looker.see(picture, time_s) if isinstance(each, Look)]
        except BadSample as error:
            raise OfframpError(f"{file}: {error}") from None
        for each in looks:
            looker.take(Feedback(each.track, sure=False, background=False))
            yield each


def seen_by_camera(examples: Iterable[Example], area: Area, levels: Levels | None = None) -> list[Example]:
    """Pictures as a pipeline with this `region` and `ignore` sees them: cut to the one, and with the other grey."""

    def seen(data: bytes) -> bytes:
        picture = EncodedPicture(data, levels)
        return PixelContent(area.crop(picture, area.box(picture.size), LONGEST_FRAME_SIDE)).encode()

    return [replace(example, view=seen) for example in examples]


def replayed_frames(data: Path) -> Iterator[Replayed]:
    """Each video is one camera, named after its file."""
    area = Area()
    for file in videos_in(data):
        name, previous = click.format_filename(file.stem), None
        for number, (_, time_s, picture) in enumerate(video_frames(file, DEFAULT_FPS)):
            if previous:  # a frame's interval is known only from the next
                yield replace(previous[1], interval_s=time_s - previous[0])
            jpeg = PixelContent(area.crop(picture, area.box(picture.size), max(picture.size))).encode()
            previous = time_s, Replayed(jpeg, 1 / DEFAULT_FPS, f"{name}-{number}", name)
        if previous:
            yield previous[1]
