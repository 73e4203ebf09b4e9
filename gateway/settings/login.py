"""What the tables that name a server share: its address, a login, and the certificate to trust."""

import ssl
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import SecretStr, model_validator

from gateway.errors import UsageError
from gateway.settings.table import LocalPath, SecretPath, Table


class ServerSettings(Table):
    url: SecretStr  # it may hold a password
    username: str | None = None
    password: SecretStr | None = None
    password_file: SecretPath | None = None
    ca_file: LocalPath | None = None

    @model_validator(mode="after")
    def _password_has_a_username(self) -> "ServerSettings":
        if (self.password or self.password_file or self._parts.password) and not (
            self.username or self._parts.username
        ):
            raise ValueError("has a password, so it needs a username")
        return self

    @property
    def _parts(self) -> SplitResult:
        return urlsplit(self.url.get_secret_value().strip())

    @property
    def host(self) -> str:
        return self._parts.hostname or ""

    def login(self) -> tuple[str | None, str | None]:
        username = self.username or unquote(self._parts.username or "") or None
        if self.password_file:
            try:
                return username, self.password_file.read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
                raise UsageError(f"password_file: {self.password_file}: {cause}") from None
        if self.password:
            return username, self.password.get_secret_value()
        return username, unquote(self._parts.password or "") or None

    def verifying_context(self) -> ssl.SSLContext:
        """It verifies the server's certificate and host name."""
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UsageError(f"ca_file: {self.ca_file}: {error.strerror}") from None
