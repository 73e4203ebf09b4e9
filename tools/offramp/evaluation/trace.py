"""Replays a recorded day of battery and link readings through the gateway's own policy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.fields import not_a_time, seconds_of
from gateway.policy.conditions import GOOD_AFTER_S, POOR_AFTER_S, SLOW_ROUND_TRIP_S, BoardReadings, Conditions, judge
from gateway.policy.plans import Choice, choose
from gateway.readings.battery import MOST_PERCENT, Charge
from gateway.readings.link import Link
from gateway.settings.pipeline import PipelineSettings
from gateway.settings.policy import BatterySettings
from offramp.calibration.summary import table
from offramp.data.table import CsvTable, read_table
from offramp.evaluation.evaluate import Evaluation
from offramp.evaluation.subjects import for_rungs
from offramp.kinds.sensor.times import Clock, find_clock
from offramp.report import page
from offramp.report.charts import ChartAxis, Series, Shading, chart, round_ticks

LINKS = {"good": Link(), "poor": Link(round_trip_s=2 * SLOW_ROUND_TRIP_S), "dead": Link(connected=False)}


@dataclass(frozen=True)
class Stretch:
    """A time with one plan and one link, and what that plan gives on all of DATA."""

    from_s: float
    lasts_s: float
    plan: str
    why: str
    link: str
    accuracy: float
    offload_share: float
    compute_ms: float
    sent_bytes: float


def read_trace(path: Path) -> list[tuple[float, BoardReadings]]:
    """An empty cell keeps the reading before it."""
    rows = read_table(path, expected=("time", "battery", "link"))
    if len(rows) < 2 or not ("battery" in rows or "link" in rows):
        raise OfframpError(f"{path}: a trace needs two rows or more, a time column, and a battery or a link column")
    percents = rows.numbers("battery") if "battery" in rows else np.full(len(rows), np.nan)
    links = [cell.lower() for cell in rows.text("link")] if "link" in rows else [""] * len(rows)
    trace: list[tuple[float, BoardReadings]] = []
    readings = BoardReadings()
    for row, (time_s, percent, link) in enumerate(zip(_times_s(rows), percents, links, strict=True)):
        if trace and time_s <= trace[-1][0]:
            raise rows.fault(row, "its time is not after that of the row before")
        if percent < 0 or percent > MOST_PERCENT:
            raise rows.fault(row, f"the battery is {percent:g}, which is not a percentage")
        if link and link not in LINKS:
            raise rows.fault(row, f'the link is "{link}", and must be good, poor or dead')
        charge = readings.charge if math.isnan(percent) else Charge(percent)
        readings = BoardReadings(charge, None, LINKS.get(link, readings.link))
        trace.append((time_s, readings))
    return trace


def _times_s(rows: CsvTable) -> list[float]:
    """As in a recording, except that a count with no known unit is in seconds."""
    cells = rows.text("time")
    times = (find_clock(rows, ["time"], chosen=True) or Clock(("time",))).read(rows)
    times_s = []
    for row, time in enumerate(times.tolist()):
        try:
            times_s.append(seconds_of(time))
        except ValueError:
            raise rows.fault(row, not_a_time("time", cells[row])) from None
    return times_s


def replay_trace(
    evaluation: Evaluation, trace: list[tuple[float, BoardReadings]], settings: PipelineSettings
) -> list[Stretch]:
    subject, outcomes = evaluation.subject, evaluation.decisions.outcomes
    stretches = []
    for (choice, link), group in groupby(_steps(evaluation, trace, settings), key=lambda step: step[2:]):
        steps = list(group)
        decisions = outcomes.under(for_rungs(choice.rule.thresholds, len(subject.scores.rungs)))
        figures = decisions.accuracy, decisions.offload_share, decisions.compute_ms, decisions.mean_bytes
        from_s, lasts_s = steps[0][0] - trace[0][0], steps[-1][1] - steps[0][0]
        stretches.append(Stretch(from_s, lasts_s, choice.rule.name, choice.why, link, *figures))
    return stretches


def _steps(
    evaluation: Evaluation, trace: list[tuple[float, BoardReadings]], settings: PipelineSettings
) -> Iterator[tuple[float, float, Choice, str]]:
    """The policy is asked at each reading, and whenever one of its own delays could run out."""
    subject, conditions, battery = evaluation.subject, Conditions(), BatterySettings()
    ends_s = [*(time_s for time_s, _ in trace[1:]), 2 * trace[-1][0] - trace[-2][0]]
    for (began_s, readings), end_s in zip(trace, ends_s, strict=True):
        times_s = [began_s + delay_s for delay_s in (0, POOR_AFTER_S, GOOD_AFTER_S) if began_s + delay_s < end_s]
        for now_s, until_s in zip(times_s, [*times_s[1:], end_s], strict=True):
            conditions = judge(conditions, readings, battery, now_s)
            offloads = subject.manifest.cloud is not None
            choice = choose(subject.manifest, subject.rule, settings, conditions, offloads, drifting=False)
            yield now_s, until_s, choice, conditions.link


def trace_lines(stretches: list[Stretch], quality: str) -> list[str]:
    return ["", "Over the trace (on a dead link, the cloud's answers come late):", *table(_rows(stretches, quality))]


def trace_section(stretches: list[Stretch], quality: str) -> page.Html:
    end_s = stretches[-1].from_s + stretches[-1].lasts_s
    unit, unit_s = ("hours", 3600) if end_s > 7200 else ("minutes", 60) if end_s > 120 else ("seconds", 1)
    ends = [(each, each.from_s / unit_s, (each.from_s + each.lasts_s) / unit_s) for each in stretches]
    colours = {"poor": "c1", "dead": "c4"}
    spans = [Shading(f"{each.link} link", a, b, colours[each.link]) for each, a, b in ends if each.link in colours]

    def plot(title: str, figure: str, from_zero: bool) -> page.Html:
        points = [(time, getattr(each, figure)) for each, *times in ends for time in times]
        up = ChartAxis(title.lower(), ticks=round_ticks([0, *(share for _, share in points)]) if from_zero else ())
        across = ChartAxis(f"{unit} since the trace began", "{:g}".format)
        return page.card(title, chart(across, up, [Series("", points)], spans))

    return page.section(
        "Over the trace",
        "The plans that the gateway would choose, and what each gives on all of DATA. On a dead link, the cloud's "
        "answers come late.",
        plot(quality.capitalize(), "accuracy", from_zero=False),
        plot("Offloaded", "offload_share", from_zero=True),
        page.card("Plans in force", page.table(_rows(stretches, quality), text_columns=3), wide=True),
    )


def _rows(stretches: list[Stretch], quality: str) -> list[list[str]]:
    figures = np.array([(each.accuracy, each.offload_share, each.compute_ms, each.sent_bytes) for each in stretches])
    overall = np.average(figures, axis=0, weights=[each.lasts_s for each in stretches])
    starts = [[f"{each.from_s:,.0f} s", each.plan, each.link] for each in stretches] + [["overall", "", ""]]
    rows = [
        [*start, f"{accuracy:.1%}", f"{offloaded:.1%}", f"{compute_ms:.3f}", f"{sent_bytes:,.0f}"]
        for start, (accuracy, offloaded, compute_ms, sent_bytes) in zip(starts, [*figures, overall], strict=True)
    ]
    return [["from", "plan", "link", quality, "offloaded", "model ms", "bytes"], *rows]
