"""Runs the models over DATA, on every core, holding only the samples that are being scored."""

import difflib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from cloud_worker.models import Model
from gateway.errors import BadSample, OfframpError, UsageError
from gateway.inputs.sample import Copy
from gateway.model.bundle import FINGERPRINT_BYTES, Bundle
from gateway.model.condensed import as_replied
from gateway.model.ladder import Logits, Mask
from gateway.model.route import cloud_payload
from gateway.settings.runtime import cores
from offramp.calibration.progress import note, progress
from offramp.calibration.scores import Indices, RungScores, Scores
from offramp.data.example import Example
from offramp.data.framing import AS_STORED, Framing
from offramp.data.spelling import class_indices, label_key, without_wrong_guesses
from offramp.kinds import kind_for

PACKET_LIMIT_BYTES = 2_000_000  # what a gateway's uplink takes by default
MAX_BATCH = 64  # a model with a tiny input may still be given large files

# For a batch of samples: each rung's logits, the bytes sent for each sample, and whether each is unfamiliar.
Scored = list[tuple[Logits, Sequence[int], Mask]]


@dataclass(frozen=True)
class ScoredData:
    examples: list[Example]  # those that were scored
    scores: Scores
    notes: tuple[str, ...]  # what was left out

    def samples(self, count: int) -> list[bytes]:
        """At most this many, from all through the data."""
        return [example.data() for example in self.examples[:: math.ceil(len(self.examples) / count)]]


class Scorer:
    """A bundle and its cloud model, run as a gateway and a worker would run them."""

    def __init__(self, bundle: Bundle, cloud: Bundle | None = None, framing: Framing = AS_STORED) -> None:
        if cloud:
            check_pair(bundle, cloud)
        self._labels = bundle.manifest.labels
        self._trained_on = {
            model.trained_on[at : at + FINGERPRINT_BYTES]
            for model in filter(None, (bundle, cloud))
            for at in range(0, len(model.trained_on), FINGERPRINT_BYTES)
        }
        self.gateway = framing.runner(bundle)
        self._worker = Model(cloud) if cloud else None
        self._cloud_input = framing.of((bundle.manifest.cloud or cloud.manifest).input) if cloud else None
        runners = [self.gateway, self._worker.runner] if self._worker else [self.gateway]
        self._batch = min(MAX_BATCH, *(runner.batch_size for runner in runners))

    def score(self, examples: Sequence[Example], copies: Sequence[Copy] = ()) -> ScoredData:
        """Every rung's scores, for those examples that can be read and that neither model was trained on."""
        examples = without_wrong_guesses(examples, self._labels)
        labelled = [example for example in examples if example.label is not None] or examples
        label_indices(labelled, self._labels)  # a wrong label fails before the long wait
        unseen = [example for example in labelled if not self._was_trained_on(example)]
        if labelled and not unseen:
            raise OfframpError(f"the models were trained on all {len(labelled):,} samples; give others")

        def every_rung(samples: Sequence[bytes]) -> Scored:
            outputs = self.gateway.outputs(samples)
            unfamiliar = self.gateway.unfamiliar(outputs)
            local: Scored = [(each.logits, [0] * len(samples), unfamiliar) for each in outputs]
            return local + [rung for copy in (*copies, None) if self._worker for rung in self._ask(copy, samples)]

        read, rungs = self._each(unseen, every_rung, "Scoring")
        kept = [example for example, good in zip(unseen, read, strict=True) if good]
        if not kept:
            raise OfframpError("DATA has no sample that can be read")
        numbers: dict[object, int] = {}
        groups = [numbers.setdefault(example.group or at, len(numbers)) for at, example in enumerate(kept)]
        weights = np.array([example.weight for example in kept], float)
        left_out = {
            "they have no label": len(examples) - len(labelled),
            "a model was trained on them": len(labelled) - len(unseen),
            "they could not be read": len(unseen) - len(kept),
        }
        scores = Scores(rungs, label_indices(kept, self._labels), weights / weights.mean(), np.array(groups))
        notes = (f"Left out {count:,} of the samples: {why}." for why, count in left_out.items() if count)
        return ScoredData(kept, scores, tuple(notes))

    def score_copy(self, examples: Sequence[Example], copy: Copy) -> RungScores:
        """The cloud's scores for a small copy of each of these examples, which have all been read before."""
        read, rungs = self._each(examples, partial(self._ask, copy), f"Trying {copy.format} {copy.quality}")
        if not all(read):
            raise OfframpError("a file of DATA changed while it was being scored; try again")
        return rungs[0]

    def _was_trained_on(self, example: Example) -> bool:
        try:
            return bool(self._trained_on) and example.is_among(self._trained_on)
        except (BadSample, OSError):
            return False  # scoring names it

    def _ask(self, copy: Copy | None, samples: Sequence[bytes]) -> Scored:
        assert self._worker and self._cloud_input
        inputs = self.gateway.input, self._cloud_input
        sent = [cloud_payload(data, *inputs, copy, PACKET_LIMIT_BYTES) for data in samples]
        logits, unfamiliar = self._worker.logits(sent)
        return [(as_replied(_finite(logits)), [len(data) for data in sent], unfamiliar)]

    def _each(
        self, examples: Sequence[Example], job: Callable[[Sequence[bytes]], Scored], title: str
    ) -> tuple[list[bool], tuple[RungScores, ...]]:
        """Which examples could be read, and the rungs' scores for those."""

        def attempt(batch: Sequence[Example]) -> tuple[list[bool], list[Scored]]:
            try:
                scored = job([example.data() for example in batch])
                return [True] * len(batch), [[(_finite(logits), sizes, marks) for logits, sizes, marks in scored]]
            except (BadSample, OSError) as error:
                if len(batch) == 1:
                    row = "" if batch[0].row is None else f", row {batch[0].row}"
                    note(f"{batch[0].file}{row}: skipped: {getattr(error, 'strerror', None) or error}")
                    return [False], []
            singly = [attempt([example]) for example in batch]
            return [good for (good,), _ in singly], [part for _, parts in singly for part in parts]

        read: list[bool] = []
        parts: list[Scored] = []
        batches = [examples[at : at + self._batch] for at in range(0, len(examples), self._batch)]
        with ThreadPoolExecutor(cores()) as pool, progress(title, len(examples)) as advance:
            for good, scored in pool.map(attempt, batches):
                read += good
                parts += scored
                advance(len(good))
        joined = (map(np.concatenate, zip(*rung, strict=True)) for rung in zip(*parts, strict=True))
        return read, tuple(RungScores(logits, sizes * 1.0, marks) for logits, sizes, marks in joined)


def _finite(logits: Logits) -> Logits:
    if not np.isfinite(logits).all():
        raise BadSample("the model's scores for it are not finite")
    return logits


def check_pair(bundle: Bundle, cloud: Bundle) -> None:
    ours, theirs = bundle.manifest, cloud.manifest
    kind, cloud_kind = kind_for(ours.input), kind_for(theirs.input)
    if kind is not cloud_kind:
        raise UsageError(f"--cloud: {theirs.name} takes {cloud_kind.name} input, not {kind.name}")
    if mismatch := kind.cloud_mismatch(ours.name, ours.input, theirs.name, theirs.input):
        raise UsageError(f"--cloud: {mismatch}")
    if ours.labels != theirs.labels:
        pairs = zip(ours.labels, theirs.labels, strict=False)
        difference = next(
            (f'class {at} is "{other}", not "{own}"' for at, (own, other) in enumerate(pairs) if own != other),
            f"it has {len(theirs.labels)} classes, not {len(ours.labels)}",
        )
        raise UsageError(f"--cloud: {theirs.name} needs the labels of {ours.name}, in the same order: {difference}")


def label_indices(examples: Sequence[Example], labels: Sequence[str]) -> Indices | None:
    """Each example's class, from a name or an index; None where they have no labels."""
    if not examples or examples[0].label is None:
        return None
    given = {example.label or "": example for example in reversed(examples)}
    classes = class_indices(labels)
    # Where the names are themselves numbers, reading an unknown one as an index would be a guess.
    by_index = not any(label.isdecimal() and int(label) != at for at, label in enumerate(labels))
    for label, example in given.items():
        key = label_key(label)
        if key in classes:
            classes.setdefault(label, classes[key])
        elif by_index and key.isdecimal() and int(key) < len(labels):
            classes[label] = int(key)
        if label not in classes:
            close = difflib.get_close_matches(label.lower(), labels, 1)
            known = ", ".join(labels[:8]) + (", ..." if len(labels) > 8 else "")
            advice = f'did you mean "{close[0]}"?' if close else f"its {len(labels)} classes are {known}"
            raise UsageError(f'{example.file}: "{label}" is not a class of the model; {advice}')
    return np.array([classes[example.label or ""] for example in examples])
