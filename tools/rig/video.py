"""Made-up scenes for a fixed camera, as frames and video files, and cameras on loopback that serve them."""

import threading
import time
from contextlib import suppress
from fractions import Fraction
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
from PIL import Image

from rig.pictures import saved, scene
from rig.site import Process, free_port, listening, wait_for

RED, GREEN, BLUE = (200, 10, 10), (10, 250, 10), (10, 10, 220)


@cache
def _ground(size):
    return np.asarray(scene(*size).convert("L").convert("RGB"), np.int16)


@cache
def _noise(size):
    return np.random.default_rng(0).normal(0, 2, (size[1] + 64, size[0] + 64, 1)).round().astype(np.int16)


def yard(time_s, things=(), size=(320, 180), light=1.0):
    """A grey, textured, noisy frame. Each thing is (colour, left, top, width, height), in pixels."""
    pixels = _ground(size).copy()
    for colour, left, top, width, height in things:
        pixels[max(round(top), 0) : max(round(top + height), 0), max(round(left), 0) : max(round(left + width), 0)] = (
            colour
        )
    x, y = np.random.default_rng(round(time_s * 1000)).integers(0, 64, 2)
    return np.clip(pixels * light + _noise(size)[y : y + size[1], x : x + size[0]], 0, 255).astype(np.uint8)


def crossing(time_s, start_s, end_s, colour=RED, size=(320, 180), shape=(40, 50), top=80):
    """The things for `yard`: one that crosses the frame from left to right between these times."""
    share = (time_s - start_s) / (end_s - start_s)
    return [(colour, share * (size[0] + shape[0]) - shape[0], top, *shape)] if 0 <= share <= 1 else []


def jpeg(pixels):
    return saved(Image.fromarray(pixels), quality=85)


def write_video(path, draw, seconds, fps=10, codec="libx264", key_every=10, **options):
    """`draw` gives the frame for a time."""
    params = {"x265-params": f"log-level=none:keyint={key_every}:pools=none"} if codec == "libx265" else {}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, Fraction(fps), options={"preset": "ultrafast", "crf": "20"} | params | options
        )
        stream.codec_context.height, stream.codec_context.width = draw(0).shape[:2]
        stream.codec_context.gop_size, stream.codec_context.thread_count = key_every, 1
        if codec == "libx265":
            stream.codec_context.codec_tag = "hvc1"  # the form that the RTSP server reads
        for n in range(round(seconds * fps)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(draw(n / fps), "rgb24")))
        container.mux(stream.encode())
    return Path(path)


class RtspServer(Process):
    """A real RTSP server. See rtsp_server.py for its options."""

    def __init__(self, site, files, *options):
        self.port = free_port()
        script = Path(__file__).with_name("rtsp_server.py")
        super().__init__(
            ["/usr/bin/python3", "-I", script, self.port, *options, *files], site.folder / f"rtsp-{self.port}.log"
        )
        site.processes.append(self)

    def start(self):
        super().start()
        wait_for(lambda: listening(self.port))

    def url(self, stem, login=""):
        return f"rtsp://{login}{'@' * bool(login)}127.0.0.1:{self.port}/{stem}"


class HttpCamera(ThreadingHTTPServer):
    """Serves `picture()` at /snapshot, and as MJPEG at /stream. `intercept(handler)` may answer in its place."""

    def __init__(self, picture, intercept=lambda handler: False, lengths=True, tls=None):
        self.picture, self.intercept, self.lengths, self.requests = picture, intercept, lengths, []
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.is_on = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}", True
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.is_on = False
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        camera.requests.append(self.headers)
        if camera.intercept(self):
            return
        if self.path.startswith("/snapshot"):
            self.answer(200, {"Content-Type": "image/jpeg"}, camera.picture())
            return
        self.answer(200, {"Content-Type": "multipart/x-mixed-replace; boundary=--frame"})
        with suppress(OSError):
            while camera.is_on:
                data = camera.picture()
                length = b"Content-Length: %d\r\n" % len(data) if camera.lengths else b""
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n%s\r\n%s\r\n" % (length, data))
                time.sleep(0.05)

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def log_message(self, *_):
        pass
