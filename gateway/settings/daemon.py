"""The gateway's file and the worker's file, as wholes."""

import os
import socket
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from gateway.settings.broker import BrokerSettings, DefaultBroker, UplinkSettings
from gateway.settings.camera import CameraSettings
from gateway.settings.fleet import FleetSettings
from gateway.settings.observe import HomeAssistantSettings, HttpSettings, TrialSettings
from gateway.settings.pipeline import PipelineSettings
from gateway.settings.policy import BatterySettings, HeatSettings
from gateway.settings.runtime import RuntimeSettings
from gateway.settings.table import LocalPath, Name, OneOrMore, Root, Table


class LogSettings(Table):
    level: Literal["debug", "info", "warning", "error"] = "info"
    style: Literal["text", "json"] = "text"


class OutboxSettings(Table):
    max_bytes: int = Field(500_000_000, gt=0)
    max_samples: int = Field(100_000, gt=0)
    max_age_s: float = Field(86400, gt=0)


class BrokerAndRoot(Table):
    broker: BrokerSettings
    root: Root = "offramp"


class Brokers(BrokerAndRoot):
    """The part of a gateway's file that says where its messages go; the operator's commands read it too."""

    uplink: UplinkSettings

    @model_validator(mode="before")
    @classmethod
    def _uplink_defaults_to_broker(cls, tables: Any) -> Any:
        """An uplink with its own url inherits nothing, so one broker never sees the other's password."""
        broker, uplink = tables.get("broker"), tables.get("uplink", {})
        if isinstance(broker, dict) and isinstance(uplink, dict) and "url" not in uplink:
            inherited = broker | ({"client_id": f"{broker['client_id']}:uplink"} if "client_id" in broker else {})
            return tables | {"uplink": inherited | uplink}
        if broker is None and isinstance(uplink, dict) and "url" in uplink:
            return tables | {"broker": DefaultBroker()}
        return tables

    @property
    def has_two_brokers(self) -> bool:
        return isinstance(self.broker, DefaultBroker) or self.uplink.address != self.broker.address


class DaemonSettings(BrokerAndRoot):
    runtime: RuntimeSettings = Field(default_factory=RuntimeSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    http: HttpSettings | None = None


class GatewaySettings(DaemonSettings, Brokers):
    id: Name
    state_dir: LocalPath = Field(Path("state"), validate_default=True)
    cameras: dict[Name, CameraSettings] = Field(default_factory=dict)
    pipelines: dict[Name, PipelineSettings] = Field(default_factory=dict)
    outbox: OutboxSettings = Field(default_factory=OutboxSettings)
    battery: BatterySettings = Field(default_factory=BatterySettings)
    heat: HeatSettings = Field(default_factory=HeatSettings)
    trial: TrialSettings | None = None
    home_assistant: HomeAssistantSettings | None = None
    fleet: FleetSettings = Field(default_factory=FleetSettings)

    @property
    def uses_broker(self) -> bool:
        """A site with only cameras need not run a broker. Its results then go nowhere, and its alerts to the uplink."""
        has_topics = any(pipeline.topics for pipeline in self.pipelines.values()) or self.battery.topic
        return bool(has_topics or self.home_assistant) or not isinstance(self.broker, DefaultBroker)

    @field_validator("pipelines")
    @classmethod
    def _with_their_cameras(
        cls, each: dict[str, PipelineSettings], info: ValidationInfo
    ) -> dict[str, PipelineSettings]:
        return {name: pipeline.with_cameras(info.data.get("cameras", {})) for name, pipeline in each.items()}


class WorkerSettings(DaemonSettings):
    id: Name = Field(default_factory=lambda: f"{socket.gethostname()}-{os.getpid()}")
    bundles: OneOrMore[LocalPath] = Field(min_length=1)
    shared: bool | None = None  # None: where the broker has shared subscriptions
    review: bool = False
    max_batch: int = Field(8, ge=1, le=1024)
    max_wait_s: float = Field(5, gt=0)
    queue_bytes: int = Field(256_000_000, gt=0)

    def bundle_files(self) -> list[Path]:
        """A folder in `bundles` stands for the bundles that it holds now, apart from hidden files."""
        return [
            file for path in self.bundles for file in (sorted(path.glob("[!.]*.bundle")) if path.is_dir() else [path])
        ]
