"""The `fleet` part of a gateway's status, which is all that an operator learns of a push."""

from typing import Literal

import msgspec

from gateway.fleet.push import PushId
from gateway.settings.exposure import Exposure

OWN_FILE = "file"


class PushOutcome(PushId, frozen=True):
    problem: str | None = None  # None: it was applied
    damaged: str | None = None  # the bundle whose chunks on the broker do not give its hash


class DownloadProgress(msgspec.Struct, frozen=True, omit_defaults=True):
    have_bytes: int
    size_bytes: int
    waits_for: Literal["chunks", "budget", "disk"] | None = None


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    groups: tuple[str, ...] = ()
    layers: dict[str, PushId] = {}  # those in force, by target
    on_trial: bool = False
    pending: dict[str, PushId] = {}  # accepted, and being fetched or tested
    refused: dict[str, PushOutcome] = {}
    downloads: dict[str, DownloadProgress] = {}  # by hash
    unserved: tuple[str, ...] = ()  # cloud models that a push has named, and for which no worker has answered
    limits: dict[str, Exposure] = {}  # of OWN_FILE and of each target's layer
    limits_unknown: bool = False  # nothing leaves the site, because the gateway has lost its record of pushes
