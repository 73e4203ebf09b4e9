"""One camera: a thread that connects, delivers pictures, and reconnects for ever."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from gateway.cameras.http import http_pictures
from gateway.cameras.local import device_pictures, file_pictures
from gateway.cameras.rtsp import rtsp_pictures
from gateway.cameras.stream import CameraError, Feed, LoginRefused, PictureStream, StreamClosed, unreachable
from gateway.errors import OfframpError
from gateway.look.health import BROKEN
from gateway.look.picture import Picture, Size
from gateway.process.logs import log
from gateway.settings.camera import CameraSettings

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 8.0
LONGEST_LOGIN_RETRY_S = 30.0  # cameras lock an account after several refusals in a short time
STEADY_AFTER_S = 3.0  # a stream that fails sooner than this has not recovered
BROKEN_FOR_S = 10.0
NO_KEY_FRAME_FOR_S = 45.0  # "smart" codecs send one as seldom as every 30 s


def pictures(settings: CameraSettings, feed: Feed) -> PictureStream:
    """One connection's pictures. It ends only by raising `CameraError`, or `UsageError` for an unreadable secret."""
    if settings.scheme:
        stream = (rtsp_pictures if settings.scheme.startswith("rtsp") else http_pictures)(settings, feed)
    else:
        path = Path(settings.address)
        stream = (device_pictures if path.is_relative_to("/dev") else file_pictures)(path, feed)
    feed.due_s, good_s, broken = 0.0, time.monotonic(), feed.broken
    try:
        with closing(stream):
            for picture in stream:
                blind_s = time.monotonic() - good_s - 1 / feed.fps
                if picture:
                    good_s, broken = time.monotonic(), feed.broken
                elif feed.broken > broken + 1 and blind_s > BROKEN_FOR_S:
                    raise CameraError(BROKEN)
                elif blind_s > NO_KEY_FRAME_FOR_S:
                    raise CameraError("sends no key frame that can be decoded; set its I-frame interval to 2 seconds")
                yield picture
    except OSError as error:
        raise unreachable(error) from None
    raise CameraError("has ended its stream")


class Camera:
    """A camera that is being watched. Its thread calls `deliver` with each picture, and with None at each loss."""

    def __init__(self, name: str, settings: CameraSettings, deliver: Callable[[str, Picture | None], None]) -> None:
        self.name, self.settings, self._deliver = name, settings, deliver
        self.feed = Feed(settings.fps)
        self.size: Size | None = None  # None while there is no stream
        self.problem: str | None = None
        self.losses = 0
        self._failures = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"camera {self.name}", daemon=True).start()

    def close(self) -> None:
        """The thread ends within a second, or when a connection that it is waiting for times out."""
        self.feed.stopped.set()

    def status(self) -> dict[str, object]:
        feed = self.feed
        stream = {"connected": self.size is not None, "codec": feed.codec, "size": self.size}
        return stream | {"frames": feed.received, "broken": feed.broken, "dropped": feed.dropped, "lost": self.losses}

    def _run(self) -> None:
        while not self.feed.stopped.is_set():
            try:
                self._watch()
            except OfframpError as error:
                self._fail(error)
            except Exception as error:  # one camera's odd reply must not stop the others
                log.error("a camera set off a fault", camera=self.name, fault=type(error).__name__)
                self._fail(CameraError(f"sent something that the gateway failed on ({type(error).__name__})"))

    def _watch(self) -> None:
        steady_s = None
        with closing(pictures(self.settings, self.feed)) as stream:
            for picture in stream:
                if self.feed.stopped.is_set():
                    return
                if picture:
                    steady_s = steady_s or time.monotonic() + STEADY_AFTER_S
                    self.size, self.problem = picture.size, None
                    self._deliver(self.name, picture)
                if steady_s and self._failures and time.monotonic() > steady_s:
                    self._failures = 0

    def _fail(self, error: OfframpError) -> None:
        if self.size and not self.feed.stopped.is_set():
            self.size, self.losses = None, self.losses + 1
            self._deliver(self.name, None)
        self._failures += 1
        # A connection that is cut once, and is back at the next try, raises no alarm.
        if self._failures > 1 or not isinstance(error, StreamClosed):
            self.problem = described(self.settings, error)
        longest_s = LONGEST_LOGIN_RETRY_S if isinstance(error, LoginRefused) else LONGEST_RETRY_S
        wait_s = min(FIRST_RETRY_S * 2 ** min(self._failures - 1, 10), longest_s)
        self.feed.stopped.wait(wait_s * random.uniform(0.8, 1))


def described(settings: CameraSettings, error: OfframpError) -> str:
    return f"{settings.address} {error}" if isinstance(error, CameraError) else str(error)
