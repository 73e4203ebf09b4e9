"""Calibration, from examples to a bundle that is ready to run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.errors import UsageError
from gateway.model.bundle import Bundle
from gateway.model.manifest import CloudModel, CloudRung, Manifest
from offramp.calibration.copies import try_copies
from offramp.calibration.costs import timed
from offramp.calibration.familiar import with_familiar
from offramp.calibration.figures import Figures, figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.int8 import try_int8
from offramp.calibration.plans import fit, fitting_rows
from offramp.calibration.preparation import try_preparations
from offramp.calibration.scores import Scores, all_rungs
from offramp.calibration.scoring import Scorer
from offramp.data.example import Example
from offramp.data.framing import AS_STORED, Framing
from offramp.kinds import kind_for


@dataclass(frozen=True)
class Calibrated:
    bundle: Bundle
    goal: Goal
    scores: Scores
    expected: Figures  # of the normal plan, on samples that its thresholds were not fitted to
    notes: tuple[str, ...]  # what was left out, tried or dropped
    quantised: bool = False  # whether int8 replaced some of the float weights


def calibrate(
    bundle: Bundle,
    examples: Sequence[Example],
    cloud: Bundle | None = None,
    goal: Goal | None = None,
    framing: Framing = AS_STORED,
) -> Calibrated:
    """Without `cloud`, the top rung is the last local exit."""
    if bundle.head:
        raise UsageError(f"{bundle.manifest.name} is taught, and sets its own threshold; it needs no calibration")
    goal = goal or Goal()
    bundle = _with(bundle, replace(bundle.manifest, cloud=cloud and cloud_model(cloud), calibration=None))
    prepared = try_preparations(bundle, examples, cloud, goal, framing)
    bundle = prepared.bundle
    scorer = Scorer(bundle, cloud, framing)
    data = scorer.score(prepared.examples)
    fitting_rows(data.scores, goal)  # too few samples fail before anything more is tried
    bundle, scores, notes, left = timed(bundle, scorer.gateway, data), data.scores, prepared.notes + data.notes, goal
    graphs = bundle.graphs
    # Int8 is judged on all the data, and a guarantee needs some that nothing was chosen on.
    if goal.int8 and goal.guarantee is None:
        tried = try_int8(bundle, data, goal.tolerance, framing)
        bundle, scores, notes = tried.bundle, tried.scores, notes + tried.notes
        left = dataclasses.replace(goal, tolerance=goal.tolerance - tried.top_loss)
    manifest, rungs = bundle.manifest, all_rungs(bundle.manifest)
    if cloud and goal.copies and kind_for(manifest.input).has_small_copies:
        copied = try_copies(
            rungs, scores, left, lambda rows, copy: scorer.score_copy([data.examples[row] for row in rows], copy)
        )
        rungs, scores, notes = copied.rungs, copied.scores, notes + copied.notes
    fitted = fit(rungs, scores, left)
    asked = replace(fitted.calibration, tolerance=goal.tolerance if goal.offload_share is None else 0)
    bundle = _with(bundle, replace(fitted.applied_to(manifest), calibration=asked))
    quantised = bundle.graphs != graphs
    bundle = with_familiar(bundle, data.examples, data.scores.groups.tolist(), framing)
    return Calibrated(bundle, goal, scores, figures_of(fitted.held_out), notes, quantised)


def _with(bundle: Bundle, manifest: Manifest) -> Bundle:
    return dataclasses.replace(bundle, manifest=manifest)


def cloud_model(cloud: Bundle) -> CloudModel:
    last = cloud.manifest.rungs[-1]
    top = CloudRung(temperature=last.temperature, has_rules=last.has_rules)
    return CloudModel(cloud.manifest.name, cloud.hash, cloud.manifest.input, (top,))
