"""Scores events against `visits.csv`, which says when each thing was really in view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from offramp.data.spelling import label_key
from offramp.data.table import read_table

SLACK_S = 1.0  # an event this near a visit is not false
COLUMNS = ("scene", "label", "start_s", "end_s")
REQUIRED = {
    "": True,
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}


@dataclass(frozen=True)
class Appearance:
    """A stretch of a video in which something with this label is in view."""

    label: str
    start_s: float
    end_s: float

    def meets(self, other: "Appearance", slack_s: float = 0) -> bool:
        overlap = self.start_s <= other.end_s + slack_s and other.start_s <= self.end_s + slack_s
        return overlap and label_key(self.label) == label_key(other.label)


@dataclass(frozen=True)
class MarkedVisit(Appearance):
    scene: str
    required: bool  # if not, it counts neither as found nor as missed, and an event for it is not false


@dataclass(frozen=True)
class Score:
    visits: int
    missed: list[MarkedVisit]
    false_events: list[Appearance]
    true_events: int  # those that meet a required visit


def read_visits(path: Path) -> list[MarkedVisit]:
    table = read_table(path, expected=(*COLUMNS, "required"))
    marks = table.text("required") if "required" in table else [""] * len(table)
    starts, ends = table.numbers("start_s").tolist(), table.numbers("end_s").tolist()
    visits = []
    for row, (scene, label) in enumerate(zip(table.text("scene"), table.text("label"), strict=True)):
        if not (scene and label) or math.isnan(starts[row] + ends[row]):
            raise table.fault(row, f"a visit needs each of {', '.join(COLUMNS)}")
        if ends[row] < starts[row]:
            raise table.fault(row, "end_s is before start_s")
        if marks[row].lower() not in REQUIRED:
            raise table.fault(row, f'required is "{marks[row][:20]}"; write 1 or 0')
        visits.append(MarkedVisit(label, starts[row], ends[row], scene, REQUIRED[marks[row].lower()]))
    return visits


def score(events: Sequence[Appearance], visits: Sequence[MarkedVisit]) -> Score:
    """Of one scene."""
    required = [visit for visit in visits if visit.required]
    return Score(
        len(required),
        [visit for visit in required if not any(map(visit.meets, events))],
        [event for event in events if not any(event.meets(visit, SLACK_S) for visit in visits)],
        sum(any(map(event.meets, required)) for event in events),
    )
