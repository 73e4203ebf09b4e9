"""One `[pipelines.NAME]` table."""

from typing import Literal

from pydantic import Field

from gateway.settings.flow import FlowSettings
from gateway.settings.image import RegionSetting
from gateway.settings.policy import Scheme
from gateway.settings.sensor import SensorSettings
from gateway.settings.table import LocalPath, OneOrMore

Measure = Literal["margin", "entropy", "top"]


class PipelineSettings(FlowSettings, SensorSettings):
    topics: OneOrMore[str] = ()
    bundle: LocalPath
    offload: bool | None = None
    cloud_model: str | None = None
    threshold: float | tuple[float, ...] | None = None
    measure: Measure = "margin"
    important: OneOrMore[str] = ()
    scheme: Scheme | None = None
    floor: float = Field(5, ge=0, le=100)
    audit: float = Field(0.01, ge=0, le=1)
    learn: bool = False
    learn_epoch: int = 0
    forward: OneOrMore[str] = ()
    forward_sample: bool = False

    # Fields of a JSON message, as dotted paths.
    field: str | None = None
    id_field: str | None = None
    time_field: str | None = None

    max_message_bytes: int = Field(32_000_000, gt=0)
    queue_bytes: int = Field(16_000_000, gt=0)
    region: RegionSetting | None = None
