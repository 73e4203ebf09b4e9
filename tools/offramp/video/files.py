"""Finds video files, without importing the video libraries."""

import re
from collections.abc import Iterator
from pathlib import Path

from gateway.inputs.image.formats import is_image
from offramp.data.files import files_under
from offramp.kinds.image.data import fault_of

HEAD_BYTES = 200
_SIGNATURE = re.compile(
    rb"....(ftyp(?!hei|hev|mif1|msf1|crx |M4A )|moov|mdat|wide)"  # MP4 and MOV, but not the pictures in that format
    rb"|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\x30\x26\xb2\x75|DHAV|DAHUA|IMKH"
    rb"|(....)?G[\x00-\x5f].[\x10-\x3f].{184}(....)?G"  # MPEG-TS
    rb"|\0\0\0?\x01[\xba\x09\x27\x67\x40\x46]",  # MPEG-PS, and bare H.264 and H.265
    re.DOTALL,
)


def is_video(file: Path) -> bool:
    """Judged by its content. A pipe is not read."""
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    except OSError:
        return False
    return not is_image(head) and _SIGNATURE.match(head) is not None


def videos_in(path: Path) -> Iterator[Path]:
    return filter(is_video, files_under(path) if path.is_dir() else [path])


def holds_only_videos(data: Path) -> bool:
    """Whether DATA is a video, or a folder with videos and no pictures."""
    if data.is_dir() and not all(map(fault_of, files_under(data))):
        return False
    return any(videos_in(data))


def visits_file(data: Path) -> Path | None:
    """The `visits.csv` that makes DATA a folder of scenes. DATA may also be that file."""
    return next(
        (file for file in (data.iterdir() if data.is_dir() else [data]) if file.name.lower() == "visits.csv"), None
    )
