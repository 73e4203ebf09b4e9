"""A trial over time, as cards."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from itertools import pairwise
from typing import Any

import numpy as np

from offramp.report.charts import COLOURS, Axis, Series, chart, round_ticks
from offramp.report.page import Html, card, table, tag
from offramp.report.words import size
from offramp.trial.record import Trial

BUCKETS = 90
STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800)
SHOWN_EVENTS = 300


def moment(epoch_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(epoch_s, timezone.utc).strftime(form)


def period(trial: Trial) -> tuple[float, float]:
    runs = trial.runs.values()
    return min(run.first_s + run.offset_s for run in runs), max(run.last_s + run.offset_s for run in runs)


def timeline(trial: Trial) -> Iterator[Html]:
    start_s, end_s = period(trial)
    across = _time_axis(start_s, end_s)
    edges = np.linspace(start_s, max(end_s, start_s + 1), min(BUCKETS, max(2, round(end_s - start_s))) + 1)
    unit, unit_s = (
        ("second", 1) if end_s - start_s < 900 else ("minute", 60) if end_s - start_s < 43200 else ("hour", 3600)
    )
    samples = list(trial.samples)
    times = np.clip([seen.epoch_s for seen in samples], edges[0], edges[-1])

    def rate(name: str, at: Any, colour: str) -> Series:
        counts = np.histogram(at, edges)[0] * unit_s / (edges[1] - edges[0])
        return Series(name, list(zip(((edges[:-1] + edges[1:]) / 2).tolist(), counts.tolist(), strict=True)), colour)

    def total(name: str, amounts: Sequence[int], colour: str) -> Series:
        sums = np.append(0, np.histogram(times, edges, weights=np.array(amounts, float))[0].cumsum())
        return Series(name, list(zip(edges.tolist(), sums.tolist(), strict=True)), colour)

    refused = [run.offset_s + each.at_s for stream in trial.streams.values() for run, each in stream.refusals]
    rates = [
        rate("samples", times, "c0"),
        rate("offloaded", times[[seen.offloaded for seen in samples]] if samples else [], "c1"),
    ]
    rates += [rate("refused", refused, "c4")] if refused else []
    yield card("Samples", chart(across, _from_zero(f"each {unit}", "{:g}".format, rates), rates), wide=True)
    sums = [
        total("sending everything", [seen.size_bytes for seen in samples], "c6"),
        total("sent", [seen.sent_bytes for seen in samples], "c1"),
    ]
    charts = [("Bytes so far", _from_zero("", size, sums), sums)]
    if battery := _readings(trial, edges, lambda status: status["battery"] and status["battery"]["percent"], min):
        charts.append(("Battery", Axis("charge", "{:g}%".format, (0, 25, 50, 75, 100)), battery))
    outbox = _readings(trial, edges, lambda status: status["outbox"], max)
    if any(point[1] for each in outbox for point in each.points):
        charts.append(("Outbox", _from_zero("samples waiting", "{:g}".format, outbox), outbox))
    for at, (title, up, series) in enumerate(charts):
        alone = at == 0 and len(charts) % 2 == 1
        yield card(title, chart(across, up, series), wide=alone)
    events = sorted(_events(trial), key=lambda event: event[0])
    rows = [(moment(at_s), gateway, what) for at_s, gateway, what in events[-SHOWN_EVENTS:]]
    caption = "Events" if len(events) <= SHOWN_EVENTS else f"The last {SHOWN_EVENTS} of {len(events):,} events"
    yield card(caption, tag("div", table([("time", "gateway", "event"), *rows], 3), class_="tall"), wide=True)


def _time_axis(start_s: float, end_s: float) -> Axis:
    wanted_s = max(end_s - start_s, 1) / 7
    step_s = next((step for step in STEPS_S if step >= wanted_s), 604800 * math.ceil(wanted_s / 604800))
    form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < 21600 else "%a %H:%M" if step_s < 86400 else "%d %b"
    ticks = range(math.floor(start_s / step_s), math.ceil(max(end_s, start_s + 1) / step_s) + 1)
    return Axis("time (UTC)", lambda at_s: moment(at_s, form), [at * step_s for at in ticks])


def _from_zero(title: str, text: Callable[[float], str], series: Sequence[Series]) -> Axis:
    return Axis(title, text, round_ticks([0, *(point[1] for each in series for point in each.points)]))


def _readings(
    trial: Trial, edges: Any, value: Callable[[dict[str, Any]], float | None], worst: Callable[..., float]
) -> list[Series]:
    """A line for each gateway, with the worst reading in each stretch of time."""
    series = []
    for at, gateway in enumerate(trial.gateways):
        points: dict[int, tuple[float, float]] = {}
        for run in trial.runs_of(gateway):
            for reading in run.readings:
                if (number := value(reading.status)) is not None:
                    epoch_s = reading.at_s + run.offset_s
                    bucket = int(np.searchsorted(edges, epoch_s))
                    points[bucket] = epoch_s, worst(number, points.get(bucket, (0, number))[1])
        if points:
            series.append(Series(gateway, sorted(points.values()), f"c{at % COLOURS}"))
    return series


def _events(trial: Trial) -> Iterator[tuple[float, str, str]]:
    for run in trial.runs.values():
        gateway = run.header.gateway
        if run.header.first:
            yield run.first_s + run.offset_s, gateway, "started"
        for earlier, reading in pairwise([None, *run.readings]):
            assert reading is not None
            for what in _changes(earlier.status if earlier else {"pipelines": {}, "alarms": {}}, reading.status):
                yield reading.at_s + run.offset_s, gateway, what


def _changes(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name, pipeline in now["pipelines"].items():
        earlier = before["pipelines"].get(name, {})
        if pipeline["model"] != earlier.get("model"):
            yield f"{name} runs {pipeline['model']}"
        if pipeline["plan"] != earlier.get("plan"):
            yield f"{name} is on the {pipeline['plan']} plan: {pipeline['why']}"
    yield from (f"alarm, {name}: {problem}" for name, problem in now["alarms"].items() if name not in before["alarms"])
    yield from (f"alarm cleared, {name}" for name in before["alarms"] if name not in now["alarms"])
