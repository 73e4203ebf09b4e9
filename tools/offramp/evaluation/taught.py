"""`evaluate` for a taught bundle on pictures. They are one stream, since the gateway learns as it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from gateway.errors import BadSample, OfframpError
from gateway.inputs.batch import Arrival
from gateway.model.bundle import FINGERPRINT_BYTES, Bundle
from gateway.model.decision import Decision
from gateway.model.ladder import Rule
from gateway.model.manifest import Manifest
from gateway.mqtt.messages import Result
from gateway.observe.agreement import interval
from offramp.calibration.progress import note, progress
from offramp.calibration.scoring import label_indices
from offramp.calibration.summary import table
from offramp.data.example import Example
from offramp.data.framing import Framing
from offramp.data.spelling import without_wrong_guesses
from offramp.offline import OfflineGateway
from offramp.report.words import listed, size


@dataclass(frozen=True)
class Streamed:
    """What became of one picture. Classes are indices, and -1 is "unknown"."""

    result: Result
    sent_bytes: int
    edge: int  # the answer of a gateway that never has a link
    cloud: int | None
    truth: int | None

    @property
    def wanted(self) -> int | None:
        """The answer that counts as right: its label or, without one, the cloud's."""
        return self.cloud if self.truth is None else self.truth


class StreamFigures(msgspec.Struct, frozen=True):
    """Shares and accuracies are fractions. Without labels, accuracy is agreement with the cloud model."""

    model: str
    samples: int
    labelled: bool
    accuracy: float
    edge_accuracy: float
    cloud_accuracy: float | None
    offload_share: float  # audits too
    unfamiliar_share: float
    sent_bytes: float  # for each sample seen
    intervals: dict[str, tuple[float, float]]
    missing_classes: list[str]  # no picture has them, so the figures say nothing about them


def stream(
    bundle: Bundle, cloud: Bundle | None, examples: Sequence[Example], rule: Rule | None, framing: Framing
) -> list[Streamed]:
    """In the order of the files' names, whatever their folders. The examples that it was taught from are left out."""
    examples = without_wrong_guesses(examples, bundle.manifest.labels)
    examples = [example for example in examples if example.label is not None] or examples
    examples = sorted(examples, key=lambda example: example.file.name)
    truth = label_indices(examples, bundle.manifest.labels)
    if truth is None and cloud is None:
        raise OfframpError("DATA has no labels, so give the cloud model to compare with, in --cloud")
    known = {bundle.trained_on[at:][:FINGERPRINT_BYTES] for at in range(0, len(bundle.trained_on), FINGERPRINT_BYTES)}
    gateway, streamed, taught = OfflineGateway(bundle, cloud, rule, framing), [], 0
    unlinked = gateway.decider
    with progress("Classifying", len(examples)) as advance:
        for at, example in enumerate(examples):
            advance(1)
            try:
                if example.is_among(known):
                    taught += 1
                    continue
                outcome = gateway.classify(sample := example.sample())
                asked = outcome.result.decided_by == "cloud" and not outcome.result.is_unknown
                top = outcome.result.index if asked else gateway.cloud_class(sample)
            except (BadSample, OSError) as error:
                note(f"{example.file}: skipped: {getattr(error, 'strerror', None) or error}")
                continue
            (alone,) = unlinked.decide([Arrival(sample)])
            assert isinstance(alone, Decision)
            true_class = None if truth is None else int(truth[at])
            streamed.append(Streamed(outcome.result, outcome.sent_bytes, alone.result.index, top, true_class))
    if taught:
        note(f"Left out {taught:,} of the samples: the model was taught from them.")
    if not streamed:
        raise OfframpError("DATA has no sample that can be read and that the model was not taught from")
    return streamed


def stream_figures(manifest: Manifest, streamed: Sequence[Streamed]) -> StreamFigures:
    count, labelled = len(streamed), streamed[0].truth is not None
    wanted = np.array([each.wanted for each in streamed])
    right = int((wanted == [each.result.index for each in streamed]).sum())
    asked = sum(each.sent_bytes > 0 for each in streamed)
    return StreamFigures(
        manifest.name,
        count,
        labelled,
        right / count,
        float((wanted == [each.edge for each in streamed]).mean()),
        None if streamed[0].cloud is None else float((wanted == [each.cloud for each in streamed]).mean()),
        asked / count,
        sum(each.result.unfamiliar for each in streamed) / count,
        sum(each.sent_bytes for each in streamed) / count,
        {"accuracy": interval(right, count), "offload_share": interval(asked, count)},
        [label for at, label in enumerate(manifest.labels) if at not in wanted],
    )


def stream_lines(figures: StreamFigures, per_day: float) -> list[str]:
    low, high = figures.intervals["accuracy"]
    rows = [
        ["", "accuracy" if figures.labelled else "agreement with the cloud", "asked"],
        ["the gateway, learning", f"{figures.accuracy:.1%} ({low:.1%} to {high:.1%})", f"{figures.offload_share:.1%}"],
        ["with no link", f"{figures.edge_accuracy:.1%}", "0%"],
        *([["the cloud alone", f"{figures.cloud_accuracy:.1%}", "100%"]] if figures.cloud_accuracy is not None else []),
    ]
    return [
        *stream_notes(figures),
        f"{figures.model}, on {figures.samples:,} pictures as one stream:",
        *table(rows),
        f"{figures.unfamiliar_share:.1%} were unfamiliar. It sent {size(figures.sent_bytes)} for each picture seen.",
        f"That is {size(figures.sent_bytes * per_day)} for a day of {per_day:,.0f} pictures.",
    ]


def stream_notes(figures: StreamFigures) -> list[str]:
    missing = figures.missing_classes
    return [f"DATA has no picture of {listed(missing)}, so these figures hold only for the others."] if missing else []


def stream_records(streamed: Sequence[Streamed], labels: Sequence[str]) -> Iterator[dict[str, object]]:
    for each in streamed:
        truth = {} if each.truth is None else {"true_label": labels[each.truth]}
        yield msgspec.to_builtins(each.result) | {"sent_bytes": each.sent_bytes} | truth
