"""Calibration, from examples to a bundle that is ready to run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.model.bundle import Bundle
from gateway.model.manifest import CloudModel, CloudRung, Manifest
from gateway.settings.image import Region
from offramp.calibration.costs import TIMED_SAMPLES, timed_rungs
from offramp.calibration.figures import Figures, figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.plans import fit
from offramp.calibration.scores import Scores, all_rungs
from offramp.calibration.scoring import Scorer
from offramp.data.example import Example


@dataclass(frozen=True)
class Calibrated:
    bundle: Bundle
    goal: Goal
    scores: Scores
    expected: Figures  # of the normal plan, on samples that its thresholds were not fitted to
    notes: tuple[str, ...]  # what was left out, tried or dropped


def calibrate(
    bundle: Bundle,
    examples: Sequence[Example],
    cloud: Bundle | None = None,
    goal: Goal | None = None,
    region: Region | None = None,
) -> Calibrated:
    """Without `cloud`, the top rung is the last local exit."""
    goal = goal or Goal()
    bundle = _with(bundle, replace(bundle.manifest, cloud=cloud and cloud_model(cloud), calibration=None))
    scorer = Scorer(bundle, cloud, region)
    data = scorer.score(examples)
    notes = list(data.notes)
    local = timed_rungs(scorer.gateway, [example.data() for example in data.examples[:TIMED_SAMPLES]])
    manifest = replace(bundle.manifest, rungs=local)
    fitted = fit(all_rungs(manifest), data.scores, goal)
    bundle = _with(bundle, fitted.applied_to(manifest))
    return Calibrated(bundle, goal, data.scores, figures_of(fitted.held_out), tuple(notes))


def _with(bundle: Bundle, manifest: Manifest) -> Bundle:
    return dataclasses.replace(bundle, manifest=manifest)


def cloud_model(cloud: Bundle) -> CloudModel:
    top = CloudRung(temperature=cloud.manifest.rungs[-1].temperature)
    return CloudModel(cloud.manifest.name, cloud.hash, cloud.manifest.input, (top,))
