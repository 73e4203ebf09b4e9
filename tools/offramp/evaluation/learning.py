"""Replays samples as a stream, through the gateway's own learner."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gateway.errors import UsageError
from gateway.learn.observation import Observation
from gateway.learn.site_learner import SiteLearner
from gateway.model.ladder import exits
from gateway.model.manifest import NEVER_LEAVE
from offramp.calibration.scores import Indices, all_rungs, climb
from offramp.calibration.summary import table
from offramp.evaluation.subjects import Subject
from offramp.report.charts import ChartAxis, Series, chart
from offramp.report.page import Html, card, section

STRETCHES = 20
FEWEST_STRETCHES = 4  # so that a short stream still draws a line
SAMPLES_IN_A_STRETCH = 50

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class LearningRun:
    """For each sample in turn. An audited sample counts as offloaded."""

    offloaded: Flags
    right: Flags
    base_offloaded: Flags
    base_right: Flags


@dataclass(frozen=True)
class LearningPeriod:
    samples: int  # seen by its end
    offload_share: float
    accuracy: float
    base_offload_share: float
    base_accuracy: float


class Replay:
    def __init__(self, subject: Subject) -> None:
        manifest, rule = subject.manifest, subject.rule
        if manifest.cloud is None or len(rule.thresholds) <= len(manifest.rungs) or rule.name != "normal":
            raise UsageError("--learn needs --cloud, a bundle that was calibrated against it, and no --threshold")
        self._subject, self._local = subject, len(manifest.rungs)
        self._probabilities = list(climb(all_rungs(manifest), subject.scores))
        self._exits = exits(self._probabilities, rule)
        onwards = (*(NEVER_LEAVE,) * self._local, *rule.thresholds[self._local :])
        self._cloud_exits = exits(self._probabilities, replace(rule, thresholds=onwards))

    def stream(self, rows: Indices, audit: float = 0.01, seed: int = 0) -> LearningRun:
        manifest, rule, last = self._subject.manifest, self._subject.rule, self._local - 1
        learner, truth = SiteLearner(manifest), self._subject.scores.truth
        audits, flags = np.random.default_rng(seed).random(len(rows)) < audit, []
        for row, audited in zip(rows.tolist(), audits.tolist(), strict=True):
            base_exit = int(self._exits[row])
            base = answer = self._probabilities[min(base_exit, last)][row]
            sure, site = base_exit <= last, learner.learnt
            if site and base_exit >= last:
                answer, leaves = site.answers(base, rule, last)
                sure = bool(leaves)
            cloud = self._probabilities[-1 if sure else self._cloud_exits[row]][row] if audited or not sure else None
            learner.observe([Observation(base, base_exit >= last, cloud)])
            right = (answer if sure or cloud is None else cloud).argmax() == truth[row]
            base_right = self._probabilities[base_exit][row].argmax() == truth[row]
            flags.append((cloud is not None, right, audited or base_exit > last, base_right))
        return LearningRun(*np.array(flags, bool).T)


def over_time(subject: Subject) -> list[LearningPeriod]:
    """Files come in the order of their names, whatever their folders, and saved scores in their own order."""
    names = [example.file.name for example in subject.examples] or np.zeros(len(subject.scores))
    rows = np.argsort(names, kind="stable")
    stream, weights = vars(Replay(subject).stream(rows)).values(), subject.scores.weights[rows]
    return [
        LearningPeriod(int(part[-1]) + 1, *(float(np.average(flags[part], weights=weights[part])) for flags in stream))
        for part in stretches_of(len(names))
    ]


def stretches_of(samples: int) -> list[Indices]:
    """A stream's rows, in equal parts for a chart."""
    count = min(STRETCHES, samples, max(FEWEST_STRETCHES, samples // SAMPLES_IN_A_STRETCH))
    return np.array_split(np.arange(samples), count)


def learning_lines(stretches: list[LearningPeriod], quality: str) -> list[str]:
    rows = [
        [
            f"{each.samples:,}",
            f"{each.offload_share:.0%} ({each.base_offload_share:.0%})",
            f"{each.accuracy:.1%} ({each.base_accuracy:.1%})",
        ]
        for each in stretches
    ]
    lines = table([["samples", "offloaded", quality], *rows])
    return ["", "As a stream, with learning (and without):", *lines, *_no_change(stretches)]


def _no_change(stretches: list[LearningPeriod]) -> list[str]:
    """Says so where learning made no difference."""
    if any((each.offload_share, each.accuracy) != (each.base_offload_share, each.base_accuracy) for each in stretches):
        return []
    return [f"Learning changed nothing in these {stretches[-1].samples:,} samples. It needs several hundred to begin."]


def learning_section(stretches: list[LearningPeriod], quality: str) -> Html:
    def plot(title: str, figure: str) -> Html:
        learning, base = (
            [(each.samples, getattr(each, name)) for each in stretches] for name in (figure, f"base_{figure}")
        )
        series = [Series("with learning", learning), Series("without", base, "c1", "dashed")]
        return card(title, chart(ChartAxis("samples seen", "{:,.0f}".format), ChartAxis(title.lower()), series))

    lead = ["The samples as a stream, through the gateway's learner. Audits count as offloads.", *_no_change(stretches)]
    plots = plot("Offloaded", "offload_share"), plot(quality.capitalize(), "accuracy")
    return section("Learning the site", " ".join(lead), plots)
