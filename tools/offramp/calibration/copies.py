"""Which small copy, if any, should go to the cloud before the original."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import features

from gateway.inputs.sample import Copy
from gateway.model.ladder import calibrated
from gateway.model.manifest import CloudRung, Rung
from offramp.calibration.goal import Goal
from offramp.calibration.grid import grid_of
from offramp.calibration.outcomes import Decisions, losses_of, outcomes_of
from offramp.calibration.plans import fitting_rows
from offramp.calibration.scores import Indices, RungScores, Scores
from offramp.calibration.search import cheapest
from offramp.calibration.temperature import fit_rungs

CANDIDATES = (
    Copy("avif", 40),
    Copy("avif", 55),
    Copy("avif", 70),
    Copy("avif", 85),
    Copy("webp", 80),
    Copy("jpeg", 85),
)
PILOT_SAMPLES = 60  # each candidate is tried on this many, and only the best on all
SMALL_ORIGINAL_BYTES = 2000  # below this, a copy's headers and a second request would eat the saving
ORIGINALS_FACTOR = 7  # roughly what ImageNet photos show; it only ranks the candidates
WORTHWHILE = 0.9  # of the bytes without a copy

# The cloud's scores for a copy of each of these samples.
ScoreCopy = Callable[[Indices, Copy], RungScores]


@dataclass(frozen=True)
class Copied:
    rungs: tuple[Rung, ...]
    scores: Scores
    notes: tuple[str, ...] = ()


def try_copies(
    rungs: Sequence[Rung], scores: Scores, goal: Goal, score_copy: ScoreCopy, candidates: Sequence[Copy] = CANDIDATES
) -> Copied:
    """The ladder with a rung for the best copy, or as it was if that saves little. Its top rung is the original."""
    plain, rows = Copied(tuple(rungs), scores), fitting_rows(scores, goal)
    fitted, without = _normal_plan(rungs, scores.rows(rows), goal)
    offloaded = rows[without.offloaded]
    if not len(offloaded) or scores.rungs[-1].sent_bytes[offloaded].mean() < SMALL_ORIGINAL_BYTES:
        return plain
    # A fair draw that does not depend on the order of DATA.
    pilot = offloaded[
        np.argsort([zlib.crc32(scores.rungs[0].logits[row].tobytes()) for row in offloaded])[:PILOT_SAMPLES]
    ]
    original = scores.rungs[-1].rows(pilot)
    writable = (copy for copy in candidates if copy.format == "jpeg" or features.check(copy.format))
    best = min(writable, key=lambda copy: _price(score_copy(pilot, copy), original, fitted[-1]))
    scored = score_copy(np.arange(len(scores)), best)
    copied = Copied((*rungs[:-1], CloudRung(copy=best), rungs[-1]), scores.with_copy(scored))
    if _normal_plan(copied.rungs, copied.scores.rows(rows), goal)[1].mean_bytes < WORTHWHILE * without.mean_bytes:
        return copied
    return replace(plain, notes=(f"No small copy saves enough bytes; the best was {best.format} {best.quality}.",))


def _price(copy: RungScores, original: RungScores, top: Rung) -> float:
    """The bytes for an offloaded sample: its copy, and the original as often as the copy will not do.

    How often is judged from how far the probabilities move, which is steady on a few dozen samples where accuracy is
    not. Small moves change only answers that were close to a tie, so their harm grows with the square.
    """
    moved = np.abs(calibrated(copy.logits, top) - calibrated(original.logits, top)).sum(axis=1).mean() / 2
    return float(copy.sent_bytes.mean() + min(ORIGINALS_FACTOR * moved**2, 1) * original.sent_bytes.mean())


def _normal_plan(rungs: Sequence[Rung], scores: Scores, goal: Goal) -> tuple[tuple[Rung, ...], Decisions]:
    fitted = fit_rungs(rungs, scores)
    outcomes = outcomes_of(fitted, scores, goal.measure)
    grid = grid_of(outcomes, losses_of(fitted, scores, outcomes))
    return fitted, outcomes.under(grid.thresholds(cheapest(grid, goal.tolerance)))
