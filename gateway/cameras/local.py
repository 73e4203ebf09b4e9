"""Video from this machine: a file, or a V4L2 device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from gateway.cameras.decoded import DecodedPicture
from gateway.cameras.stream import LARGEST_FRAME_PIXELS, CameraError, Feed, PictureStream
from gateway.errors import BadSample

# Formats that hold their own video. Playlists and other formats that name further files or addresses are left out.
FILE_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,h264,hevc,dhav", "protocol_whitelist": "none"}
# PyAV before 19, which is all that Python 3.10 can install, must be told to open a file whose tags are not UTF-8.
METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
LONGEST_STEP_S = 600.0  # between a file's frames; a longer one is a jump in its timestamps
USUAL_FPS = 25
DEVICE_PROBLEMS = {
    FileNotFoundError: "does not exist; check that it is plugged in, and that the service may use devices",
    PermissionError: "may not be opened; add the gateway's user to the group `video`",
}


class VideoFile:
    """A recording. Reading it raises `BadSample`, or `OSError` if the file cannot be opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.codec = ""
        self.broken = 0  # frames that could not be decoded
        self.duration_s = 0.0  # of what has been read so far

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Every frame, with its time from the start."""
        with self._opened() as container:
            stream = container.streams.video[0]
            self.codec = _name(stream)
            usual_step_s, previous_s, time_s = float(1 / (stream.guessed_rate or USUAL_FPS)), None, None
            for frame in self._decoded(container):
                step_s = -1.0 if frame.time is None or previous_s is None else frame.time - previous_s
                time_s = 0.0 if time_s is None else time_s + (step_s if 0 < step_s < LONGEST_STEP_S else usual_step_s)
                previous_s, self.duration_s = frame.time, time_s + usual_step_s
                yield time_s, frame
        if time_s is None:
            raise BadSample("none of the video's frames can be decoded")

    def pictures(self, fps: float) -> Iterator[tuple[float, DecodedPicture]]:
        """The frames that a camera at this `fps` would look at."""
        due_s = 0.0
        for time_s, frame in self.frames():
            if time_s >= due_s - 1e-3:
                due_s = max(due_s + 1 / fps, time_s + 0.5 / fps)
                yield time_s, _upright(frame)

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        with self.path.open("rb") as file:
            try:
                container = av.open(file, "r", container_options=FILE_OPTIONS, **METADATA_OPTIONS)
            except (av.FFmpegError, OSError):
                raise BadSample("not a video, or a damaged one; use MP4, MOV, MKV, WebM, AVI or MPEG-TS") from None
            with container:
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    raise BadSample("the file holds no video in a known codec")
                container.streams.video[0].codec_context.options = {"max_pixels": str(LARGEST_FRAME_PIXELS)}
                yield container

    def _decoded(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        try:
            for packet in container.demux(container.streams.video[0]):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self.broken += 1
                    continue
                yield from (frame for frame in frames if isinstance(frame, av.VideoFrame))
        except av.FFmpegError:  # a recording that was cut off
            self.broken += 1


def file_pictures(path: Path, feed: Feed) -> PictureStream:
    """Plays the file in real time, again and again."""
    video = VideoFile(path)
    try:
        while True:
            started_s = time.monotonic()
            for time_s, frame in video.frames():
                while (wait_s := started_s + time_s - time.monotonic()) > 0 and not feed.stopped.wait(min(wait_s, 1)):
                    yield None
                feed.codec = video.codec
                yield _upright(frame) if feed.takes_frame() else None
            feed.stopped.wait(started_s + video.duration_s - time.monotonic())
    except BadSample as error:
        raise CameraError(f"cannot be played: {error}") from None
    except OSError as error:
        raise CameraError(f"cannot be read ({error.strerror}); check its url") from None


def device_pictures(path: Path, feed: Feed) -> PictureStream:
    """The device is used at the size and rate that it is set to."""
    try:
        with av.open(str(path), format="v4l2") as container:
            stream = container.streams.video[0]
            feed.codec = _name(stream)
            for packet in container.demux(stream):
                frames = []
                if stream.codec_context.codec.intra_only and feed.wait_s() > 0:
                    feed.received += 1
                    yield None
                    continue
                with suppress(av.InvalidDataError):
                    frames = packet.decode()
                feed.broken += not frames
                yield _upright(frames[-1]) if frames and feed.takes_frame() else None
    except (av.FFmpegError, OSError) as error:
        problems = (problem for kind, problem in DEVICE_PROBLEMS.items() if isinstance(error, kind))
        other = f"gives no video ({error.strerror}); check that it is a camera, and that no other program uses it"
        raise CameraError(next(problems, other)) from None


def _upright(frame: av.VideoFrame) -> DecodedPicture:
    """A phone stores its video as the sensor saw it, with the angle to turn it by."""
    if turns := round(frame.rotation / 90) % 4:
        turned = np.rot90(frame.to_ndarray(format="rgb24"), turns)
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(turned, np.uint8), "rgb24")
    return DecodedPicture(frame)


def _name(stream: av.VideoStream) -> str:
    name = stream.codec_context.name
    return {"h264": "H.264", "hevc": "H.265", "mjpeg": "JPEG"}.get(name, name)
