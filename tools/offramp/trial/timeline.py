"""A trial over time, as cards."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone

import numpy as np
from numpy.typing import ArrayLike

from offramp.report.charts import COLOURS, ChartAxis, Series, Shading, chart, round_ticks
from offramp.report.page import Html, card, table
from offramp.report.words import size
from offramp.trial.history import Doubles, History
from offramp.trial.record import Trial

BUCKETS = 90
STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800)
MOST_TICKS = 7
SHOWN_CHANGES = 100


def moment(epoch_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(epoch_s, timezone.utc).strftime(form)


def period(trial: Trial) -> tuple[float, float]:
    return min(run.start_s for run in trial.runs.values()), max(run.end_s for run in trial.runs.values())


def timeline(trial: Trial, histories: Sequence[History]) -> Iterator[Html]:
    start_s, end_s = period(trial)
    across = _time_axis(start_s, end_s)
    edges = np.linspace(start_s, max(end_s, start_s + 1), min(BUCKETS, max(2, round(end_s - start_s))) + 1)
    name = "gateway down" if len(histories) == 1 else "a gateway down"
    down = [Shading(name, outage.start_s, outage.end_s) for history in histories for outage in history.outages]
    charts = [_rates(trial, edges), _bytes(trial, edges)]
    if battery := [each for at, history in enumerate(histories) if (each := _battery(history, at, edges)).points]:
        charts.append(("Battery", ChartAxis("charge", "{:g}%".format, (0, 25, 50, 75, 100)), battery))
    if outbox := [_outbox(history, at, edges) for at, history in enumerate(histories) if history.most_waiting]:
        most = max(history.most_waiting for history in histories)
        up = ChartAxis("samples waiting for the cloud", "{:,.0f}".format, round_ticks([0, max(most, 5)]))
        charts.append((f"Outbox: at most {most:,} waiting", up, outbox))
    for at, (title, up, series) in enumerate(charts):
        yield card(title, chart(across, up, series, down), wide=at == 0 or (at == 1 and len(charts) % 2 == 0))


def history_card(histories: Sequence[History]) -> Html:
    changes = sorted(((*change, each.gateway) for each in histories for change in each.changes()), key=lambda e: e[0])
    several = len(histories) > 1
    rows = [
        (moment(at_s), f"{gateway}: {what}" if several else what) for at_s, what, gateway in changes[-SHOWN_CHANGES:]
    ]
    title = "Starts, stops, plans and alarms"
    title += f": the last {SHOWN_CHANGES} of {len(changes):,}" if len(changes) > SHOWN_CHANGES else ""
    return card(title, table([("time", "what happened"), *rows], 2), wide=True)


def _rates(trial: Trial, edges: Doubles) -> tuple[str, ChartAxis, list[Series]]:
    lasts_s = edges[-1] - edges[0]
    unit, unit_s = ("second", 1) if lasts_s < 900 else ("minute", 60) if lasts_s < 43200 else ("hour", 3600)

    def rate(name: str, times: ArrayLike, colour: str) -> Series:
        counts = np.histogram(np.clip(times, edges[0], edges[-1]), edges)[0] * unit_s / (edges[1] - edges[0])
        return Series(name, list(zip(((edges[:-1] + edges[1:]) / 2).tolist(), counts.tolist(), strict=True)), colour)

    rates = [] if trial.only_sent else [rate("samples", [seen.epoch_s for seen in trial.samples], "c0")]
    rates.append(rate("offloaded", [seen.epoch_s for seen in trial.samples if seen.offloaded], "c1"))
    if refused := [run.offset_s + each.at_s for stream in trial.streams.values() for run, each in stream.refusals]:
        rates.append(rate("refused", refused, "c4"))
    return "Samples", _from_zero(f"each {unit}", "{:g}".format, rates), rates


def _bytes(trial: Trial, edges: Doubles) -> tuple[str, ChartAxis, list[Series]]:
    times = np.clip([seen.epoch_s for seen in trial.samples], edges[0], edges[-1])

    def total(name: str, amounts: Sequence[int], colour: str) -> Series:
        sums = np.append(0, np.histogram(times, edges, weights=np.array(amounts, float))[0].cumsum())
        return Series(name, list(zip(edges.tolist(), sums.tolist(), strict=True)), colour)

    sums = [] if trial.only_sent else [total("sending everything", [seen.size_bytes for seen in trial.samples], "c6")]
    sums.append(total("sent", [seen.sent_bytes for seen in trial.samples], "c1"))
    return "Bytes so far", ChartAxis("bytes", size, round_ticks([0, 5, *(each.points[-1][1] for each in sums)])), sums


def _battery(history: History, number: int, edges: Doubles) -> Series:
    """The lowest charge in each stretch of time."""
    points: dict[int, tuple[float, float]] = {}
    for run in history.runs:
        for reading in run.readings:
            if battery := reading.status["battery"]:
                epoch_s, charge = reading.at_s + run.offset_s, battery["percent"]
                bucket = int(np.searchsorted(edges, epoch_s))
                points[bucket] = epoch_s, min(charge, points.get(bucket, (0, charge))[1])
    return Series(history.gateway, sorted(points.values()), f"c{number % COLOURS}")


def _outbox(history: History, number: int, edges: Doubles) -> Series:
    """The most that waited in each stretch of time, as steps."""
    times, counts = history.waiting
    most = np.append(0, counts)[np.searchsorted(times, edges[:-1], "right")]  # at the start of each stretch
    np.maximum.at(most, np.clip(np.searchsorted(edges, times, "right") - 1, 0, len(most) - 1), counts)
    points = zip(np.repeat(edges, 2)[1:-1].tolist(), np.repeat(most, 2).tolist(), strict=True)
    return Series(history.gateway, list(points), f"c{number % COLOURS}")


def _time_axis(start_s: float, end_s: float) -> ChartAxis:
    wanted_s = max(end_s - start_s, 1) / (MOST_TICKS - 2)
    step_s = next((step for step in STEPS_S if step >= wanted_s), 604800 * math.ceil(wanted_s / 604800))
    form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < 21600 else "%a %H:%M" if step_s < 86400 else "%d %b"
    ticks = range(math.floor(start_s / step_s), math.ceil(max(end_s, start_s + 1) / step_s) + 1)
    return ChartAxis("time (UTC)", lambda at_s: moment(at_s, form), [at * step_s for at in ticks])


def _from_zero(title: str, text: Callable[[float], str], series: Sequence[Series]) -> ChartAxis:
    return ChartAxis(title, text, round_ticks([0, *(point[1] for each in series for point in each.points)]))
