"""Int8 for each network of a ladder where it is both faster here and within the tolerance on the user's data."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gateway.errors import OfframpError
from gateway.model.bundle import Bundle
from offramp.calibration.costs import timed
from offramp.calibration.outcomes import balancing, is_skewed
from offramp.calibration.scores import RungScores, Scores
from offramp.calibration.scoring import ScoredData, Scorer
from offramp.data.framing import Framing

RANGE_SAMPLES = 100  # that set the activations' ranges
FASTER = 0.85  # of the time; a smaller gain is within the noise of the timing


@dataclass(frozen=True)
class Quantised:
    bundle: Bundle
    scores: Scores
    notes: tuple[str, ...]
    top_loss: float = 0.0  # of the tolerance, what the top rung itself has used up


def try_int8(bundle: Bundle, data: ScoredData, tolerance: float, framing: Framing) -> Quantised:
    """`bundle` has been timed, and `data` scored with it."""
    unchanged = Quantised(bundle, data.scores, ())
    try:
        from offramp.export.int8 import quantised

        candidate = quantised(bundle, data.samples(RANGE_SAMPLES), framing)
        if candidate.graphs == bundle.graphs:
            return unchanged
        candidate = timed(candidate, framing.runner(candidate), data)
    except ModuleNotFoundError:
        return dataclasses.replace(unchanged, notes=("Int8 was not tried: it needs the `onnx` extra.",))
    except OfframpError as error:
        return dataclasses.replace(unchanged, notes=(f"Int8 was not tried: {error}",))
    rungs, graphs, scored = list(bundle.manifest.rungs), list(bundle.graphs), list(data.scores.rungs)
    starts = [at for at, rung in enumerate(rungs) if rung.input]
    notes, top_loss, in_int8 = [], 0.0, None
    for part in map(slice, starts, [*starts[1:], len(rungs)]):
        name = "Int8" if len(starts) == 1 else f"Int8 for exit {part.stop}"
        before, after = (sum(rung.cost_ms for rung in each.manifest.rungs[part]) for each in (bundle, candidate))
        speed = f"{after:.3g} ms against {before:.3g} ms"
        if after > FASTER * before:
            notes.append(f"{name} was not kept: it is little or no faster, at {speed}.")
            continue
        in_int8 = in_int8 or Scorer(candidate, framing=framing).score(data.examples)
        if len(in_int8.scores) != len(data.scores):
            return dataclasses.replace(unchanged, notes=("Int8 was not kept: some of its scores are not finite.",))
        loss, error_of_loss = _loss(data.scores, part.stop - 1, in_int8.scores.rungs[part.stop - 1])
        cost = f"{speed}, for a loss of {loss * 100:.1f} ± {error_of_loss * 100:.1f} points"
        if loss + error_of_loss > tolerance:
            notes.append(f"{name} was not kept: {cost}.")
            continue
        notes.append(f"{name} was kept: {cost}.")
        rungs[part], graphs[part] = candidate.manifest.rungs[part], candidate.graphs[part]
        scored[part] = in_int8.scores.rungs[part]
        if part.stop == len(scored):
            top_loss = max(loss + error_of_loss / 2, 0)  # it was kept partly because the count was lucky
    mixed = dataclasses.replace(bundle, manifest=replace(bundle.manifest, rungs=tuple(rungs)), graphs=tuple(graphs))
    return Quantised(mixed, dataclasses.replace(data.scores, rungs=tuple(scored)), tuple(notes), top_loss)


def _loss(scores: Scores, rung: int, instead: RungScores) -> tuple[float, float]:
    """The accuracy lost, or the balanced accuracy where that is worse, and its standard error."""
    truth, weights = scores.truth, scores.weights
    lost = (scores.rungs[rung].logits.argmax(axis=1) == truth) * 1.0 - (instead.logits.argmax(axis=1) == truth)
    weightings = [weights, weights * balancing(truth, weights)[truth]] if is_skewed(truth, weights) else [weights]
    parts = [lost * each / each.sum() for each in weightings]
    # One imagined mistake, so that a handful of samples with none proves nothing.
    return max(((float(part.sum()), float(np.sqrt(part @ part + len(part) ** -2))) for part in parts), key=sum)
