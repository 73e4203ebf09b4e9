"""The `[runtime]` table: how models run."""

import os

from pydantic import Field

from gateway.settings.table import OneOrMore, Table


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class RuntimeSettings(Table):
    providers: OneOrMore[str] = Field(("CPUExecutionProvider",), min_length=1)
    provider_options: dict[str, dict[str, str | int | bool]] = Field(default_factory=dict)
    # Samples side by side beat threads within one sample: decoding runs in parallel too, and no thread waits.
    lanes: int = Field(default_factory=lambda: min(cores(), 8), ge=1, le=256)
    model_threads: int = Field(1, ge=1, le=256)
