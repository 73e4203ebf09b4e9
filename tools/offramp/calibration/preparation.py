"""Where `import` had to guess how a model's images are prepared, the usual choices are tried on the user's data."""

import dataclasses
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gateway.errors import BadSample, OfframpError
from gateway.model.bundle import Bundle
from gateway.model.ladder import Logits, log, softmax
from gateway.model.manifest import Manifest
from gateway.model.runner import Runner
from offramp.calibration.goal import Goal
from offramp.calibration.progress import note
from offramp.calibration.scores import Doubles, Indices
from offramp.calibration.scoring import Scorer
from offramp.calibration.temperature import fit_powers
from offramp.data.example import Example
from offramp.data.framing import Framing

FEWEST_SAMPLES, MOST_SAMPLES = 10, 200
FIRST_SAMPLES = 40  # a choice that is clearly worse on these is not run on the rest
GUARANTEE_SHARE = 0.25  # of the data; a guarantee needs the rest, on which nothing was chosen
BATCH = 8
# In standard errors of the difference in log-likelihood.
BETTER, CLEARLY = 1.0, 3.0
BETTER_FIT = 2.0  # more, because only the guessed fit is sure to see a subject at the edge of the frame


@dataclass(frozen=True)
class Prepared:
    bundle: Bundle
    examples: Sequence[Example]  # those to calibrate on
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Tried:
    model: Bundle  # of one rung
    logits: Logits
    changes: tuple[str, ...] = ()


def try_preparations(
    bundle: Bundle, examples: Sequence[Example], cloud: Bundle | None, goal: Goal, framing: Framing
) -> Prepared:
    """Raises `OfframpError` if it is the cloud model's guess that is wrong, since its bundle is not ours to change."""
    cloud_is_guessed = bool(cloud and cloud.manifest.rungs[-1].guessed)
    if not (cloud_is_guessed or any(rung.guessed for rung in bundle.manifest.rungs)):
        return Prepared(bundle, examples)
    chosen = _spread(examples, min(MOST_SAMPLES, int(len(examples) * (GUARANTEE_SHARE if goal.guarantee else 1))))
    try:
        data = Scorer(bundle, cloud, framing).score(chosen)
    except OfframpError:  # scoring all the data will say what is wrong
        return Prepared(bundle, examples)
    scores, labelled = data.scores, data.scores.labels is not None
    if len(scores) < FEWEST_SAMPLES or len(set(scores.truth)) < 2:
        return Prepared(
            bundle, examples, ("The preparation of images is still a guess: DATA is too small, or has one class.",)
        )
    comparison = _Comparison(data.examples, scores.truth, framing)
    rungs, graphs, notes = list(bundle.manifest.rungs), list(bundle.graphs), []
    try:
        if cloud and cloud_is_guessed and labelled:
            comparison.check_cloud(_rung_alone(cloud, -1))
        elif cloud_is_guessed:
            notes.append("The cloud model's preparation of images is a guess, and only labels can check it.")
        for at, rung in enumerate(rungs):
            name = "The preparation of images" + f" for exit {at + 1}" * (len(rungs) > 1)
            if rung.guessed and not labelled and at == len(scores.rungs) - 1:
                notes.append(f"{name} is still a guess: trying others needs labels, or --cloud.")
            elif rung.guessed:
                guess = _Tried(_rung_alone(bundle, at), scores.rungs[at].logits)
                best = comparison.best(guess)
                notes.append(f"{name} was a guess. {comparison.outcome(guess, best, labelled)}")
                rungs[at], graphs[at] = replace(rung, input=best.model.manifest.input, guessed=()), best.model.graphs[0]
    except ModuleNotFoundError:
        return Prepared(bundle, examples, ("The preparation of images is still a guess: it needs the `onnx` extra.",))
    used = {id(example) for example in chosen} if goal.guarantee else set()
    bundle = dataclasses.replace(bundle, manifest=replace(bundle.manifest, rungs=tuple(rungs)), graphs=tuple(graphs))
    return Prepared(bundle, [example for example in examples if id(example) not in used], tuple(notes))


def _spread(examples: Sequence[Example], count: int) -> list[Example]:
    """A random choice that takes from each class in turn."""
    pool = [example for example in examples if example.label is not None] or list(examples)
    random.Random(0).shuffle(pool)
    seen: Counter[str | None] = Counter()

    def turn(example: Example) -> int:
        seen[example.label] += 1
        return seen[example.label]

    return sorted(pool, key=turn)[:count]


def _rung_alone(bundle: Bundle, at: int) -> Bundle:
    manifest = Manifest(name=bundle.manifest.name, labels=bundle.manifest.labels, rungs=(bundle.manifest.rungs[at],))
    return Bundle(manifest, (bundle.graphs[at],))


class _Comparison:
    """Compares preparations by their log-likelihood at their best temperature, which tells more than accuracy does."""

    def __init__(self, examples: Sequence[Example], truth: Indices, framing: Framing) -> None:
        self._examples, self._truth, self._framing = examples, truth, framing
        # Each class counts alike. Otherwise a model that is fed wrongly, and always gives the usual answer, could win.
        self._weights: Doubles = 1 / np.bincount(truth)[truth]

    def best(self, guess: _Tried) -> _Tried:
        from offramp.kinds.image.choices import other_fits, other_pixel_values

        note(f"Trying the usual preparations of images for {guess.model.manifest.name}, on {len(self._truth)} samples.")
        best = self._best_of(guess, other_pixel_values(guess.model), BETTER)
        return self._best_of(best, other_fits(best.model), BETTER_FIT)

    def check_cloud(self, cloud: Bundle) -> None:
        from offramp.kinds.image.choices import other_pixel_values

        guess = _Tried(cloud, self._logits(self._framing.runner(cloud), self._examples))
        best = self._best_of(guess, other_pixel_values(cloud), CLEARLY)
        if best.changes and self._accuracy(best) > self._accuracy(guess):
            raise OfframpError(
                f"--cloud: `import` guessed wrongly how to prepare images for {cloud.manifest.name}. It has "
                f"{self._accuracy(guess):.1%}, and would have {self._accuracy(best):.1%} with {best.changes[0]}. "
                "Mend it first, with `offramp calibrate CLOUD.bundle DATA`, and give the workers the result"
            )

    def outcome(self, guess: _Tried, best: _Tried, labelled: bool) -> str:
        if not best.changes:
            return "None of the usual others was better."
        return (
            f"It is now {'; '.join(best.changes)}. That took {'accuracy' if labelled else 'agreement'} from "
            f"{self._accuracy(guess):.1%} to {self._accuracy(best):.1%}, on the samples that chose it."
        )

    def _best_of(self, current: _Tried, others: Iterable[tuple[str, Bundle]], evidence: float) -> _Tried:
        best = current
        for change, model in others:
            runner = self._framing.runner(model)
            try:
                logits = self._logits(runner, self._examples[:FIRST_SAMPLES])
                if self._lead(logits, best.logits) < -CLEARLY:
                    continue
                if rest := self._examples[FIRST_SAMPLES:]:
                    logits = np.concatenate([logits, self._logits(runner, rest)])
            except BadSample:
                continue
            if self._lead(logits, best.logits) > 0 and self._lead(logits, current.logits) > evidence:
                best = _Tried(model, logits, (*current.changes, change))
        return best

    def _logits(self, runner: Runner, examples: Sequence[Example]) -> Logits:
        batches = (examples[at : at + BATCH] for at in range(0, len(examples), BATCH))
        logits = np.concatenate([runner.logits([example.data() for example in batch])[0] for batch in batches])
        if not np.isfinite(logits).all():
            raise BadSample("the model's scores are not finite")
        return logits

    def _lead(self, logits: Logits, others: Logits) -> float:
        """By how many standard errors `logits` are better than the same rows of `others`."""
        truth, weights = self._truth[: len(logits)], self._weights[: len(logits)]

        def likelihoods(rows: Logits) -> Doubles:
            rows = rows / (rows.std(axis=1).mean() or 1)  # so that large scores gain nothing by being large
            (power,), _ = fit_powers([rows], truth, weights, [1])
            return log(softmax(max(float(power), 0) * rows))[np.arange(len(truth)), truth].astype(float)

        gains = likelihoods(logits) - likelihoods(others[: len(logits)])
        mean = np.average(gains, weights=weights)
        return float(mean * weights.sum() / (np.linalg.norm((gains - mean) * weights) + 1e-9))

    def _accuracy(self, tried: _Tried) -> float:
        return float(np.mean(tried.logits.argmax(axis=1) == self._truth))
