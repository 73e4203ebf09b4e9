"""The `[runtime]` table: how models run."""

import os
from pathlib import Path

from pydantic import Field, ValidationInfo, field_validator

from gateway.settings.table import LocalPath, OneOrMore, Table, beside_the_file

TENSORRT = "TensorrtExecutionProvider"

ProviderOptions = dict[str, str | int | bool]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cache_dir() -> Path:
    """systemd gives a service the first."""
    return Path(os.environ.get("CACHE_DIRECTORY") or "cache")


class RuntimeSettings(Table):
    providers: OneOrMore[str] = Field(("CPUExecutionProvider",), min_length=1)
    provider_options: dict[str, ProviderOptions] = Field(default_factory=dict)
    cache_dir: LocalPath = Field(default_factory=_cache_dir, validate_default=True)
    # Samples side by side beat threads within one sample: decoding runs in parallel too, and no thread waits.
    lanes: int = Field(default_factory=lambda: min(cores(), 8), ge=1, le=256)
    model_threads: int = Field(1, ge=1, le=256)

    @field_validator("provider_options")
    @classmethod
    def _paths_are_relative_to_the_file(
        cls, tables: dict[str, ProviderOptions], info: ValidationInfo
    ) -> dict[str, ProviderOptions]:
        for options in tables.values():
            for key, value in options.items():
                if key.endswith(("cache_path", "cache_dir")):
                    options[key] = str(beside_the_file(Path(str(value)), info))
        return tables
