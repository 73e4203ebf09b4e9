"""A video, or pictures in order, as a camera's frames."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from gateway.cameras.local import VideoFile
from gateway.errors import BadSample, OfframpError
from gateway.inputs.image.picture import EncodedPicture
from gateway.look.picture import Picture
from offramp.calibration.progress import note
from offramp.kinds.image.data import read_image
from offramp.report.words import counted

Complain = Callable[[Path, Exception], None]


class RecordedFrame(NamedTuple):
    file: Path
    time_s: float
    picture: Picture


def video_frames(file: Path, fps: float) -> Iterator[RecordedFrame]:
    """Raises `OfframpError`, with the file's name."""
    video = VideoFile(file)
    try:
        for time_s, picture in video.pictures(fps):
            yield RecordedFrame(file, time_s, picture)
    except (BadSample, OSError) as error:
        raise OfframpError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    if video.broken:
        note(f"{click.format_filename(file)}: {counted(video.broken, 'damaged frame')} could not be decoded.")


def picture_frames(files: Sequence[Path], fps: float, complain: Complain) -> Iterator[RecordedFrame]:
    """One stream, with `fps` pictures a second."""
    for number, file in enumerate(files):
        try:
            yield RecordedFrame(file, number / fps, EncodedPicture(read_image(file).data()))
        except (OfframpError, OSError) as error:
            complain(file, error)
