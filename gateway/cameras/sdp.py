"""The video track that an RTSP camera describes (RFC 8866)."""

import base64
import binascii
import re
from contextlib import suppress
from typing import NamedTuple

from gateway.cameras.rtp import H264, H265, START_CODE, Codec
from gateway.cameras.stream import CameraError

CODECS = {"H264": H264, "H265": H265, "HEVC": H265}


class VideoTrack(NamedTuple):
    codec: Codec
    payload_type: int
    parameter_sets: bytes
    # Both are only ever written in requests to the camera's own connection.
    url: str
    session_url: str


def video_track(description: str, base_url: str) -> VideoTrack:
    session, *sections = re.split(r"^m=", description, flags=re.MULTILINE)
    for section in sections:
        match = re.search(r"a=rtpmap:(\d{1,3}) +(H264|H265|HEVC)/", section, re.IGNORECASE)
        if match and section.startswith("video"):
            codec, sets = CODECS[match[2].upper()], _parameter_sets(section)
            return VideoTrack(codec, int(match[1]), sets, _control(section, base_url), _control(session, base_url))
    raise CameraError("offers no H.264 or H.265 video at that path; choose one of them in the camera's settings")


def _control(section: str, base_url: str) -> str:
    match = re.search(r"^a=control: *([!-~]+)", section, re.MULTILINE)
    if not match or match[1] == "*":
        return base_url
    if "://" in match[1]:
        return match[1]
    # Cameras expect plain joining, even after a query.
    return base_url + ("" if base_url.endswith("/") or match[1].startswith("?") else "/") + match[1].removeprefix("/")


def _parameter_sets(section: str) -> bytes:
    """Most cameras repeat them before each key frame, so one that cannot be read is left out."""
    units = []
    for name in ("parameter-sets", "vps", "sps", "pps"):
        for text in ",".join(re.findall(rf"sprop-{name}=([A-Za-z0-9+/=,]+)", section)).split(","):
            with suppress(binascii.Error):
                units.append(base64.b64decode(text + "=="))
    return b"".join(START_CODE + unit.removeprefix(START_CODE) for unit in units if unit)
