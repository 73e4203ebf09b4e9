"""The `[broker]` and `[uplink]` tables."""

import ssl
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from gateway.errors import UsageError
from gateway.settings.login import ServerSettings
from gateway.settings.policy import AllowanceSetting
from gateway.settings.table import LocalPath, SecretPath


class BrokerSettings(ServerSettings):
    ports: ClassVar[dict[str, int]] = {"mqtt": 1883, "mqtts": 8883}

    cert_file: LocalPath | None = None
    key_file: SecretPath | None = None
    alpn: str | None = Field(None, pattern=r"^[ -~]{1,255}$")
    client_id: str | None = Field(None, min_length=1)
    protocol: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"
    keepalive_s: int = Field(60, ge=1, le=65535)
    session_expiry_s: int = Field(7 * 86400, ge=1, lt=2**32)
    max_packet_bytes: int = Field(2_000_000, ge=4096, le=268_435_455)  # Mosquitto 2.1's own default
    max_publish_rate: float | None = Field(None, gt=0)

    @field_validator("url")
    @classmethod
    def _is_an_mqtt_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        if set(text) & set("?#"):  # in a password, what comes before it would be taken for the host
            raise ValueError("must not hold ? or #; in a password, write them as %3F and %23")
        if not cls._names_a_server(text) or urlsplit(text).path not in ("", "/"):
            raise ValueError("must look like mqtt://HOST:1883 or mqtts://HOST:8883")
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> "BrokerSettings":
        if not self.tls and (self.ca_file or self.cert_file or self.alpn):
            raise ValueError("has TLS settings, so its url must start with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("has a key_file, so it needs a cert_file")
        return self

    @property
    def address(self) -> str:
        """Safe to show."""
        return f"{self.host}:{self.port}"

    def tls_context(self) -> ssl.SSLContext | None:
        if not (context := super().tls_context()):
            return None
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")  # never prompt
            except OSError as error:
                raise UsageError(f"cert_file: cannot load {self.cert_file} with its key: {error.strerror}") from None
        if self.alpn:
            context.set_alpn_protocols([self.alpn])
        return context


class DefaultBroker(BrokerSettings):
    """What stands for `[broker]` in a file that has only `[uplink]`. It is used only if some input needs it."""

    url: SecretStr = SecretStr("mqtt://127.0.0.1:1883")


class UplinkSettings(BrokerSettings):
    timeout_s: float = Field(10, gt=0)
    status_interval_s: float = Field(900, ge=0)
    budget: AllowanceSetting | None = None
    billing_day: int = Field(1, ge=1, le=31)


def covers(wide: str, narrow: str) -> bool:
    """Whether the filter `wide` matches every topic that `narrow`, a topic or a filter, does."""
    wides, narrows = wide.split("/"), narrow.split("/")
    if wides[-1] == "#":
        wides, narrows = wides[:-1], narrows[: len(wides) - 1]
    levels_fit = all(a == b or (a == "+" and b != "#") for a, b in zip(wides, narrows, strict=False))
    return len(wides) == len(narrows) and levels_fit and wide.startswith("$") == narrow.startswith("$")
