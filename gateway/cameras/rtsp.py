"""An RTSP 1.0 client (RFC 2326) for one video track.

FFmpeg's own client follows a redirect to any address, and no option stops it. This one opens the camera's address and
no other. It also reads the socket once for each picture, where FFmpeg makes several system calls for each packet.
"""

import re
import select
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress
from email.message import Message
from email.parser import BytesHeaderParser
from typing import NamedTuple

from gateway.cameras.decoded import DecodedPicture
from gateway.cameras.decoder import VideoDecoder
from gateway.cameras.login import Login
from gateway.cameras.rtp import Assembler
from gateway.cameras.sdp import VideoTrack, video_track
from gateway.cameras.stream import PATIENCE_S, CameraError, Feed, PictureStream, refusal
from gateway.settings.camera import CameraSettings

LARGEST_REPLY_BYTES = 65536
READ_BYTES = 65536
READS_AT_ONCE = 256
WAKE_AT_BYTES = 200_000  # with less, the stream waits in the kernel until a picture is due
UDP_BUFFER_BYTES = 2_000_000
LONGEST_WAIT_S = 0.5
RETRY_S = 0.04  # when a picture is due and no frame has come yet
KEY_FRAME_AWAITED_S = 0.21  # if one is this near, the frames before it are never decoded
INTERLEAVED = ord("$")
NOT_RTSP = "does not answer in RTSP; check the scheme and the port in its url"


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


def rtsp_pictures(settings: CameraSettings, feed: Feed) -> PictureStream:
    with closing(RtspConnection(settings)) as session:
        track, assembler = session.play()
        feed.codec, decoder = track.codec.name, VideoDecoder(track.codec, track.parameter_sets, feed)
        available = 0
        while True:
            wait_s = feed.wait_s()
            session.receive(min(wait_s, LONGEST_WAIT_S) if wait_s > 0 else RETRY_S)
            for coded in assembler.take():
                decoder.add(coded)
                feed.received, available = feed.received + 1, available + 1
            feed.broken, assembler.losses = feed.broken + assembler.losses, 0
            frame = None
            if feed.wait_s() <= 0 and available > 1:
                key_frame_in_s = decoder.frames_to_reset / available / feed.fps
                if 0 < key_frame_in_s <= KEY_FRAME_AWAITED_S:
                    feed.due_s = time.monotonic() + key_frame_in_s
            if feed.wait_s() <= 0 or decoder.is_full:
                if frame := decoder.newest():
                    feed.schedule(1 if feed.key_frames_only else available)
                elif feed.key_frames_only:
                    feed.due_s = time.monotonic() + LONGEST_WAIT_S / 2
                available = 0
            yield DecodedPicture(frame) if frame else None


class RtspConnection:
    """One session with a camera. Its methods raise `CameraError` and `OSError`."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings, self._login = settings, Login(*settings.login())
        self._url = settings.origin + settings.target
        tls = settings.tls_context()
        self._socket = socket.create_connection((settings.host, settings.port), PATIENCE_S)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=settings.host)
        self._socket.setblocking(False)
        self._cleanup = ExitStack()
        self._cleanup.enter_context(self._socket)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._udp: socket.socket | None = None
        self._unread, self._replies = b"", list[Response]()
        self._assembler: Assembler | None = None
        self._channel, self._sequence, self._session = 0, 0, ""
        self._keepalive, self._keepalive_every_s = "OPTIONS", 25.0
        self._sent_s = self._heard_s = time.monotonic()

    def play(self) -> tuple[VideoTrack, Assembler]:
        """From now on, `receive` puts the track's packets in the assembler."""
        self._send("OPTIONS", self._url)
        options = self._reply()
        self._login.accept(options.headers.get_all("WWW-Authenticate", []))
        if "GET_PARAMETER" in str(options.headers["Public"]):
            self._keepalive = "GET_PARAMETER"
        described = self._ask("DESCRIBE", self._url, Accept="application/sdp")
        base_url = _found(r"[!-~]+", described.headers["Content-Base"] or described.headers["Content-Location"])
        track = video_track(described.body.decode("latin-1"), base_url if "://" in base_url else self._url)
        set_up = self._ask("SETUP", track.url, Transport=self._transport()).headers
        self._url, self._session = track.session_url, _found(r"[!-:<-~]+", set_up["Session"])
        self._channel = int(_found(r"(?<=interleaved=)\d{1,3}", set_up["Transport"]) or 0)
        self._keepalive_every_s = min(max(int(_found(r"(?<=timeout=)\d{1,6}", set_up["Session"]) or 60) / 3, 1), 25)
        self._assembler = Assembler(track.codec, track.payload_type)
        self._ask("PLAY", self._url, Range="npt=0.000-")
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, WAKE_AT_BYTES)
        return track, self._assembler

    def receive(self, wait_s: float) -> None:
        self._read(wait_s)
        while self._replies:  # to keepalives; the camera may have changed its nonce
            self._login.accept(self._replies.pop().headers.get_all("WWW-Authenticate", []))
        now_s = time.monotonic()
        if now_s - self._heard_s > PATIENCE_S:
            advice = (
                'a firewall may block UDP; try transport = "tcp"' if self._udp else "check its network, or restart it"
            )
            raise CameraError(f"has stopped sending video; {advice}")
        if now_s - self._sent_s > self._keepalive_every_s:
            self._send(self._keepalive, self._url)

    def close(self) -> None:
        with self._cleanup, suppress(OSError):
            if self._session:  # a camera has room for only a few
                self._send("TEARDOWN", self._url)

    def _transport(self) -> str:
        if self._settings.transport == "tcp":
            return "RTP/AVP/TCP;unicast;interleaved=0-1"
        while self._udp is None:  # RTP takes an even port, and RTCP the next
            with ExitStack() as pair:
                rtp, rtcp = (
                    pair.enter_context(socket.socket(self._socket.family, socket.SOCK_DGRAM)) for _ in range(2)
                )
                rtp.bind((host := self._socket.getsockname()[0], 0))
                with suppress(OSError):
                    if (port := rtp.getsockname()[1]) % 2 == 0:
                        rtcp.bind((host, port + 1))
                        self._udp = rtp
                        self._cleanup.push(pair.pop_all())
        self._udp.setblocking(False)
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
        self._poll.register(self._udp, select.POLLIN)
        return f"RTP/AVP;unicast;client_port={port}-{port + 1}"

    def _ask(self, method: str, url: str, **headers: str) -> Response:
        self._send(method, url, **headers)
        reply = self._reply()
        if reply.status == 401 and self._login.accept(reply.headers.get_all("WWW-Authenticate", [])):
            self._send(method, url, **headers)
            reply = self._reply()
        if reply.status != 200:
            raise refusal(reply.status, self._login.is_given)
        return reply

    def _send(self, method: str, url: str, **headers: str) -> None:
        self._sequence, self._sent_s = self._sequence + 1, time.monotonic()
        headers = {"CSeq": str(self._sequence), "User-Agent": "Offramp", **self._login.headers(method, url), **headers}
        if self._session:
            headers["Session"] = self._session
        lines = [f"{method} {url} RTSP/1.0", *map(": ".join, headers.items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode())

    def _reply(self) -> Response:
        while not self._replies:
            if (left_s := self._sent_s + PATIENCE_S - time.monotonic()) <= 0:
                raise TimeoutError
            self._read(left_s)
            if self._assembler is None and not b"RTSP/".startswith(self._unread[:5]):
                raise CameraError(NOT_RTSP)
        return self._replies.pop(0)

    def _read(self, wait_s: float) -> None:
        self._poll.poll(1000 * wait_s)
        with suppress(BlockingIOError, ssl.SSLWantReadError):
            for _ in range(READS_AT_ONCE):
                if not (data := self._socket.recv(READ_BYTES)):
                    raise ConnectionError
                self._split(self._unread + data)
                if self._replies or (len(data) < READ_BYTES and not self._settings.tls):
                    break
        if self._udp and self._assembler:
            camera = self._socket.getpeername()[0]
            with suppress(BlockingIOError):
                for _ in range(READS_AT_ONCE * 8):
                    packet, sender = self._udp.recvfrom(READ_BYTES)
                    if sender[0] == camera:
                        self._assembler.add(packet)
                        self._heard_s = time.monotonic()

    def _split(self, data: bytes) -> None:
        """The connection carries RTP packets, each after `$`, a channel and a length, and text between them."""
        at, assembler, heard = 0, self._assembler, False
        while at + 4 <= len(data):
            if data[at] == INTERLEAVED:
                end = at + 4 + (data[at + 2] << 8 | data[at + 3])
                if end > len(data):
                    break
                if assembler and data[at + 1] == self._channel:
                    assembler.add(data[at + 4 : end])
                    heard = True
            elif (end := self._text(data, at)) == at:
                break
            at = end
        self._unread = data[at:]
        if heard:
            self._heard_s = time.monotonic()

    def _text(self, data: bytes, at: int) -> int:
        """Take one reply, and return where it ends; or `at`, if it is not complete yet."""
        if data[at] in b"\r\n":
            return at + 1
        if not re.match(rb"[A-Z_]{4}", data[at : at + 4]):
            raise CameraError(NOT_RTSP if self._assembler is None else "sends a damaged stream; restart it")
        if blank := re.search(rb"\r?\n\r?\n", data[at : at + LARGEST_REPLY_BYTES]):
            first, _, rest = data[at : at + blank.end()].partition(b"\n")
            headers, start = BytesHeaderParser().parsebytes(rest), at + blank.end()
            end = start + int(_found(r"\d{1,9}", headers["Content-Length"]) or 0)
            if end <= len(data):
                if status := re.match(rb"RTSP/1\.\d (\d{3})", first):
                    self._replies.append(Response(int(status[1]), headers, data[start:end]))
                elif self._assembler is None:  # later, it is a request from the camera, which needs no answer
                    raise CameraError(NOT_RTSP)
                return end
        if len(data) - at > LARGEST_REPLY_BYTES:
            raise CameraError(NOT_RTSP)
        return at


def _found(pattern: str, header: object) -> str:
    match = re.search(pattern, str(header or ""), re.ASCII)
    return match[0] if match else ""
