"""The gateway's status, as a record. docs/messages.md describes each field."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from gateway import __version__
from gateway.learn.monitor import DriftStatus
from gateway.observe.agreement import AuditStatus
from gateway.policy.account import BudgetStatus
from gateway.policy.conditions import Quality


class BatteryStatus(msgspec.Struct, frozen=True):
    percent: int
    plugged: bool | None


class HeatStatus(msgspec.Struct, frozen=True):
    celsius: int
    throttle_c: float


class LinkStatus(msgspec.Struct, frozen=True):
    quality: Quality
    why: str | None
    round_trip_ms: float | None
    kbit_per_s: float | None
    wifi_dbm: float | None


class TrialStatus(msgspec.Struct, frozen=True):
    bytes: int
    missed: int
    missed_samples: int


class PipelineStatus(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    plan: str
    why: str
    floor_holds: bool
    samples: int
    errors: int
    offloaded: int
    sent_bytes: int
    rungs: Mapping[int, int]
    reasons: Mapping[str, int]
    shed: int
    audits: AuditStatus | UnsetType = UNSET
    drift: DriftStatus | UnsetType = UNSET
    learning: Mapping[str, object] | UnsetType = UNSET
    input: Mapping[str, object]  # its reader's and its sources' own fields, which are published beside the others


class GatewayStatus(msgspec.Struct, frozen=True, kw_only=True):
    online: bool = True
    id: str
    version: str = __version__
    config_version: int
    fleet: msgspec.Struct
    battery: BatteryStatus | None
    heat: HeatStatus | None
    link: LinkStatus
    outbox: int
    outbox_bytes: int
    budget: BudgetStatus | None
    forwarded: int
    not_forwarded: int
    trial: TrialStatus | UnsetType = UNSET
    refused_by_broker: int
    devices: int
    alarms: Mapping[str, str]
    pipelines: Mapping[str, PipelineStatus]

    def as_json(self) -> dict[str, Any]:
        """As it is published."""
        document: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        for pipeline in document["pipelines"].values():
            pipeline |= pipeline.pop("input")
        return document

    def headline(self) -> object:
        """What is worth telling as soon as it changes."""
        plans = {name: (each.model, each.plan, each.floor_holds) for name, each in self.pipelines.items()}
        return self.config_version, sorted(self.alarms), plans
