"""The hub's file. Each setting has a row in docs/hub.md."""

from pathlib import Path

from pydantic import Field, SecretStr, field_validator, model_validator

from gateway.errors import UsageError
from gateway.settings.daemon import DaemonSettings
from gateway.settings.observe import HttpSettings
from gateway.settings.table import LocalPath, Name, OneOrMore, SecretPath, Table


class Limits(Table):
    """How long the hub keeps one kind of record, and how much of it."""

    max_age_days: float = Field(90, gt=0)
    max_bytes: int = Field(5_000_000_000, gt=0)


class HistoryLimits(Limits):
    max_bytes: int = Field(1_000_000_000, gt=0)


class ReviewLimits(Limits):
    max_age_days: float = Field(30, gt=0)
    max_bytes: int = Field(2_000_000_000, gt=0)


class NotifySettings(Table):
    """One `[notify.NAME]` table: where notifications go, and which."""

    url: OneOrMore[SecretStr] = ()
    url_file: SecretPath | None = None
    labels: OneOrMore[str] = ("*",)
    alarms: OneOrMore[str] = ("*",)
    gateways: OneOrMore[str] = ("*",)
    pictures: bool = True
    cooldown_s: float = Field(300, ge=0, le=86400)
    storm_s: float = Field(60, gt=0, le=86400)

    @model_validator(mode="after")
    def _has_a_url(self) -> "NotifySettings":
        if bool(self.url) == bool(self.url_file):
            raise ValueError("needs either a url or a url_file")
        return self

    def urls(self) -> list[str]:
        """Raises `UsageError`."""
        if not self.url_file:
            return [url.get_secret_value() for url in self.url]
        try:
            lines = [line.strip() for line in self.url_file.read_text("utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise UsageError(f"url_file: {self.url_file}: {cause}") from None
        if not (urls := [line for line in lines if line and not line.startswith("#")]):
            raise UsageError(f"url_file: {self.url_file}: it has no URL; write one on each line")
        return urls


class HubHttpSettings(HttpSettings):
    listen: str = "127.0.0.1:8788"


class HubSettings(DaemonSettings):
    state_dir: LocalPath = Field(Path("hub"), validate_default=True)
    http: HubHttpSettings = Field(default_factory=HubHttpSettings)
    alarm_after_s: float = Field(120, gt=0)
    alerts: Limits = Field(default_factory=Limits)
    history: HistoryLimits = Field(default_factory=HistoryLimits)
    review: ReviewLimits | None = None
    notify: dict[Name, NotifySettings] = Field(default_factory=dict)

    @field_validator("notify", mode="before")
    @classmethod
    def _tables_have_names(cls, tables: object) -> object:
        if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
            raise ValueError("needs a name for each of its tables; write [notify.phone], for example")
        return tables
