"""Watches a camera for a moment, for `offramp check`."""

import time
from contextlib import closing
from typing import NamedTuple

from gateway.cameras.camera import pictures
from gateway.cameras.stream import Feed
from gateway.look.boxes import Box
from gateway.look.picture import Size
from gateway.settings.camera import CameraSettings

COUNTED_FOR_S = 2.0
SETTLED_AFTER_S = 0.3  # a camera may begin with the frames that it has kept since its last key frame


class Survey(NamedTuple):
    codec: str
    size: Size
    fps: float


def survey(settings: CameraSettings) -> Survey:
    """It blocks for a few seconds, and raises as `pictures` does."""
    feed = Feed(max(settings.fps, 1))
    with closing(pictures(settings, feed)) as stream:
        first = next(filter(None, stream))
        first.grey(Box(0, 0, *first.size), (8, 8))  # a JPEG is not decoded until it is needed
        marks = []
        for wait_s in (SETTLED_AFTER_S, COUNTED_FOR_S):
            until_s = time.monotonic() + wait_s
            next(picture for picture in stream if picture and time.monotonic() >= until_s)
            marks.append((time.monotonic(), feed.received))
    (start_s, start), (end_s, end) = marks
    return Survey(feed.codec or "", first.size, (end - start) / (end_s - start_s))
