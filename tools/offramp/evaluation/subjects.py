"""What is evaluated: a bundle on DATA, or scores that were saved elsewhere."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.model.bundle import Bundle
from gateway.model.ladder import Logits, Rule, fixed_rule, log, normal_rule
from gateway.model.manifest import ALWAYS_LEAVE, CloudModel, LocalRung, Manifest
from gateway.settings.pipeline import Measure
from offramp.calibration.calibrate import cloud_model
from offramp.calibration.costs import timed
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import Decisions
from offramp.calibration.plans import planned
from offramp.calibration.scores import Scores, all_rungs, saved_scores
from offramp.calibration.scoring import Scorer
from offramp.calibration.temperature import fit_rungs
from offramp.data.example import Example
from offramp.data.framing import AS_STORED, Framing

MAX_SCORES_BYTES = 2**31  # unpacked
# What frameworks put in place of a masked class's minus infinity would overflow float32 once it is squared.
LOGIT_RANGE = 1e4

Threshold = float | Sequence[float] | None


@dataclass(frozen=True)
class Subject:
    manifest: Manifest  # with a cloud model only if the scores have one
    scores: Scores
    rule: Rule
    notes: tuple[str, ...]
    examples: Sequence[Example] = ()  # none for saved scores, whose sizes and times are unknown too
    held_out: Decisions | None = None  # where the rule was fitted to these very samples
    hash: str = ""  # of the bundle's model
    threshold: Threshold = None  # as the user gave it


def on_data(
    bundle: Bundle,
    examples: Sequence[Example],
    cloud: Bundle | None = None,
    threshold: Threshold = None,
    measure: Measure = "margin",
    framing: Framing = AS_STORED,
) -> Subject:
    manifest = bundle.manifest
    rule = normal_rule(manifest) if threshold is None else fixed_rule(manifest, threshold, measure)
    scorer = Scorer(bundle, cloud, framing)
    data = scorer.score(examples, [rung.copy for rung in manifest.cloud_rungs if rung.copy])
    notes = list(data.notes)
    if cloud and manifest.cloud and cloud.hash != manifest.cloud.hash:
        notes.append(f"{cloud.manifest.name} is not the cloud model that {manifest.name} was calibrated against.")
    if manifest.cloud and not cloud:
        notes.append(f"Without --cloud, the samples that would go to {manifest.cloud.name} keep their local answers.")
    manifest = timed(bundle, scorer.gateway, data).manifest
    manifest = replace(manifest, cloud=cloud and (manifest.cloud or cloud_model(cloud)))
    return Subject(manifest, data.scores, rule, tuple(notes), data.examples, hash=bundle.hash, threshold=threshold)


def on_saved_scores(
    path: Path, threshold: Threshold = None, measure: Measure = "margin", temperature: float | None = None
) -> Subject:
    """The temperature and plans are fitted here, as `calibrate` would fit them."""
    scores = read_scores(path)
    unknown = ImageInput(1, 1)
    labels = tuple(map(str, range(scores.rungs[0].logits.shape[1])))
    manifest = Manifest(name=path.stem, labels=labels, rungs=(LocalRung(),), cloud=CloudModel("cloud", "", unknown))
    edge, cloud = fit_rungs(all_rungs(manifest), scores)
    fitted = planned((replace(edge, temperature=temperature or edge.temperature), cloud), scores, Goal(measure=measure))
    manifest = fitted.applied_to(manifest)
    notes = (f"The {'' if temperature else 'temperatures and '}plans were fitted to these scores.",)
    if threshold is not None:
        return Subject(manifest, scores, fixed_rule(manifest, threshold, measure), notes, threshold=threshold)
    notes = (f"{notes[0]} The normal plan's figures are cross-validated.",)
    return Subject(manifest, scores, normal_rule(manifest), notes, held_out=fitted.held_out)


def for_rungs(thresholds: Sequence[float], count: int) -> tuple[float, ...]:
    """A plan's thresholds, for a ladder that lacks its cloud rungs or has gained one."""
    return (*thresholds[: count - 1], ALWAYS_LEAVE)


def read_scores(path: Path) -> Scores:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SCORES_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_SCORES_BYTES} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            if missing := [name for name in ("edge", "cloud") if name not in arrays]:
                raise ValueError(f'it has no array "{missing[0]}", only {", ".join(arrays) or "none"}')
            edge, cloud = _logits("edge", arrays["edge"]), _logits("cloud", arrays["cloud"])
            labels = arrays["labels"].ravel() if "labels" in arrays else None
        if edge.shape != cloud.shape:
            raise ValueError(f"edge has the shape {edge.shape} and cloud has {cloud.shape}")
        if labels is not None and (len(labels) != len(edge) or not np.isin(labels, range(edge.shape[1])).all()):
            raise ValueError(f"labels must be {len(edge)} class indices from 0 to {edge.shape[1] - 1}")
    except (
        ValueError,
        TypeError,
        EOFError,
        OSError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        advice = "save it with numpy.savez(FILE, edge=logits, cloud=logits, labels=indices)"
        raise UsageError(f"{path}: {error}; {advice}") from error
    return saved_scores([edge], cloud, None if labels is None else labels.astype(np.intp))


def _logits(name: str, array: Logits) -> Logits:
    values = np.asarray(array, np.float32)
    if values.ndim != 2 or values.shape[1] < 2 or not len(values):
        raise ValueError(f"{name} has the shape {values.shape}, not (samples, classes)")
    top = values.max(axis=1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError(f"{name} is not finite in row {np.flatnonzero(~np.isfinite(top))[0]}")
    if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.01):
        return log(values)  # probabilities
    floored: Logits = np.maximum(values, top - LOGIT_RANGE)
    return floored
