"""Which small copies, if any, should go to the cloud before the original."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from PIL import features

from gateway.inputs.sample import Copy
from gateway.model.ladder import calibrated
from gateway.model.manifest import CloudRung, Rung
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import Decisions, outcomes_of
from offramp.calibration.plans import fitting_rows, normal_plan
from offramp.calibration.scores import Indices, RungScores, Scores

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
FAILURES_FACTOR = 7  # roughly what ImageNet photos show; it only ranks the candidates
WORTHWHILE = 0.9  # of the bytes without a copy
SECOND_COPY_WORTHWHILE = 0.8  # of the price with one copy; a second costs another encoding and another request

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
    """The ladder with rungs for the best one or two copies, or as it was if they save little."""
    plain, rows = Copied(tuple(rungs), scores), fitting_rows(scores, goal)
    fitted, without = _decisions(rungs, scores.rows(rows), goal)
    offloaded = rows[without.offloaded]
    if not len(offloaded) or scores.rungs[-1].sent_bytes[offloaded].mean() < SMALL_ORIGINAL_BYTES:
        return plain
    # A fair draw that does not depend on the order of DATA.
    pilot = offloaded[
        np.argsort([zlib.crc32(scores.rungs[0].logits[row].tobytes()) for row in offloaded])[:PILOT_SAMPLES]
    ]
    original = scores.rungs[-1].rows(pilot)
    writable = (copy for copy in candidates if copy.format == "jpeg" or features.check(copy.format))
    tried = {copy: _Tried.of(score_copy(pilot, copy), original, fitted[-1]) for copy in writable}
    best = _best(tried, float(original.sent_bytes.mean()))
    with_copies = scores
    for copy in best:
        with_copies = with_copies.with_copy(score_copy(np.arange(len(scores)), copy))
    copied = Copied((*rungs[:-1], *(CloudRung(copy=copy) for copy in best), rungs[-1]), with_copies)
    if _decisions(copied.rungs, copied.scores.rows(rows), goal)[1].mean_bytes < WORTHWHILE * without.mean_bytes:
        return copied
    return replace(
        plain, notes=(f"No small copy saves enough bytes; the best was {best[0].format} {best[0].quality}.",)
    )


@dataclass(frozen=True)
class _Tried:
    """What the pilot samples show of one kind of copy."""

    mean_bytes: float
    fails: float  # the share of samples for which something better must be sent too

    @classmethod
    def of(cls, copy: RungScores, original: RungScores, top: Rung) -> "_Tried":
        """`fails` is judged from how far the probabilities move. On a few dozen samples, accuracy is too noisy.

        Small moves change only answers that were close to a tie, so their harm grows with the square.
        """
        moved = np.abs(calibrated(copy.logits, top) - calibrated(original.logits, top)).sum(axis=1).mean() / 2
        return cls(float(copy.sent_bytes.mean()), min(FAILURES_FACTOR * float(moved) ** 2, 1))


def _best(tried: Mapping[Copy, _Tried], original_bytes: float) -> tuple[Copy, ...]:
    """One copy, or a coarse one and then a fine one: whichever should send the fewest bytes for an offloaded sample."""

    def price(copies: tuple[Copy, ...]) -> float:
        sizes = [*(tried[copy].mean_bytes for copy in copies), original_bytes]
        sent = float(np.dot(sizes, [1, *(tried[copy].fails for copy in copies)]))
        return sent if len(copies) == 1 else sent / SECOND_COPY_WORTHWHILE

    pairs = [(first, second) for first, second in permutations(tried, 2) if tried[first].fails > tried[second].fails]
    return min([*((copy,) for copy in tried), *pairs], key=price)


def _decisions(rungs: Sequence[Rung], scores: Scores, goal: Goal) -> tuple[tuple[Rung, ...], Decisions]:
    fitted, thresholds = normal_plan(rungs, scores, goal)
    return fitted, outcomes_of(fitted, scores, goal.measure).under(thresholds)
