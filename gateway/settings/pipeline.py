"""One `[pipelines.NAME]` table."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, create_model

from gateway.settings.image import RegionSetting
from gateway.settings.input import settings_of_each_kind
from gateway.settings.policy import Scheme
from gateway.settings.table import LocalPath, OneOrMore

Measure = Literal["margin", "entropy", "top"]


KIND_SETTINGS = settings_of_each_kind()

if TYPE_CHECKING:
    from gateway.settings.input import InputSettings as EveryKindsSettings
else:  # a file is read before its bundles say which kind each pipeline has
    EveryKindsSettings = create_model("EveryKindsSettings", __base__=tuple(KIND_SETTINGS))


class PipelineSettings(EveryKindsSettings):
    bundle: LocalPath
    offload: bool | None = None
    cloud_model: str | None = None
    threshold: float | tuple[float, ...] | None = None
    measure: Measure = "margin"
    important: OneOrMore[str] = ()
    scheme: Scheme | None = None
    floor: float = Field(5, ge=0, le=100)
    audit: float = Field(0.01, ge=0, le=1)
    learn: bool | None = None  # None: only a taught bundle learns
    learn_epoch: int = 0
    forward: OneOrMore[str] = ()
    forward_sample: bool = False

    max_message_bytes: int = Field(32_000_000, gt=0)
    queue_bytes: int = Field(16_000_000, gt=0)
    region: RegionSetting | None = None
