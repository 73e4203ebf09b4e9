"""Fits the test for unfamiliar samples to the signatures of known ones."""

import dataclasses
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec.structs import replace

from gateway.model.bundle import Bundle
from gateway.model.familiar import Familiar
from gateway.model.matrix import Floats, matrix
from gateway.settings.runtime import cores
from offramp.calibration.scores import Indices
from offramp.data.example import Example
from offramp.data.framing import AS_STORED, Framing
from offramp.kinds import kind_for

FEWEST_SAMPLES = 8
MOST_SAMPLES = 1000
MOST_AXES = 64
FOLDS = 5
LEAST_DEVIATION = 0.1  # of the mean deviation; a number that hardly varies must not decide alone
LEAST_VARIANCE = 0.1  # along any axis, as a share of the mean
# The limit is a multiple of the distance that most known samples are within, and most of each class too.
QUANTILE, CLASS_QUANTILE = 0.97, 0.85
MARGIN = 1.5
SMALLEST_LIMIT = 1e-3  # where all known samples are the same, rounding must not make them unfamiliar


def with_familiar(
    bundle: Bundle, examples: Sequence[Example], groups: Sequence[Hashable], framing: Framing = AS_STORED
) -> Bundle:
    """The bundle with a test on its first rung, which every sample runs. All the examples must be readable.

    A trained bundle keeps the test that its training data gave it, with a limit wide enough for these examples too.
    """
    rows, kind = _spread_over_classes(examples), kind_for(bundle.manifest.input)
    signatures, classes = _run_first_rung(bundle, [examples[row] for row in rows], framing)
    if bundle.trained_on and bundle.familiar and (known := bundle.familiar[0]):
        limit = kind.unfamiliar_margin * _usual_distance(known.distances(signatures), classes)
        test: Familiar | None = replace(known, limit=max(known.limit, limit))
    else:
        test = fit_familiar(signatures, classes, [groups[row] for row in rows], kind.unfamiliar_margin)
        test = test and replace(test, limit=max(test.limit, kind.familiar_share * signatures.shape[1]))
    return dataclasses.replace(bundle, familiar=(test, *(None,) * (len(bundle.graphs) - 1)) if test else ())


def fit_familiar(
    signatures: Floats, classes: Indices, groups: Sequence[Hashable], margin: float = MARGIN
) -> Familiar | None:
    """The limit comes from each sample's distance when its whole group is left out. None if there are too few."""
    if len(signatures) < FEWEST_SAMPLES or not np.isfinite(signatures).all():
        return None
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    folds = np.array([numbers[group] for group in groups]) % FOLDS
    for each in np.unique(classes):
        if len(set(folds[classes == each])) == 1:  # leaving out a whole class would show how far a new class is
            own = np.flatnonzero(classes == each)
            folds[own] = (folds[own] + np.arange(len(own)) * FOLDS // len(own)) % FOLDS
    if len(set(folds)) == 1:
        folds = np.arange(len(folds)) % FOLDS
    left_out = np.empty(len(folds), np.float32)
    for fold in np.unique(folds):
        left_out[folds == fold] = _shape(signatures[folds != fold]).distances(signatures[folds == fold])
    return replace(_shape(signatures), limit=max(margin * _usual_distance(left_out, classes), SMALLEST_LIMIT))


def _usual_distance(distances: Floats, classes: Indices) -> float:
    """A rare class that is unlike the others, as a fault often is, must not be taken for unfamiliar."""
    names, counts = np.unique(classes, return_counts=True)
    of_classes = (np.quantile(distances[classes == each], CLASS_QUANTILE) for each in names[counts > 2])
    return float(max([np.quantile(distances, QUANTILE), *of_classes]))


def _shape(signatures: Floats) -> Familiar:
    rows = signatures.astype(np.float64)
    centre, deviations = rows.mean(axis=0), rows.std(axis=0)
    scale = 1 / (deviations + LEAST_DEVIATION * deviations.mean() + 1e-5 * np.abs(centre).mean() + 1e-9)
    _, singular_values, axes = np.linalg.svd(((rows - centre) * scale).astype(np.float32), full_matrices=False)
    variances = singular_values.astype(np.float64) ** 2 / len(rows)
    rest = max(LEAST_VARIANCE * variances.sum() / rows.shape[1], variances[MOST_AXES:].max(initial=1e-9))
    discounts = np.sqrt(variances / (variances + rest))[:MOST_AXES]
    return Familiar(matrix(centre), matrix(scale), matrix(axes[:MOST_AXES].T * discounts), 0.0)


def _spread_over_classes(examples: Sequence[Example]) -> list[int]:
    """At most `MOST_SAMPLES` rows, taken from each label in turn."""
    taken: dict[str | None, int] = {}
    turns = []
    for row in np.random.default_rng(0).permutation(len(examples)).tolist():
        taken[examples[row].label] = turn = taken.get(examples[row].label, 0) + 1
        turns.append((turn, row))
    return sorted(row for _, row in sorted(turns)[:MOST_SAMPLES])


def _run_first_rung(bundle: Bundle, examples: Sequence[Example], framing: Framing) -> tuple[Floats, Indices]:
    """Each example's signature, and its class: by its label if it has one, or else by the model's answer."""
    runner = framing.runner(bundle)

    def run(example: Example) -> tuple[Floats, str]:
        outputs = runner.run_rung(0, runner.input.decode(example.data())[None])
        return outputs.signature[0], example.label or str(outputs.logits.argmax())

    with ThreadPoolExecutor(cores()) as pool:
        signatures, labels = zip(*pool.map(run, examples), strict=True)
    return np.stack(signatures), np.unique(labels, return_inverse=True)[1]
