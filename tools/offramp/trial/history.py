"""What happened to each gateway during a trial: when it was down, its alarms, and how many samples waited.

All times here are on the calendar, in seconds since 1970.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offramp.report.words import duration
from offramp.trial.record import Ending, Run, Seen, Trial

DAY_S = 86400
NOTICES_WITHIN_S = 60  # after a start, a gateway may take this long to notice a problem that never went away
ENDINGS: dict[Ending, str] = {"stop": "stopped", "crash": "crashed or lost power", "unknown": "stopped or crashed"}

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Downtime:
    """The time between two runs."""

    start_s: float
    end_s: float
    cause: Ending


@dataclass(frozen=True)
class AlarmPeriod:
    name: str
    problem: str
    start_s: float
    end_s: float
    cleared: bool  # otherwise it was still on when the record ends


@dataclass(frozen=True)
class History:
    gateway: str
    runs: list[Run]  # in order
    outages: list[Downtime]
    alarms: list[AlarmPeriod]
    waiting: tuple[Doubles, Doubles]  # times in order, and how many samples waited for the cloud from each on
    observed_s: float  # outages included, and the parts that the record lacks left out

    @property
    def down_s(self) -> float:
        return sum(outage.end_s - outage.start_s for outage in self.outages)

    @property
    def crashes(self) -> int:
        return sum(outage.cause == "crash" for outage in self.outages)

    @property
    def most_waiting(self) -> int:
        return int(self.waiting[1].max(initial=0))

    def in_a_day(self, amount: float) -> float:
        """Outages count as time: a broker keeps what is sent during one, and delivers it afterwards."""
        return amount * DAY_S / max(self.observed_s, 1)

    def changes(self) -> Iterator[tuple[float, str]]:
        for run in self.runs:
            yield from [(run.start_s, "started")] if run.header.first else []
            yield from _model_changes(run)
        for outage in self.outages:
            yield outage.start_s, f"{ENDINGS[outage.cause]}; down for {duration(outage.end_s - outage.start_s)}"
        for alarm in self.alarms:
            yield alarm.start_s, f"alarm, {alarm.name}: {alarm.problem}"
            if alarm.cleared:
                yield alarm.end_s, f"alarm cleared, {alarm.name}, after {duration(alarm.end_s - alarm.start_s)}"
        last = self.runs[-1]
        yield last.end_s, "stopped" if last.ending == "stop" else "the record ends"


def histories(trial: Trial) -> dict[str, History]:
    offloads: dict[str, list[Seen]] = {gateway: [] for gateway in trial.gateways}
    for stream in () if trial.only_sent else trial.streams.values():
        offloads[stream.gateway] += (seen for seen in stream.samples if seen.offloaded)
    return {gateway: _history(gateway, trial.runs_of(gateway), offloads[gateway]) for gateway in trial.gateways}


def _history(gateway: str, runs: list[Run], offloads: list[Seen]) -> History:
    runs = sorted(runs, key=lambda run: run.start_s)
    outages = [
        Downtime(before.end_s, max(after.start_s, before.end_s), before.ending)
        for before, after in pairwise(runs)
        if after.header.first and not after.clock_jumped_since(before)
    ]
    observed_s = sum(run.end_s - run.start_s for run in runs) + sum(each.end_s - each.start_s for each in outages)
    statuses = [(reading.at_s + run.offset_s, reading.status) for run in runs for reading in run.readings]
    alarms = _joined(list(_alarms(statuses, runs[-1].end_s)), outages)
    return History(gateway, runs, outages, alarms, _waiting(offloads, statuses), observed_s)


def _alarms(statuses: list[tuple[float, dict[str, Any]]], end_s: float) -> Iterator[AlarmPeriod]:
    """The statuses run on through restarts, so an alarm lasts until the first one that lacks it."""
    raised: dict[str, tuple[str, float]] = {}
    for at_s, status in statuses:
        for name in [name for name in raised if name not in status["alarms"]]:
            yield AlarmPeriod(name, *raised.pop(name), at_s, cleared=True)
        for name, problem in status["alarms"].items():
            raised.setdefault(name, (problem, at_s))
    yield from (AlarmPeriod(name, *since, end_s, cleared=False) for name, since in raised.items())


def _joined(alarms: list[AlarmPeriod], outages: list[Downtime]) -> list[AlarmPeriod]:
    """An alarm that was on before a restart, and again just after it, is one period."""
    joined: list[AlarmPeriod] = []
    for alarm in sorted(alarms, key=lambda alarm: (alarm.name, alarm.start_s)):
        last = joined[-1] if joined and joined[-1].name == alarm.name else None
        if last and any(
            last.start_s <= each.start_s <= last.end_s <= alarm.start_s < each.end_s + NOTICES_WITHIN_S
            for each in outages
        ):
            alarm = replace(alarm, start_s=joined.pop().start_s)
        joined.append(alarm)
    return joined


def _waiting(offloads: list[Seen], statuses: list[tuple[float, dict[str, Any]]]) -> tuple[Doubles, Doubles]:
    """Counted from each sample's own times, because the status is recorded only about once a minute."""
    empty_s = sorted(at_s for at_s, status in statuses if not status["outbox"])

    def left_s(seen: Seen) -> float:
        if seen.closed_s is not None:
            return max(seen.closed_s, seen.epoch_s)
        # A crash can cost the record a final result. An empty outbox shows that the sample had gone by then.
        later = bisect_right(empty_s, seen.epoch_s + 1)
        return empty_s[later] if later < len(empty_s) else np.inf

    came, left = np.sort([seen.epoch_s for seen in offloads]), np.sort([left_s(seen) for seen in offloads])
    read, stated = np.array([(at_s, status["outbox"]) for at_s, status in statuses], float).reshape(-1, 2).T
    times = np.concatenate([came, left[np.isfinite(left)], read])
    counts = np.searchsorted(came, times, "right") - np.searchsorted(left, times, "right").astype(float)
    # The status also counts what the record has no entry for, such as samples from before it began.
    counts[len(times) - len(read) :] = np.maximum(counts[len(times) - len(read) :], stated)
    order = np.argsort(times, kind="stable")
    return times[order], counts[order]


def _model_changes(run: Run) -> Iterator[tuple[float, str]]:
    before: dict[str, Any] = {}
    for reading in run.readings:
        at_s, now = reading.at_s + run.offset_s, reading.status["pipelines"]
        for name, pipeline in now.items():
            earlier = before.get(name, {})
            if pipeline["model"] != earlier.get("model"):
                yield at_s, f"{name} runs {pipeline['model']}"
            if pipeline["plan"] != earlier.get("plan"):
                yield at_s, f"{name} is on the {pipeline['plan']} plan: {pipeline['why']}"
        before = now
