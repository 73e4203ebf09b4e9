"""The `[http]`, `[trial]` and `[home_assistant]` tables."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from gateway.errors import UsageError
from gateway.settings.table import LocalPath, OneOrMore, Root, SecretPath, Table, read_secret

SHORTEST_TOKEN = 12  # nothing slows guessing down


class HttpSettings(Table):
    listen: str = "127.0.0.1:8787"
    token: SecretStr | None = None
    token_file: SecretPath | None = None
    hosts: OneOrMore[str] = ()

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        listen = listen.strip().removeprefix("http://").removesuffix("/")
        with suppress(ValueError):
            parts = urlsplit(f"//{listen}")
            if parts.port is not None and parts.netloc == listen and "@" not in listen:
                _ = parts.hostname == "localhost" or ip_address(parts.hostname or "")
                return listen
        raise ValueError('must be an IP address and a port, such as "127.0.0.1:8787" or "[::]:8787"')

    @model_validator(mode="after")
    def _is_guarded(self) -> "HttpSettings":
        if self.token and self.token_file:
            raise ValueError("takes a token or a token_file, not both")
        if not (self.token or self.token_file or ip_address(self.address[0]).is_loopback):
            raise ValueError("listens off loopback, so it needs a token or a token_file; try `openssl rand -hex 16`")
        return self

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(f"//{self.listen}")
        return "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname), parts.port or 0

    def secret(self) -> str | None:
        """Raises `UsageError`."""
        key, token = "token", self.token.get_secret_value() if self.token is not None else None
        if self.token_file:
            key, token = "token_file", read_secret("http.token_file", self.token_file)
        if token is not None and len(token.strip()) < SHORTEST_TOKEN:
            raise UsageError(f"http.{key}: a token needs {SHORTEST_TOKEN} characters; try `openssl rand -hex 16`")
        return token and token.strip()


def _is_a_choice(samples: Any) -> Any:
    if not (samples in ("none", "uncertain", "all") or (isinstance(samples, list | tuple) and samples)):
        raise ValueError('must be "none", "uncertain", "all" or a list of labels, such as ["lynx"]')
    return samples


Keeping = Literal["none", "uncertain", "all"] | tuple[str, ...]


class TrialSettings(Table):
    folder: LocalPath | None = None
    samples: Annotated[Keeping, BeforeValidator(_is_a_choice)] = "none"
    max_bytes: int = Field(1_000_000_000, ge=1_000_000)


class HomeAssistantSettings(Table):
    enabled: bool = True
    prefix: Root = "homeassistant"
    max_sources: int = Field(200, ge=1, le=10_000)
