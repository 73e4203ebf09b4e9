"""What `calibrate` and `evaluate` print."""

from collections.abc import Iterator, Sequence

import click
import numpy as np

from gateway.model.ladder import softmax
from gateway.model.manifest import ALWAYS_LEAVE, NEVER_LEAVE, Calibration, Manifest
from offramp.calibration.calibrate import Calibrated
from offramp.calibration.figures import Figures
from offramp.calibration.guarantee import fewest_samples
from offramp.calibration.outcomes import FEW_EXAMPLES
from offramp.calibration.scores import Scores, all_rungs, climb, independent_units
from offramp.calibration.temperature import ece

NAMED_CLASSES = 5


def print_summary(done: Calibrated, plans: bool = False) -> None:
    manifest, scores = done.bundle.manifest, done.scores
    calibration = manifest.calibration
    assert calibration is not None
    aim = "" if calibration.labelled else " with no labels, so accuracy here is agreement with the top rung"
    lines = [*done.notes, f"Calibrated {manifest.name} on {len(scores):,} samples{aim}.", ""]
    lines += rung_lines(manifest, scores, calibration.plans[calibration.normal].thresholds)
    lines += ["", "What to expect, from samples that the thresholds were not fitted to (95% intervals):"]
    lines += figure_lines(done.expected, manifest)
    lines += _guarantee_lines(done, calibration)
    lines += class_lines(done.expected, manifest.labels)
    cheapest = calibration.plans[-1]
    if plans:
        lines += ["", *_plan_lines(calibration)]
    elif len(calibration.plans) > 1:
        most = calibration.plans[0].accuracy
        lines += ["", f"Kept {len(calibration.plans)} plans, from {most:.1%} accuracy down to {cheapest.accuracy:.1%}."]
    click.echo("\n".join(lines))


def rung_names(manifest: Manifest) -> list[str]:
    copies = [rung.copy for rung in manifest.cloud.rungs] if manifest.cloud else []
    local = [f"exit {number}" for number in range(1, len(manifest.rungs) + 1)]
    return local + [f"cloud, {f'{copy.format} {copy.quality}' if copy else 'original'}" for copy in copies]


def size(count: float) -> str:
    return f"{count / 1e3:.1f} kB" if count >= 1000 else f"{count:.0f} B"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def rung_lines(manifest: Manifest, scores: Scores, thresholds: Sequence[float]) -> list[str]:
    rows = [("rung", "accuracy", "temperature", "blend", "ECE before", "ECE after", "threshold")]
    rungs, truth, weights = all_rungs(manifest), scores.truth, scores.weights
    for at, (name, after) in enumerate(zip(rung_names(manifest), climb(rungs, scores, thresholds), strict=True)):
        errors = [f"{ece(each, truth, weights):.1%}" for each in (softmax(scores.rungs[at].logits), after)]
        if scores.labels is None and at == len(rungs) - 1:
            errors = ["-", "-"]
        accuracy = np.average(after.argmax(axis=1) == truth, weights=weights)
        fitted = (f"{rungs[at].temperature:.2f}", f"{rungs[at].blend:.2f}" if rungs[at].blend else "-")
        rows.append((name, f"{accuracy:.1%}", *fitted, *errors, threshold_text(thresholds[at])))
    return table(rows)


def threshold_text(threshold: float) -> str:
    return {ALWAYS_LEAVE: "all leave", NEVER_LEAVE: "none leave"}.get(threshold, f"{threshold:.3f}")


def figure_lines(figures: Figures, manifest: Manifest) -> list[str]:
    top = "the cloud" if manifest.cloud else "the last exit"
    accuracy, loss, share = figures.accuracy, figures.loss, figures.offload_share
    rows = {
        "accuracy": f"{accuracy.value:.1%} ({accuracy.low:.1%} to {accuracy.high:.1%}); {top} has "
        f"{figures.top_accuracy:.1%}",
        "loss": f"{loss.value * 100:.1f} points ({loss.low * 100:.1f} to {loss.high * 100:.1f})",
    }
    if figures.skewed:
        rows["balanced"] = f"{figures.balanced_accuracy:.1%}; {top} has {figures.top_balanced_accuracy:.1%}"
    if manifest.cloud:
        rows["offloaded"] = f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"
        rows["sent"] = f"{size(figures.sent_bytes)} a sample, against {size(figures.top_sent_bytes)} for sending all"
    rows["model time"] = f"{figures.compute_ms:.3g} ms a sample, against {figures.full_compute_ms:.3g} ms for all exits"
    shares = zip(rung_names(manifest), figures.exit_shares, strict=True)
    rows["leave at"] = "; ".join(f"{name}: {share:.0%}" for name, share in shares)
    return [f"  {name:<11} {text}" for name, text in rows.items()]


def class_lines(figures: Figures, labels: Sequence[str]) -> Iterator[str]:
    measured = [each for each in figures.recalls if each.examples >= FEW_EXAMPLES]
    if worst := (measured or figures.recalls)[:NAMED_CLASSES]:
        rows = [
            (labels[each.label], f"{each.recall:.0%}", f"{each.top_recall:.0%}", f"{each.examples:,}") for each in worst
        ]
        yield from ["", *table([("worst classes", "recall", "top rung's", "examples"), *rows])]
    counts = dict.fromkeys(range(len(labels)), 0) | {each.label: each.examples for each in figures.recalls}
    # Those that occur come first: a site often shows only a few of a model's classes.
    if few := sorted((at for at in counts if counts[at] < FEW_EXAMPLES), key=lambda at: counts[at] == 0):
        named = ", ".join(f"{labels[at]} ({counts[at]})" for at in few[: 2 * NAMED_CLASSES])
        more = f" and {len(few) - 2 * NAMED_CLASSES:,} more" if len(few) > 2 * NAMED_CLASSES else ""
        yield from ["", f"Too few examples (under {FEW_EXAMPLES}) to judge the recall of: {named}{more}."]


def _guarantee_lines(done: Calibrated, calibration: Calibration) -> list[str]:
    goal = done.goal
    if goal.guarantee is None:
        return []
    promise = f"a loss of at most {goal.tolerance * 100:g} points with probability {goal.guarantee:g}"
    if calibration.guarantee is not None:
        return ["", f"The normal plan guarantees {promise}, on data like this."]
    units = independent_units(done.scores.groups).max() + 1
    what = "samples" if units == len(done.scores) else "groups"
    return [
        "",
        f"Too little data to guarantee {promise}: the normal plan takes every sample to the top rung.",
        f"DATA has {units:,} {what}. It takes at least {fewest_samples(goal):,}, and more where the models often "
        "disagree or classes are rare. Add data, widen --tolerance, or leave out --guarantee.",
    ]


def _plan_lines(calibration: Calibration) -> list[str]:
    rows = [
        (
            "normal" if at == calibration.normal else "",
            *(f"{plan.accuracy:.1%}", f"{plan.offload_share:.1%}", size(plan.sent_bytes), f"{plan.compute_ms:.3g} ms"),
        )
        for at, plan in enumerate(calibration.plans)
    ]
    return table([("plan", "accuracy", "offloaded", "sent", "model time"), *rows])
