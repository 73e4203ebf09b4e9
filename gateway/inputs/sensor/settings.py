"""Settings for sensor pipelines."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gateway.settings.input import InputSettings
from gateway.settings.table import Table


class ChannelPlace(Table):
    """Where a channel's values are found."""

    topic: str | None = None
    field: str | None = None


def _spelt_out(source: object) -> object:
    return {"topic" if "/" in source else "field": source} if isinstance(source, str) else source


class SensorSettings(InputSettings):
    samples_name = "sensors"
    pushable = frozenset(
        {"channels", "device_field", "partial", "packed", "scale", "step", "gap_s", "hold_s", "silent_s"}
        | {"only", "bursts", "max_sensors", "check_rate", "check_units"}
    )

    channels: dict[str, Annotated[ChannelPlace, BeforeValidator(_spelt_out)]] = Field(default_factory=dict)
    device_field: str | None = None
    only: dict[str, str | int | bool] = Field(default_factory=dict)
    bursts: bool = False
    partial: bool = False
    packed: Literal["int16", "float32", "int16be", "float32be"] | None = None
    scale: float | dict[str, float] = 1.0
    step: int | None = Field(None, gt=0)
    gap_s: float | None = Field(None, gt=0)
    hold_s: float | None = Field(None, gt=0)
    silent_s: float | None = Field(None, gt=0)
    max_sensors: int = Field(5000, gt=0)
    check_rate: bool = True
    check_units: bool = True
