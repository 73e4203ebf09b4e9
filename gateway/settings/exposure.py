"""What a gateway's settings let leave the site.

A limit on that holds until an operator lifts it. The gateway uses this module to keep limits when it falls back to
other settings, and `offramp fleet` uses it to notice a push that would lift one by accident.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gateway.settings.broker import covers
from gateway.settings.image import Polygon, Region
from gateway.settings.load import overlaid, validated
from gateway.settings.pipeline import PipelineSettings

# For each pipeline that a file or a push names, those of its settings that are in LIMITS, as they were written.
Exposure = dict[str, dict[str, Any]]


class Limit(NamedTuple):
    narrowed: Callable[[Any, Any], Any]  # (wanted, allowed) gives `wanted`, or a value that lets less leave
    closed: Any  # the value for a pipeline from which nothing may leave


def _less_offload(wanted: bool | None, allowed: bool | None) -> bool | None:
    return min(wanted, allowed, key=[False, None, True].index)  # None is off for a private kind of input


def _common_labels(wanted: tuple[str, ...], allowed: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(label for label in wanted if label in allowed)


def _region_inside(wanted: Region | None, allowed: Region | None) -> Region | None:
    (left, top, right, bottom), outer = wanted or (0, 0, 1, 1), allowed or (0, 0, 1, 1)
    return wanted if outer[0] <= left and outer[1] <= top and right <= outer[2] and bottom <= outer[3] else allowed


def _fewer_sources(wanted: tuple[str, ...], allowed: tuple[str, ...]) -> tuple[str, ...]:
    """Leaving sources out is a limit. Moving to other sources is not, so that a wrong move can be rolled back."""

    def within(inner: tuple[str, ...], outer: tuple[str, ...]) -> bool:
        return all(any(covers(wide, narrow) for wide in outer) for narrow in inner)

    return allowed if allowed and within(allowed, wanted) and not within(wanted, allowed) else wanted


def _fewer_cameras(wanted: tuple[str, ...], allowed: tuple[str, ...]) -> tuple[str, ...]:
    leaves_some_out = allowed and "*" not in allowed and ("*" in wanted or set(allowed) < set(wanted))
    return allowed if leaves_some_out else wanted


def _all_shapes(wanted: tuple[Polygon, ...], allowed: tuple[Polygon, ...]) -> tuple[Polygon, ...]:
    return wanted + tuple(shape for shape in allowed if shape not in wanted)


LIMITS = {
    "offload": Limit(_less_offload, False),
    "audit": Limit(min, 0),
    "forward": Limit(_common_labels, ()),
    "forward_sample": Limit(min, False),
    "alert": Limit(_common_labels, ()),
    "alert_picture": Limit(min, False),
    "region": Limit(_region_inside, None),
    "ignore": Limit(_all_shapes, ()),
    "topics": Limit(_fewer_sources, ()),
    "cameras": Limit(_fewer_cameras, ()),
}
SOURCES = {"topics", "cameras"}  # a layer that gives a pipeline one of these may be all that defines it
CLOSED = {key: limit.closed for key, limit in LIMITS.items()}


def exposure_of(tables: Mapping[str, Any]) -> Exposure:
    pipelines = tables.get("pipelines", {})
    return {name: {key: table[key] for key in LIMITS if key in table} for name, table in pipelines.items()}


def excess(wanted: Mapping[str, Any], allowed: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of one pipeline that let more leave than is allowed, each with the value that would not."""
    ours, theirs = _checked(wanted), _checked(allowed)
    narrowed = {key: limit.narrowed(getattr(ours, key), getattr(theirs, key)) for key, limit in LIMITS.items()}
    if not ours.alert:
        del narrowed["alert_picture"]
    return {key: value for key, value in narrowed.items() if value != getattr(ours, key)}


def restricted(tables: Mapping[str, Any], allowed: Exposure) -> dict[str, Any]:
    """The same settings, letting no more leave than `allowed` does. Nothing leaves a pipeline that it lacks."""
    pipelines = {}
    for name, table in exposure_of(tables).items():
        pipelines[name] = changes = excess(table, allowed.get(name, CLOSED))
        if "offload" in changes:  # these would be refused without it
            changes |= {"learn": False, "forward_sample": False}
        if changes.get("forward") == ():
            changes["forward_sample"] = False
    return overlaid(tables, {"pipelines": pipelines})


def excesses(wanted: Exposure, allowed: Exposure) -> list[tuple[str, str]]:
    """Each pipeline and setting in which `wanted` lets more leave, among the pipelines that both have."""
    return [(name, key) for name in wanted if name in allowed for key in excess(wanted[name], allowed[name])]


def _checked(table: Mapping[str, Any]) -> PipelineSettings:
    """With defaults filled in, and each value in its one form. Raises `UsageError`."""
    return validated(PipelineSettings, {"bundle": "any", **table}, Path())
