"""A CHANGE.toml, checked as far as it can be without a gateway, with its bundles named by their hashes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from gateway.fleet.push import bundle_tables
from gateway.fleet.store import file_hash
from gateway.settings.daemon import GatewaySettings
from gateway.settings.fleet import check_pushable
from gateway.settings.load import errors_at, overlaid, read_toml, validated

# Whether one level suits the other is for each gateway to say.
WIDEST_BATTERY = {"saver_percent": 0, "balanced_percent": 90}


@dataclass(frozen=True)
class Change:
    tables: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of its bundles, by hash
    files: dict[str, Path] = field(default_factory=dict)  # where they are at hand


def read_change(path: Path) -> Change:
    tables, files = read_toml(path), {}
    with errors_at(f"{path}: "):
        check_pushable(tables)
        pipelines = dict.fromkeys(tables.get("pipelines", ()), {"bundle": "local"})  # noqa: RUF024
        any_gateway = {"id": "any", "broker": {"url": "mqtt://any"}, "pipelines": pipelines, "battery": WIDEST_BATTERY}
        settings = validated(GatewaySettings, overlaid(any_gateway, tables), path.parent)
        for name, table in bundle_tables(tables):
            from gateway.model.bundle import open_bundle  # a push of settings alone is spared the import

            bundle = settings.pipelines[name].bundle
            with errors_at(f"pipelines.{name}.bundle: "):
                open_bundle(bundle)
            table["bundle"] = file_hash(bundle)
            files[table["bundle"]] = bundle
    return Change(tables, {hash: file.stat().st_size for hash, file in files.items()}, files)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """A line for each setting that a new layer adds, changes or gives back to the layers below."""
    before, after = dict(_flat(old)), dict(_flat(new))
    for key in before | after:
        if key not in after:
            yield f"- {key} (was {before[key]})"
        elif key not in before:
            yield f"+ {key} = {after[key]}"
        elif before[key] != after[key]:
            yield f"~ {key} = {after[key]} (was {before[key]})"


def _flat(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tables.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, f"{value!s:.12}" if key == "bundle" else msgspec.json.encode(value).decode()
