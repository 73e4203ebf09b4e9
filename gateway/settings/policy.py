"""The `[battery]` and `[heat]` tables, and the uplink's budget."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, cast

from pydantic import Field, PlainValidator, model_validator

from gateway.settings.table import LocalPath, Table

Scheme = Literal["accurate", "balanced", "saver"]
Period = Literal["hour", "day", "month"]

SIZE = r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b"


@dataclass(frozen=True)
class Allowance:
    size_bytes: int
    period: Period


def parse_allowance(text: object) -> Allowance:
    found = re.fullmatch(rf"{SIZE}\s*(?:/|per)\s*(hour|day|month)", str(text).strip().lower())
    if not found or not float(found[1]):
        raise ValueError('must look like "200MB/day", in B, kB, MB or GB for each hour, day or month')
    unit_bytes = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    return Allowance(max(1, round(float(found[1]) * unit_bytes)), cast(Period, found[4]))


AllowanceSetting = Annotated[Allowance, PlainValidator(parse_allowance)]


class BatterySettings(Table):
    topic: str | None = Field(None, min_length=1)
    field: str | None = None
    file: LocalPath | None = None
    empty_volts: float | None = Field(None, gt=0)
    full_volts: float | None = Field(None, gt=0)
    stale_s: float = Field(1800, gt=0)
    balanced_percent: float = Field(40, ge=0, le=90)
    saver_percent: float = Field(20, ge=0, le=90)

    @model_validator(mode="after")
    def _is_consistent(self) -> "BatterySettings":
        if set(self.topic or "") & set("+#\0"):
            raise ValueError("takes one topic, with no + or #")
        if self.topic and self.file:
            raise ValueError("takes a topic or a file, not both")
        if (self.empty_volts or self.full_volts) and not 0 < (self.empty_volts or 0) < (self.full_volts or 0):
            raise ValueError("needs both empty_volts and full_volts, the first below the second")
        if (self.field or self.full_volts) and not (self.topic or self.file):
            raise ValueError("needs the topic or the file that the reading comes from")
        if self.saver_percent > self.balanced_percent:
            raise ValueError("has a saver_percent above its balanced_percent")
        return self


class HeatSettings(Table):
    throttle_c: float | None = Field(None, gt=0)
