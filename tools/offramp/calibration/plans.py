"""From scores to fitted rungs and plans, with no model run and no file read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gateway.errors import OfframpError
from gateway.model.ladder import confidence
from gateway.model.manifest import (
    ALWAYS_LEAVE,
    DRIFT_MEASURE,
    NEVER_LEAVE,
    Calibration,
    CloudRung,
    LocalRung,
    Manifest,
    Plan,
    Rung,
)
from offramp.calibration.goal import Goal
from offramp.calibration.grid import grid_of
from offramp.calibration.guarantee import ORDERING_FOLDS, certified
from offramp.calibration.losses import Losses, losses_of
from offramp.calibration.outcomes import Decisions, Outcomes, balancing, outcomes_of
from offramp.calibration.scores import Doubles, Indices, Scores, climb, folds, independent_units
from offramp.calibration.search import POINT_PRICE, cheapest, normal_cell, spread_of_cells
from offramp.calibration.temperature import fit_rungs

MIN_SAMPLES = 10
CHECKING_FOLDS = 5


@dataclass(frozen=True)
class CalibrationFit:
    rungs: tuple[Rung, ...]
    calibration: Calibration
    held_out: Decisions  # of the normal plan, on samples that its thresholds were not fitted to

    def applied_to(self, manifest: Manifest) -> Manifest:
        local = tuple(rung for rung in self.rungs if isinstance(rung, LocalRung))
        remote = tuple(rung for rung in self.rungs if isinstance(rung, CloudRung))
        cloud = manifest.cloud and replace(manifest.cloud, rungs=remote)
        return replace(manifest, rungs=local, cloud=cloud, calibration=self.calibration)


def fitting_rows(scores: Scores, goal: Goal) -> Indices:
    """The samples that may shape the ladder. A guarantee keeps the others for its test."""
    if len(scores) < MIN_SAMPLES:
        raise OfframpError(f"calibration needs at least {MIN_SAMPLES} samples, and DATA has {len(scores)} to use")
    if goal.guarantee is None:
        return np.arange(len(scores))
    return np.flatnonzero(folds(scores.groups, ORDERING_FOLDS) == 0)


def fit(rungs: Sequence[Rung], scores: Scores, goal: Goal) -> CalibrationFit:
    return planned(fit_rungs(rungs, scores.rows(fitting_rows(scores, goal))), scores, goal)


def normal_plan(rungs: Sequence[Rung], scores: Scores, goal: Goal) -> tuple[tuple[Rung, ...], tuple[float, ...]]:
    """The fitted rungs and the thresholds that keep the tolerance on average. It is much quicker than `fit`."""
    fitted = fit_rungs(rungs, scores)
    outcomes = outcomes_of(fitted, scores, goal.measure)
    grid = grid_of(outcomes, losses_of(fitted, scores, outcomes, goal.tolerance))
    return fitted, grid.thresholds(cheapest(grid, goal.tolerance))


def planned(fitted: tuple[Rung, ...], scores: Scores, goal: Goal) -> CalibrationFit:
    """Plans for rungs that already have their temperatures."""
    rows = fitting_rows(scores, goal)
    outcomes = outcomes_of(fitted, scores, goal.measure)
    losses = losses_of(fitted, scores, outcomes, goal.tolerance)
    grid = grid_of(outcomes, losses)
    guarantee = goal.guarantee
    if guarantee is None:
        normal = grid.thresholds(normal_cell(grid, goal))
        held_out = _cross_fitted(outcomes, losses, goal)
    else:
        ordering, testing = outcomes.rows(rows), outcomes.rows(np.setdiff1d(np.arange(len(scores)), rows))
        proven = certified(ordering, losses_of(fitted, scores.rows(rows), ordering, goal.tolerance), testing, goal)
        normal = proven or (*(NEVER_LEAVE,) * (len(fitted) - 1), ALWAYS_LEAVE)
        guarantee = guarantee if proven else None
        held_out = testing.under(normal)
    chosen = _plan(outcomes, losses, normal)
    loss = losses.of(outcomes.under(normal), losses.estimates)
    others = [_plan(outcomes, losses, grid.thresholds(cell)) for cell in spread_of_cells(grid, chosen, loss)]
    plans = unbeaten(chosen, others)
    quantiles = _quantiles(confidence(next(climb(fitted, scores)), DRIFT_MEASURE).astype(float), outcomes.weights)
    calibration = Calibration(
        plans=plans,
        normal=plans.index(chosen),
        samples=len(scores),
        labelled=scores.labels is not None,
        measure=goal.measure,
        tolerance=goal.tolerance,
        guarantee=guarantee,
        confidence_quantiles=quantiles,
    )
    return CalibrationFit(fitted, calibration, held_out)


def unbeaten(normal: Plan, others: Sequence[Plan]) -> tuple[Plan, ...]:
    """The normal plan, and those that no other equals or betters in every way; the most accurate first.

    A plan that gives up accuracy only to save a little model time counts as beaten.
    """

    def costs(plan: Plan) -> tuple[float, ...]:
        return -plan.accuracy, -(plan.balanced_accuracy or 0), plan.sent_bytes, plan.compute_ms, plan.offload_share

    def beats(better: Plan, plan: Plan) -> bool:
        worth_ms = (better.accuracy - plan.accuracy) * 100 * POINT_PRICE * normal.compute_ms
        return bool(np.less_equal(costs(better), costs(replace(plan, compute_ms=plan.compute_ms + worth_ms))).all())

    kept = [normal]
    for plan in sorted(others, key=costs):
        if not any(beats(better, plan) for better in kept):
            kept.append(plan)
    return tuple(sorted(kept, key=costs))


def _cross_fitted(outcomes: Outcomes, losses: Losses, goal: Goal) -> Decisions:
    """Each sample's decision under thresholds that were searched for without it or its group."""
    fold = folds(_checking_groups(outcomes), CHECKING_FOLDS)
    exits, sent = np.zeros(len(fold), np.intp), np.zeros(len(fold))
    for held in np.unique(fold):
        rest, rows = np.flatnonzero(fold != held), np.flatnonzero(fold == held)
        grid = grid_of(outcomes.rows(rest), losses.rows(rest))
        decisions = outcomes.rows(rows).under(grid.thresholds(normal_cell(grid, goal)))
        exits[rows], sent[rows] = decisions.exits, decisions.sent_bytes
    return Decisions(outcomes, exits, sent)


def _checking_groups(outcomes: Outcomes) -> Indices:
    """Where most classes are in one group each, leaving out a group leaves out a class. So groups are then cut up."""
    units, truth = independent_units(outcomes.groups), outcomes.truth
    groups_of_class = np.bincount(np.unique([truth, units], axis=1)[0])
    if (groups_of_class[truth] == 1).mean() < 0.5:
        return units
    sizes, order = np.bincount(units), np.argsort(units, kind="stable")
    places = np.argsort(order) - (np.cumsum(sizes) - sizes)[units]  # of each sample within its group
    parts: Indices = units * CHECKING_FOLDS + places * CHECKING_FOLDS // sizes[units]
    return parts


def _plan(outcomes: Outcomes, losses: Losses, thresholds: tuple[float, ...]) -> Plan:
    """Its accuracy is the search's careful estimate, so that plans are not ranked by luck."""
    if ALWAYS_LEAVE in thresholds[:-1]:  # the rungs above are never reached, and must not look as if they were
        last = thresholds.index(ALWAYS_LEAVE)
        thresholds = (*thresholds[: last + 1], *(NEVER_LEAVE,) * (len(thresholds) - last - 2), ALWAYS_LEAVE)
    decisions = outcomes.under(thresholds)
    top = outcomes.right[-1]
    balanced = None
    if len(losses.balanced):
        factors = balancing(outcomes.truth, outcomes.weights)[outcomes.truth]
        balanced = outcomes.mean(top * factors) - losses.of(decisions, losses.balanced)
    accuracy = _share(outcomes.mean(top) - losses.of(decisions, losses.plain))
    plan = measured_plan(thresholds, decisions)
    return replace(plan, accuracy=accuracy, balanced_accuracy=None if balanced is None else _share(balanced))


def measured_plan(thresholds: tuple[float, ...], decisions: Decisions) -> Plan:
    return Plan(
        thresholds=thresholds,
        accuracy=decisions.accuracy,
        offload_share=decisions.offload_share,
        compute_ms=round(decisions.compute_ms, 9),
        sent_bytes=decisions.mean_bytes,
        exit_shares=decisions.exit_shares,
        agreement=decisions.agreement,
    )


def _share(value: float) -> float:
    return round(min(max(value, 0.0), 1.0), 5)


def _quantiles(values: Doubles, weights: Doubles) -> tuple[float, ...]:
    order = np.argsort(values)
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return tuple(np.interp(np.arange(1, 20) / 20, below, values[order]).tolist())
