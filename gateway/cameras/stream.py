"""What every kind of camera stream shares: its pace, its counts, and the words for what goes wrong."""

import socket
import ssl
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass, field

from gateway.errors import OfframpError
from gateway.look.picture import Picture

PATIENCE_S = 8.0  # for a connection, a reply or the next bytes of a stream
LARGEST_FRAME_BYTES = 16_000_000
LARGEST_FRAME_PIXELS = 8192 * 4320
KEY_FRAME_EVERY_S = 2.0  # the pace that stands in for key frames, on a stream of JPEG pictures

# A stream yields a picture when one is due, and None at least once a second in between.
PictureStream = Generator[Picture | None, None, None]


class CameraError(OfframpError):
    """A stream has failed. The message holds no text that the camera sent, because that could repeat the password."""


class StreamClosed(CameraError):
    def __init__(self) -> None:
        super().__init__("has closed the connection; it may be restarting, or have too many viewers")


class LoginRefused(CameraError):
    def __init__(self, has_login: bool) -> None:
        super().__init__(
            "refuses the login; check the username and password, and that the account is not locked"
            if has_login
            else "needs a login; put the username in its url, and set password_file"
        )


@dataclass
class Feed:
    """The state that a camera shares with its current stream."""

    fps: float
    key_frames_only: bool = False
    stopped: threading.Event = field(default_factory=threading.Event)
    due_s: float = 0.0  # when the next picture is wanted, on the monotonic clock
    codec: str | None = None
    received: int = 0  # frames, whether or not they were decoded
    broken: int = 0
    dropped: int = 0  # pictures that were due while the gateway was busy

    def wait_s(self) -> float:
        return self.due_s - time.monotonic()

    def takes_frame(self) -> bool:
        """Count a frame that has come. If a picture is due, this is it."""
        self.received += 1
        if is_due := self.wait_s() <= 0:
            self.schedule()
        return is_due

    def schedule(self, available: int = 1) -> None:
        """A picture has been chosen, out of this many that had come since the last."""
        period_s = max(1 / self.fps, KEY_FRAME_EVERY_S if self.key_frames_only and self.codec == "JPEG" else 0)
        late_s = -self.wait_s()
        if self.due_s:
            self.dropped += max(0, min(int(late_s / period_s), available - 1))
        self.due_s += period_s if late_s < period_s / 2 else late_s + period_s


def refusal(status: int, has_login: bool) -> CameraError:
    """For an RTSP or HTTP status that is not a success."""
    if status in (401, 403):
        return LoginRefused(has_login)
    if 300 <= status < 400:
        return CameraError(
            f"redirects to another address (status {status}), which is never followed; give that as its url"
        )
    if status in (400, 404):
        return CameraError(f"has no stream at that path (status {status}); check the url against the camera's manual")
    if status == 461:
        return CameraError('does not offer this transport; try the other of transport = "tcp" and "udp"')
    return CameraError(f"answers with status {status}; it may have too many viewers, or need a restart")


def unreachable(error: OSError) -> CameraError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return CameraError("has a certificate that is not trusted; set ca_file, or verify_certificate = false")
    if isinstance(error, ssl.SSLError):
        return CameraError("did not complete TLS; check the scheme and the port in its url")
    if isinstance(error, socket.gaierror):
        return CameraError("has a host name that cannot be found; check its url, or use its IP address")
    if isinstance(error, ConnectionRefusedError):
        return CameraError("refuses the connection; check the port in its url, and that its stream is switched on")
    if isinstance(error, ConnectionError):
        return StreamClosed()
    cause = error.strerror or "no answer"
    return CameraError(f"cannot be reached ({cause}); check its power and its network")
