"""What other plans and budgets would have cost, as far as a record can tell.

It has each sample's confidence at the exit where it left, and the cloud's answer only where the cloud was asked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gateway.model.ladder import passes
from gateway.model.manifest import ALWAYS_LEAVE
from gateway.policy.plans import scheme
from offramp.trial.record import Seen
from offramp.trial.totals import accuracy
from offramp.trial.truth import Truth

SCHEMES = ("accurate", "normal", "balanced", "saver")
THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
BUDGET_SHARES = (1, 0.75, 0.5, 0.25, 0.1)


@dataclass(frozen=True)
class OtherPlan:
    name: str
    offloaded: tuple[float, float]  # the least and the most that the record allows, as shares of all samples
    sent_bytes: tuple[float, float]  # at this trial's mean for each offload
    corrections_lost: int  # samples that the cloud overruled, and that would certainly have stayed local
    exact: bool  # whether that is all of them; it is not where samples could leave at an earlier exit than they did
    calibrated_accuracy: float | None


@dataclass(frozen=True)
class OtherBudget:
    share: float  # of the bytes that were sent
    sent_bytes: float
    offloaded: float
    corrections_lost: int | None  # None: the record cannot tell
    accuracy: float | None


def other_plans(samples: Sequence[Seen]) -> list[OtherPlan]:
    """For the samples of the last model: the bundle's schemes, or with none, other thresholds at the last exit."""
    model, in_force = samples[-1].model, samples[-1].plan
    samples = [seen for seen in samples if seen.model.model == model.model and seen.plan.measure == in_force.measure]
    count, calibration = len(model.manifest.rungs), model.manifest.calibration
    if model.manifest.taught:  # it has no plans, and its threshold moves as it learns
        return []
    candidates: list[tuple[str, Sequence[float], float | None]]
    if calibration and calibration.measure == in_force.measure:
        plans = {name: scheme(calibration, name, model.floor / 100) for name in SCHEMES}
        candidates = [(name, plan.thresholds, plan.accuracy) for name, plan in plans.items()]
    elif in_force.measure != "entropy":
        early = in_force.thresholds[: count - 1]
        candidates = [(f"last threshold {last:g}", (*early, last), None) for last in THRESHOLDS]
    else:
        return []
    exits = np.array([seen.exit - 1 for seen in samples])
    sureness = np.array([seen.sureness for seen in samples], np.float32)
    met = np.array([(*seen.plan.thresholds, *(ALWAYS_LEAVE,) * count)[: count - 1] for seen in samples])
    overruled = np.array([seen.label != seen.local.label for seen in samples])
    offloaded = np.array([seen.offloaded for seen in samples])
    each_bytes = _bytes_for_each_offload(samples) * len(samples)

    def replayed(name: str, thresholds: Sequence[float], expected: float | None) -> OtherPlan:
        local = np.array((*thresholds, *(ALWAYS_LEAVE,) * count)[:count], np.float32)
        stays = (local == ALWAYS_LEAVE).any() | np.choose(exits, [passes(sureness, each) for each in local])
        # It failed each earlier exit's threshold, so it fails any that is as high.
        climbs = (local[:-1] >= met.astype(np.float32)).all(axis=1)
        goes = ~stays & (exits == count - 1) & climbs
        least, most = float(goes.mean()), float(1 - stays.mean())
        lost, exact = int((stays & overruled).sum()), bool(np.all(climbs | ~offloaded))
        return OtherPlan(name, (least, most), (least * each_bytes, most * each_bytes), lost, exact, expected)

    return [replayed(*candidate) for candidate in candidates]


def other_budgets(samples: Sequence[Seen], truth: Truth) -> Iterator[OtherBudget]:
    """A budget is spent on the least sure samples first."""
    sent = sorted((seen for seen in samples if seen.cloud), key=lambda seen: seen.sureness)
    running_bytes = np.cumsum([0, *(seen.sent_bytes for seen in sent)])
    if not running_bytes[-1]:
        return
    if declined := sum(seen.reason == "budget" and not seen.cloud for seen in samples):
        all_bytes = running_bytes[-1] * (1 + declined / len(sent))
        yield OtherBudget(all_bytes / running_bytes[-1], all_bytes, (len(sent) + declined) / len(samples), None, None)
    for share in BUDGET_SHARES:
        count = int(np.searchsorted(running_bytes, share * running_bytes[-1], "right")) - 1
        dropped = {id(seen) for seen in sent[count:]}
        answers = [seen.local.label if id(seen) in dropped else seen.label for seen in samples] if truth.labels else []
        right = accuracy(samples, answers, truth)
        lost = sum(seen.label != seen.local.label for seen in sent[count:])
        yield OtherBudget(share, int(running_bytes[count]), count / len(samples), lost, right.value if right else None)


def _bytes_for_each_offload(samples: Sequence[Seen]) -> float:
    return float(np.mean([seen.sent_bytes for seen in samples if seen.cloud] or [seen.size_bytes for seen in samples]))
