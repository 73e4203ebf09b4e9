"""The verdict that `calibrate` and `evaluate` begin with: whether to deploy, what it will send, and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gateway.model.manifest import Manifest
from gateway.settings.pipeline import PipelineSettings
from offramp.calibration.figures import FEW_EXAMPLES, Figures
from offramp.calibration.scores import Scores
from offramp.report.words import listed, size

ONE_A_SECOND = 86_400  # samples a day
NEARLY_ALL = 0.9  # offloaded: the gateway's model then does almost nothing
MANY_UNFAMILIAR = 0.2
UNRELATED = 0.5  # two models that agree less often than this do not see the same things
ENOUGH_SAMPLES = 500  # with fewer, the safety margin costs many offloads
BETTER_THAN_GUESSING = 0.1  # of the way from always giving one answer to always being right
LOW_RECALL = 0.5
LARGE_LOSS = 0.03  # so far past the tolerance, a loss counts even where few groups make its interval wide
# A model with more classes than this is a general one, and no site shows all of them.
SITE_CLASSES = 50


@dataclass(frozen=True)
class Verdict:
    worth_deploying: bool | None  # None: DATA cannot tell
    lines: tuple[str, ...]  # the first gives the verdict and its reason


def verdict_of(
    manifest: Manifest, scores: Scores, figures: Figures, per_day: float | None, tolerance: float | None
) -> Verdict:
    """`per_day` is the number of samples, or None where their sizes are unknown. A fixed threshold has no tolerance."""
    missing = missing_classes(figures, manifest.labels)
    doubt = _cannot_tell(manifest, figures, missing)
    fault = next(_faults(manifest, scores, figures, tolerance), None)
    result = _result(manifest, figures, missing)
    if fault:
        worth, first, advice = False, [f"Not worth deploying as it is: {fault[0]}."], [f"What to do: {fault[1]}."]
    elif doubt:
        worth, first, advice = None, [f"Too early to say: {doubt[0]}."], [f"What to do: {doubt[1]}."]
    else:
        worth, first, advice = True, [f"Worth deploying: {result}."], list(_remarks(manifest, figures))
    return Verdict(worth, (*first, *advice, *([_daily(manifest, figures, per_day)] if per_day else [])))


def missing_classes(figures: Figures, labels: Sequence[str]) -> list[str]:
    """Those that no sample has, so that the figures say nothing about them."""
    present = {each.label for each in figures.recalls}
    return [label for at, label in enumerate(labels) if at not in present]


def top_name(manifest: Manifest) -> str:
    return "the cloud" if manifest.cloud else "the last exit"


def _cannot_tell(manifest: Manifest, figures: Figures, missing: Sequence[str]) -> tuple[str, str] | None:
    """Why DATA gives no verdict, and what to do."""
    classes = len(manifest.labels)
    if not figures.labelled and not manifest.cloud and len(manifest.rungs) == 1:
        return "with no labels and no cloud model, nothing checks the answers", "label DATA, or give --cloud"
    if missing and (classes <= SITE_CLASSES or len(figures.recalls) == 1):
        who = "DATA has" if figures.labelled else f"{top_name(manifest)} finds in DATA"
        return (
            f"{who} only {len(figures.recalls)} of the {classes:,} classes, so the figures below hold for no others",
            f"add samples of {listed(missing)}",
        )
    return None


def _faults(manifest: Manifest, scores: Scores, figures: Figures, tolerance: float | None) -> Iterator[tuple[str, str]]:
    """Each reason not to deploy, with what to do; the most basic first."""
    own_classes = "make models for your own classes, with `offramp teach` or `offramp train`"
    classes, top = len(figures.recalls), top_name(manifest)
    if figures.unfamiliar_share >= MANY_UNFAMILIAR:
        yield (
            f"{figures.unfamiliar_share:.0%} of the samples are unlike all that the gateway's model knows",
            "check that DATA has the right source and units, or calibrate again with some of these samples",
        )
    if figures.labelled and classes > 1 and figures.top_balanced_accuracy < 1 / classes + BETTER_THAN_GUESSING:
        yield (
            f"{top} is right on {figures.top_balanced_accuracy:.1%} of each class on average, "
            f"and guessing would get {1 / classes:.1%}",
            f"check that the labels and the model's input are right, add examples, or {own_classes}",
        )
    if figures.offload_share.value >= NEARLY_ALL:
        sent = f"{figures.offload_share.value:.0%} of the samples go to the cloud"
        local = scores.rungs[len(manifest.rungs) - 1].logits.argmax(axis=1)
        agreement = np.average(local == scores.rungs[-1].logits.argmax(axis=1), weights=scores.weights)
        sent += f", and the gateway's model agrees with the cloud's on {agreement:.1%}"
        if agreement < UNRELATED:
            yield sent, f"these models do not seem to know what is in DATA, so {own_classes}"
        elif tolerance is None:
            yield sent, "let more samples leave at the gateway, with another threshold or by calibrating"
        elif len(scores) < ENOUGH_SAMPLES:
            yield sent, f"calibrate on {ENOUGH_SAMPLES} samples or more, or widen --tolerance"
        else:
            yield sent, "widen --tolerance, or train the gateway's model on this DATA with `offramp train --teacher`"
    surely_lost = max(figures.loss.low, figures.loss.value - max(LARGE_LOSS, 3 / len(scores)))
    if tolerance is not None and surely_lost > tolerance:
        yield (
            f"it loses {figures.loss.value * 100:.1f} points against {top}, and the tolerance is {tolerance * 100:.2g}",
            "calibrate on more samples from this site, taken at different times",
        )


def _result(manifest: Manifest, figures: Figures, missing: Sequence[str]) -> str:
    top, accuracy = top_name(manifest), figures.accuracy.value
    if not figures.labelled:
        text = f"it agrees with {top} on {accuracy:.1%} of the samples"
    else:
        text = f"it is right on {accuracy:.1%} of the samples"
        text += f" ({top}: {figures.top_accuracy:.1%})" if manifest.cloud or len(manifest.rungs) > 1 else ""
        text += f", and on {figures.balanced_accuracy:.1%} of each class on average" if figures.skewed else ""
    if missing:
        text = f"on the {len(figures.recalls):,} of {len(manifest.labels):,} classes in DATA, {text}"
    return text + (f". It asks the cloud about {figures.offload_share.value:.0%} of them" if manifest.cloud else "")


def _daily(manifest: Manifest, figures: Figures, per_day: float) -> str:
    if not manifest.cloud:
        return "With no cloud model, it sends no samples."
    audited = PipelineSettings.model_fields["audit"].default * (1 - figures.offload_share.value)
    sent, everything = (figures.sent_bytes + audited * figures.top_sent_bytes, figures.top_sent_bytes)
    rate = "one sample a second" if per_day == ONE_A_SECOND else f"{per_day:,.0f} samples a day"
    return (
        f"At {rate} it will send about {size(sent * per_day)} a day, with audits. "
        f"Sending every sample would take {size(everything * per_day)}."
    )


def _remarks(manifest: Manifest, figures: Figures) -> Iterator[str]:
    if not figures.labelled:
        yield f"DATA has no labels, so this does not show that {top_name(manifest)} is right. Look at some answers."
    if figures.unfamiliar_share:
        fate = "go to the cloud" if manifest.cloud else 'end as "unknown"'
        yield f"{figures.unfamiliar_share:.1%} of the samples are unfamiliar, and {fate}. The figures include that."
    # Among a general model's many classes, a few examples that are all wrong come by chance.
    fewest = FEW_EXAMPLES if len(manifest.labels) > SITE_CLASSES else FEW_EXAMPLES / 3
    weak = [each for each in figures.recalls if each.recall < LOW_RECALL and each.examples >= fewest]
    if weak:
        names = listed([manifest.labels[each.label] for each in weak])
        yield f"But it misses most samples of {names}. If that matters, train with more examples first."
    if figures.offload_share.value and manifest.calibration and manifest.calibration.samples < ENOUGH_SAMPLES:
        yield f"With few samples the plan is careful. Calibrating on {ENOUGH_SAMPLES} or more usually sends less."
