"""One `[pipelines.NAME]` table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from pydantic import Field, PrivateAttr, create_model

from gateway.settings.camera import DEFAULT_FPS, CameraSettings, Fps
from gateway.settings.image import IgnoreSetting, LookMode, Region, RegionSetting
from gateway.settings.input import InputSettings, import_from_each_kind
from gateway.settings.policy import Scheme
from gateway.settings.table import LocalPath, OneOrMore

Measure = Literal["margin", "entropy", "top"]


import_from_each_kind("settings")
KIND_SETTINGS = InputSettings.__subclasses__()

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

    cameras: OneOrMore[str] = ()
    look: LookMode | None = None
    ignore: IgnoreSetting = ()
    fps: Fps = DEFAULT_FPS  # of frames on topics
    background: OneOrMore[str] = ("nothing",)
    events: bool | None = None
    quiet_s: float = Field(5, gt=0, le=86400)
    alert: OneOrMore[str] = ()
    alert_picture: bool = True
    _camera_tables: dict[str, CameraSettings] = PrivateAttr({})

    @property
    def camera_tables(self) -> Mapping[str, CameraSettings]:
        """The `[cameras]` tables that `cameras` names."""
        return self._camera_tables

    def with_cameras(self, tables: Mapping[str, CameraSettings]) -> "PipelineSettings":
        """`tables` are all that the gateway has."""
        copy = self.model_copy()
        copy._camera_tables = {name: each for name, each in tables.items() if {name, "*"} & set(self.cameras)}
        return copy

    @property
    def looks(self) -> bool:
        """Whether its samples are cut from frames by looking. If not, each message's frame is a sample as it came."""
        return bool(self.cameras or self.ignore or self.look not in (None, "frames"))

    @property
    def sample_region(self) -> Region | None:
        """The region that is still to be applied to its samples. Looking has applied it already."""
        return None if self.looks else self.region

    def masks(self) -> tuple[str, ...]:
        """A line for each `region` and `ignore` shape that its frames are subject to."""
        tables: dict[str, PipelineSettings | CameraSettings] = {"": self, **self._camera_tables}
        return tuple(
            f"{name}:{shape}" for name, each in tables.items() for shape in (each.region, *each.ignore) if shape
        )
