"""What the tables that name a server share: its address, a login, and the certificate to trust."""

import ssl
from typing import ClassVar
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import SecretStr, model_validator

from gateway.errors import UsageError
from gateway.settings.table import LocalPath, SecretPath, Table, read_secret


class ServerSettings(Table):
    ports: ClassVar[dict[str, int]] = {}  # the usual one, for each scheme that it takes

    url: SecretStr  # it may hold a password
    username: str | None = None
    password: SecretStr | None = None
    password_file: SecretPath | None = None
    ca_file: LocalPath | None = None

    @model_validator(mode="after")
    def _password_has_a_username(self) -> "ServerSettings":
        has_password = self.password or self.password_file or self._parts.password
        if has_password and not (self.username or self._parts.username):
            raise ValueError("has a password, so it needs a username")
        return self

    @classmethod
    def _names_a_server(cls, url: str) -> bool:
        try:
            parts = urlsplit(url)
            return bool((parts.hostname or "").encode("idna")) and parts.scheme in cls.ports and parts.port != 0
        except ValueError:  # its text could quote a password
            return False

    @property
    def _parts(self) -> SplitResult:
        return urlsplit(self.url.get_secret_value().strip())

    @property
    def host(self) -> str:
        return self._parts.hostname or ""

    @property
    def port(self) -> int:
        return self._parts.port or self.ports[self._parts.scheme]

    @property
    def tls(self) -> bool:
        return self._parts.scheme.endswith("s")

    def login(self) -> tuple[str | None, str | None]:
        username = self.username or unquote(self._parts.username or "") or None
        if self.password_file:
            return username, read_secret("password_file", self.password_file).rstrip("\r\n")
        if self.password:
            return username, self.password.get_secret_value()
        return username, unquote(self._parts.password or "") or None

    def tls_context(self) -> ssl.SSLContext | None:
        """It verifies the server's certificate and host name."""
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.tls else None
        except OSError as error:
            raise UsageError(f"ca_file: {self.ca_file}: {error.strerror}") from None
