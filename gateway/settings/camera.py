"""One `[cameras.NAME]` table."""

import re
import ssl
import string
from pathlib import Path
from typing import Annotated, ClassVar, Literal
from urllib.parse import quote

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from gateway.settings.image import IgnoreSetting, RegionSetting
from gateway.settings.login import ServerSettings
from gateway.settings.table import beside_the_file

DEFAULT_FPS = 5.0
URL_ADVICE = "must be rtsp://HOST/PATH, http://HOST/PATH, a device such as /dev/video0, or a video file"
ESCAPE_ADVICE = "must have / ? # @ [ and ] in a password written as %2F %3F %23 %40 %5B and %5D; or use password_file"
# A path is shown in messages, so an address that has lost its scheme, and may hold a password, must not pass for one.
_PATH = re.compile(r"/(?!/).*|(?!//|\d+(\.\d+){3}/)[^:@?&]+")

Fps = Annotated[float, Field(ge=0.001, le=60)]


class CameraSettings(ServerSettings):
    ports: ClassVar[dict[str, int]] = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}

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
        if not cls._names_a_server(text):
            raise ValueError(URL_ADVICE)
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
        if (context := super().tls_context()) and not self.verify_certificate:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
