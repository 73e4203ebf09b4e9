"""The `[fleet]` table, and which settings a push or a reload may change."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import Field

from gateway.errors import UsageError
from gateway.settings.pipeline import KIND_SETTINGS
from gateway.settings.table import LocalPath, Name, OneOrMore, Table

MOST_GROUPS = 16  # each is a subscription, and AWS IoT allows a connection 50

# A setting that is not named here cannot be pushed. Name one only if the running gateway takes it up at once, and if it
# is no path, device, address, credential or key.
PUSHABLE = {
    "pipelines": {
        *("topics", "bundle", "offload", "cloud_model", "threshold", "measure", "important"),
        *("scheme", "floor", "audit", "forward", "forward_sample", "learn", "learn_epoch"),
        *("events", "quiet_s", "alert", "alert_picture"),
        *("field", "id_field", "time_field", "max_message_bytes", "region"),
        *("cameras", "look", "ignore", "fps", "background"),
        *(key for kind in KIND_SETTINGS for key in kind.pushable),
    },
    "outbox": {"max_bytes", "max_samples", "max_age_s"},
    "battery": {"balanced_percent", "saver_percent"},
    "log": {"level", "style"},
}
RELOADABLE = PUSHABLE | {"fleet": {"public_key"}}  # and all of a pipeline's settings


class FleetSettings(Table):
    public_key: OneOrMore[LocalPath] = ()
    groups: OneOrMore[Name] = Field((), max_length=MOST_GROUPS)


def check_pushable(tables: Mapping[str, Any]) -> None:
    """Raises `UsageError` with the first key that a push may not set."""
    for name, table in tables.items():
        if name not in PUSHABLE:
            raise UsageError(_refusal(name, PUSHABLE, f"a push may set only {', '.join(PUSHABLE)}"))
        places = _as_table(name, table).items() if name == "pipelines" else [(None, table)]
        for member, settings in places:
            place = name if member is None else f"{name}.{member}"
            for key in _as_table(place, settings):
                if key not in PUSHABLE[name]:
                    raise UsageError(f"{place}." + _refusal(key, PUSHABLE[name], "see docs/fleet.md for what can"))


def _refusal(key: str, pushable: Collection[str], advice: str) -> str:
    close = difflib.get_close_matches(key.lower(), pushable, n=1, cutoff=0.8)
    return f'{key} cannot be pushed; did you mean "{close[0]}"?' if close else f"{key} cannot be pushed; {advice}"


def _as_table(place: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{place} must be a table, such as [{place}]")
    return value


def needing_a_restart(running: Table, wanted: Table) -> Iterator[str]:
    """The keys that differ between two gateway settings, and that a running gateway cannot take up."""
    for name, old in running:
        new = getattr(wanted, name)
        if isinstance(old, Table) and isinstance(new, Table):
            live = RELOADABLE.get(name, ())
            yield from (f"{name}.{key}" for key, value in old if key not in live and value != getattr(new, key))
        elif old != new and name not in ("pipelines", "cameras"):
            yield name
