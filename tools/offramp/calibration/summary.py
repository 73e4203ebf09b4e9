"""What `calibrate` and `evaluate` print."""

from collections.abc import Iterator, Sequence

import click

from gateway.model.manifest import ALWAYS_LEAVE, NEVER_LEAVE, Calibration, Manifest, Plan
from offramp.calibration.calibrate import Calibrated
from offramp.calibration.figures import FEW_EXAMPLES, Figures
from offramp.calibration.guarantee import fewest_samples
from offramp.calibration.reliability import RungFigures, rung_figures, rung_names
from offramp.calibration.scores import all_rungs, independent_units
from offramp.calibration.verdict import ONE_A_SECOND, top_name, verdict_of
from offramp.report.words import size

NAMED_CLASSES = 5


def print_summary(done: Calibrated, plans: bool = False, per_day: float = ONE_A_SECOND) -> None:
    manifest, scores = done.bundle.manifest, done.scores
    calibration = manifest.calibration
    assert calibration is not None
    thresholds = calibration.plans[calibration.normal].thresholds
    aim = "" if calibration.labelled else f" with no labels, so all figures are agreement with {top_name(manifest)}"
    lines = [*verdict_of(manifest, scores, done.expected, per_day, calibration.tolerance or None).lines, ""]
    lines += [*done.notes, f"Calibrated {manifest.name} on {len(scores):,} samples{aim}.", ""]
    lines += rung_lines(rung_figures(all_rungs(manifest), scores), thresholds, calibration.labelled)
    lines += ["", "What to expect, from samples that the thresholds were not fitted to (95% intervals):"]
    lines += figure_lines(done.expected, manifest)
    lines += _guarantee_lines(done, calibration)
    lines += class_lines(done.expected, manifest.labels)
    quality = done.expected.quality
    if plans:
        lines += ["", *table(plan_rows(calibration.plans, calibration.normal, quality))]
    elif len(calibration.plans) > 1:
        most, least = calibration.plans[0].accuracy, calibration.plans[-1].accuracy
        lines += ["", f"Kept {len(calibration.plans)} plans, from {most:.1%} {quality} down to {least:.1%}."]
    click.echo("\n".join(lines))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def rung_lines(rungs: Sequence[RungFigures], thresholds: Sequence[float], labelled: bool) -> list[str]:
    quality = "accuracy" if labelled else "agreement"
    rows = [("rung", quality, "temperature", "blend", "ECE before", "ECE after", "threshold")]
    for rung, threshold in zip(rungs, thresholds, strict=True):
        judged = labelled or rung is not rungs[-1]
        shares = rung.accuracy, rung.before.ece, rung.after.ece
        right, before, after = (f"{share:.1%}" if judged else "-" for share in shares)
        fitted = (f"{rung.temperature:.2f}", f"{rung.blend:.2f}" if rung.blend else "-")
        rows.append((rung.name, right, *fitted, before, after, threshold_text(threshold)))
    return table(rows)


def threshold_text(threshold: float) -> str:
    return {ALWAYS_LEAVE: "all leave", NEVER_LEAVE: "none leave"}.get(threshold, f"{threshold:.3f}")


def figure_lines(figures: Figures, manifest: Manifest, costs_known: bool = True) -> list[str]:
    top, accuracy, loss, share = top_name(manifest), figures.accuracy, figures.loss, figures.offload_share
    measured = f"{accuracy.value:.1%} ({accuracy.low:.1%} to {accuracy.high:.1%})"
    if figures.labelled:
        rows = {
            "accuracy": f"{measured}; {top} has {figures.top_accuracy:.1%}",
            "loss": f"{loss.value * 100:.1f} points ({loss.low * 100:.1f} to {loss.high * 100:.1f})",
        }
    else:
        rows = {"agreement": f"{measured} with {top}, of the final answers"}
    if len(figures.recalls) < len(manifest.labels):
        rows[figures.quality] += f"; on only {len(figures.recalls):,} of the {len(manifest.labels):,} classes"
    if figures.skewed:
        rows["balanced"] = f"{figures.balanced_accuracy:.1%}"
        rows["balanced"] += f"; {top} has {figures.top_balanced_accuracy:.1%}" if figures.labelled else ""
    if manifest.cloud:
        rows["offloaded"] = f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"
    if manifest.cloud and costs_known:
        rows["sent"] = f"{size(figures.sent_bytes)} a sample, against {size(figures.top_sent_bytes)} for sending all"
    if costs_known:
        spent, most = figures.compute_ms, figures.full_compute_ms
        rows["model time"] = f"{spent:.3g} ms a sample, against {most:.3g} ms for all exits"
    shares = zip(rung_names(all_rungs(manifest)), figures.exit_shares, strict=True)
    rows["leave at"] = "; ".join(f"{name}: {share:.0%}" for name, share in shares)
    return [f"  {name:<11} {text}" for name, text in rows.items()]


def worst_class_rows(figures: Figures, labels: Sequence[str], count: int) -> list[tuple[str, ...]]:
    """No class is left out for having few examples. But one wrong of one shows less than nine wrong of nine."""
    worst = sorted(figures.recalls, key=lambda each: (each.recall * each.examples + 1) / (each.examples + 1))[:count]
    rows = [
        (
            labels[each.label],
            f"{each.recall:.0%}",
            *([f"{each.top_recall:.0%}"] if figures.labelled else []),
            f"{each.examples:,}",
        )
        for each in sorted(worst, key=lambda each: each.recall)
    ]
    return [("class", *(("recall", "top rung's recall") if figures.labelled else ("agreement",)), "examples"), *rows]


def class_lines(figures: Figures, labels: Sequence[str]) -> Iterator[str]:
    yield from ["", "The worst classes:", *table(worst_class_rows(figures, labels, NAMED_CLASSES))]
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


def plan_rows(plans: Sequence[Plan], normal: int, quality: str) -> list[tuple[str, ...]]:
    rows = [
        (
            f"{at + 1} (normal)" if at == normal else f"{at + 1}",
            *(f"{plan.accuracy:.1%}", f"{plan.offload_share:.1%}", size(plan.sent_bytes), f"{plan.compute_ms:.3g} ms"),
        )
        for at, plan in enumerate(plans)
    ]
    return [("plan", quality, "offloaded", "sent", "model time"), *rows]
