"""One `[cameras.NAME]` table."""

import re
import ssl
import string
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from gateway.settings.image import IgnoreSetting, RegionSetting
from gateway.settings.login import ServerSettings
from gateway.settings.table import beside_the_file

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
DEFAULT_FPS = 5.0
ESCAPE_ADVICE = "must have / ? # @ [ and ] in a password written as %2F %3F %23 %40 %5B and %5D; or use password_file"
# A path is shown in messages, so an address that has lost its scheme, and may hold a password, must not pass for one.
_PATH = re.compile(r"/(?!/).*|(?!//|\d+(\.\d+){3}/)[^:@?&]+")

Fps = Annotated[float, Field(ge=0.001, le=60)]


class CameraSettings(ServerSettings):
    fps: Fps = DEFAULT_FPS
    region: RegionSetting | None = None
    ignore: IgnoreSetting = ()
    transport: Literal["tcp", "udp"] = "tcp"
    verify_certificate: bool = True

    @field_validator("url")
    @classmethod
    def _is_a_camera(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        text = url.get_secret_value().strip()
        if _PATH.fullmatch(text):
            return SecretStr(str(beside_the_file(Path(text), info).absolute()))
        # With one of these characters in the password, a part of it would be taken for the host, and shown.
        if "#" in text or re.match(r"\w+://[^/?:]*:.*[/?\[\]].*@", text):
            raise ValueError(ESCAPE_ADVICE)
        try:
            parts = urlsplit(text)
            usable = parts.scheme in PORTS and parts.hostname and parts.port != 0
            (parts.hostname or "").encode("idna")
        except ValueError:  # its text could quote a password
            usable = False
        if not usable:
            raise ValueError(
                "must be rtsp://HOST/PATH, http://HOST/PATH, a device such as /dev/video0, or a video file"
            )
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> "CameraSettings":
        if not self.tls and (self.ca_file or not self.verify_certificate):
            raise ValueError("has TLS settings, so its url must start with rtsps:// or https://")
        if self.transport == "udp" and self.scheme != "rtsp":
            raise ValueError('has transport = "udp", so its url must start with rtsp://')
        return self

    @property
    def scheme(self) -> str:
        """Empty for a device or a file."""
        return self._parts.scheme

    @property
    def port(self) -> int:
        return self._parts.port or PORTS[self.scheme]

    @property
    def tls(self) -> bool:
        return self.scheme in ("rtsps", "https")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self._parts.netloc.rpartition('@')[2]}"

    @property
    def target(self) -> str:
        """The path and the query. They are never shown, because some cameras take the password there."""
        return quote(self._parts._replace(scheme="", netloc="").geturl(), safe=string.punctuation)

    @property
    def address(self) -> str:
        """Safe to show."""
        return self.origin if self.scheme else self.url.get_secret_value()

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        context = self.verifying_context()
        if not self.verify_certificate:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
