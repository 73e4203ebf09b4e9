"""A camera that serves JPEG pictures over HTTP: as an MJPEG stream, or one snapshot for each request."""

import http.client
import re
import time
from collections.abc import Iterator
from contextlib import closing

from gateway.cameras.login import Login
from gateway.cameras.stream import LARGEST_FRAME_BYTES, PATIENCE_S, CameraError, Feed, PictureStream, refusal
from gateway.errors import BadSample
from gateway.inputs.image.formats import is_image
from gateway.inputs.image.picture import EncodedPicture
from gateway.look.picture import Picture
from gateway.settings.camera import CameraSettings

READ_BYTES = 65536
LONGEST_HEAD_BYTES = 4096
SLOWEST_FRAME_S = 30.0
NOT_PICTURES = "sends neither MJPEG nor a picture; give the address of its stream or snapshot, not of its web page"


def http_pictures(settings: CameraSettings, feed: Feed) -> PictureStream:
    """`http.client` follows no redirect and uses no proxy."""
    login, tls, host, port = Login(*settings.login()), settings.tls_context(), settings.host, settings.port
    connection = (
        http.client.HTTPSConnection(host, port, timeout=PATIENCE_S, context=tls)
        if tls
        else http.client.HTTPConnection(host, port, timeout=PATIENCE_S)
    )
    try:
        while True:
            # A connection for each snapshot, because cameras close idle ones without warning.
            with closing(connection), _get(connection, settings.target or "/", login) as response:
                feed.codec = "JPEG"
                if response.headers.get_content_maintype() == "multipart":
                    for part in _parts(response):
                        yield _picture(part, feed)
                    raise ConnectionError
                body, started_s = bytearray(), time.monotonic()
                while _read_more(response, body, started_s):
                    if len(body) > LONGEST_HEAD_BYTES and not is_image(bytes(body[:LONGEST_HEAD_BYTES])):
                        break
            if not is_image(bytes(body)) and not response.headers.get_content_type().startswith("image/"):
                raise CameraError(NOT_PICTURES)
            yield _picture(bytes(body), feed)
            while (wait_s := feed.wait_s()) > 0:
                feed.stopped.wait(min(wait_s, 1))
                yield None
    except http.client.HTTPException as error:
        if isinstance(error, ConnectionError | http.client.IncompleteRead):
            raise ConnectionError from None
        raise CameraError("does not answer in HTTP; check the scheme and the port in its url") from None


def _get(connection: http.client.HTTPConnection, target: str, login: Login) -> http.client.HTTPResponse:
    for is_first in (True, False):
        connection.request("GET", target, headers={"User-Agent": "Offramp", **login.headers("GET", target)})
        response = connection.getresponse()
        if response.status == 200:
            return response
        response.close()
        connection.close()
        if not (is_first and response.status == 401 and login.accept(response.headers.get_all("WWW-Authenticate", []))):
            break
    raise refusal(response.status, login.is_given)


def _picture(data: bytes, feed: Feed) -> Picture | None:
    try:
        return EncodedPicture(data) if feed.takes_frame() else None
    except BadSample:
        feed.broken += 1
        return None


def _parts(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """The body of each part. Cameras differ in the dashes before the boundary, and many give no length."""
    boundary = b"--" + (response.headers.get_boundary() or "").lstrip("-").encode("ascii", "ignore")
    buffer = bytearray()
    while True:
        started_s = time.monotonic()
        while not (blank := re.search(rb"\S\r?\n\r?\n", bytes(buffer[:LONGEST_HEAD_BYTES]))):
            if len(buffer) > LONGEST_HEAD_BYTES:
                raise CameraError(NOT_PICTURES)
            if not _read_more(response, buffer, started_s):
                return
        length = re.search(rb"content-length: *(\d{1,9})", bytes(buffer[: blank.end()]), re.IGNORECASE)
        del buffer[: blank.end()]
        searched = 0
        while not 0 <= (end := int(length[1]) if length else buffer.find(boundary, searched)) <= len(buffer):
            searched = max(0, len(buffer) - len(boundary))
            if not _read_more(response, buffer, started_s):
                return
        yield bytes(buffer[:end]).rstrip(b"\r\n-")
        del buffer[:end]


def _read_more(response: http.client.HTTPResponse, buffer: bytearray, started_s: float) -> bool:
    """False at the end of the response."""
    if len(buffer) > LARGEST_FRAME_BYTES:
        raise CameraError(f"sends a picture of more than {LARGEST_FRAME_BYTES:,} bytes; lower its resolution")
    if time.monotonic() - started_s > SLOWEST_FRAME_S:
        raise TimeoutError
    buffer += (data := response.read1(READ_BYTES))
    return bool(data)
