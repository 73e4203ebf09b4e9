"""What the dashboard's page is told about one pipeline."""

from collections import Counter
from typing import Any

from gateway.model.classifier import Running
from gateway.model.manifest import ladder_names
from gateway.observe.web.activity import PipelineActivity
from gateway.observe.web.sources import SILENT_AFTER_S, ShownSample
from gateway.settings.image import WHOLE_FRAME

MOST_CARDS = 64


def pipeline_state(pipeline: Running, lately: PipelineActivity, alarms: dict[str, str], now_s: float) -> dict[str, Any]:
    classifier = pipeline.classifier
    is_current = lately.model == classifier.runner.model
    steps = list(lately.steps) if is_current else []
    manifest = classifier.runner.manifest
    local = len(manifest.rungs)
    names = ladder_names(manifest)[: None if classifier.route else local]
    left = Counter(step.rung for step in steps if not step.kept_local)
    cards = _cards(pipeline, lately, alarms, now_s)
    events = [{"event": each.event, "picture": len(each.picture or b"")} for each in reversed(lately.events.values())]
    return {
        "kind": manifest.input.kind,
        "cloud_model": classifier.route and classifier.route.model,
        "audit": classifier.settings.audit,
        "sources": sorted(cards[:MOST_CARDS], key=lambda card: card["name"]),
        "more_sources": max(0, len(cards) - MOST_CARDS),
        "events": events if classifier.has_events else None,
        "asked": lately.asked.steps if is_current else [],
        "window": len(steps),
        "ladder": [{"name": name, "cloud": at >= local, "samples": left[at]} for at, name in enumerate(names)],
        "waiting": left[None],
        "kept_local": sum(step.kept_local for step in steps),
        "local_ms": _percentiles([step.local_s for step in steps]),
        "cloud_ms": _percentiles([step.cloud_s for step in steps if step.cloud_s is not None]),
        "seconds": list(lately.seconds),
        "recent": [_answers(shown, now_s) for shown in reversed(lately.shown)],
    }


def _cards(pipeline: Running, lately: PipelineActivity, alarms: dict[str, str], now_s: float) -> list[dict[str, Any]]:
    """One for each camera or source, those in trouble first."""
    classifier = pipeline.classifier
    views, latest = classifier.reader.views(), lately.sources.latest
    errors = lately.sources.errors({name: view.seen_s for name, view in views.items()}, now_s)
    cards = []
    names = dict.fromkeys([*classifier.settings.camera_tables, *views, *latest, *errors])
    for name in filter(classifier.has_source, names):
        view, last, error = views.get(name), latest.get(name), errors.get(name)
        seen_s = view.seen_s if view else last.shown.at_s if last else None
        silent = not view and last and last.is_silent(now_s) and not classifier.inventory
        problem = alarms.get(f"camera {name}")
        if error:
            problem = f"{error.error} ({error.count:,} refused)"
        elif silent and not problem:
            problem = "has stopped sending; check its power and its connection"
        cards.append(
            {
                "name": name,
                "age_s": None if seen_s is None else round(now_s - seen_s),
                "problem": problem,
                "frame": view and round(1000 * view.seen_s),  # which changes with each frame
                "region": view.region if view else classifier.settings.region or WHOLE_FRAME,
                "ignore": view.ignore if view else (),
                "moving": view.moving if view and now_s - view.seen_s < SILENT_AFTER_S else (),
                "latest": last and _answers(last.shown, now_s),
            }
        )
    return sorted(cards, key=lambda card: (not card["problem"], card["name"]))


def _answers(shown: ShownSample, now_s: float) -> dict[str, Any]:
    return {
        "number": shown.number,
        "age_s": round(now_s - shown.at_s),
        "picture": bool(shown.sample or shown.picture),
        "local": shown.local,
        "closing": shown.closing,
        "audit_label": shown.audit_label,
    }


def _percentiles(latencies_s: list[float]) -> dict[str, float] | None:
    if not latencies_s:
        return None
    latencies_s.sort()
    return {f"p{at}": round(1000 * latencies_s[len(latencies_s) * at // 100], 2) for at in (50, 95)}
