"""An evaluation, as one HTML page."""

from collections.abc import Iterator, Mapping

import numpy as np

from offramp.calibration.figures import FEW_EXAMPLES
from offramp.calibration.reliability import RungFigures
from offramp.calibration.summary import plan_rows, threshold_text, worst_class_rows
from offramp.calibration.verdict import missing_classes, top_name
from offramp.evaluation.evaluate import Evaluation
from offramp.evaluation.subjects import for_rungs
from offramp.evaluation.text import at_equal_offload, at_equal_threshold, title
from offramp.report.charts import ChartAxis, Series, chart, stacked_bars
from offramp.report.page import Html, Tile, card, facts, finding, notes, page, remark, section, table, tiles
from offramp.report.words import counted, duration, listed, size

SHOWN_CLASSES = 20
WORST_CLASSES = 10
BASELINE_COLOURS = {"entropy": "c2", "uncalibrated_margin": "c3", "calibrated_margin": "c1"}
TONES = {True: "good", None: "unsure", False: "bad"}
WHOLE = (0, 0.2, 0.4, 0.6, 0.8, 1)


def report_of(evaluation: Evaluation, given: Mapping[str, str], *more: Html) -> str:
    """`given` names the files and options of the command."""
    subject, verdict, quality = evaluation.subject, evaluation.verdict, evaluation.figures.quality
    manifest = subject.manifest
    cloud = f", offloading to {manifest.cloud.name}" if manifest.cloud and subject.examples else ""
    drawn = evaluation.rungs if subject.scores.labels is not None else evaluation.rungs[:-1]
    return page(
        manifest.name,
        f"The {subject.rule.name} plan on {len(subject.scores):,} samples{cloud}. Intervals are at 95%.",
        finding(verdict.lines[0], verdict.lines[1:], TONES[verdict.worth_deploying]),
        tiles(_headlines(evaluation)),
        notes(evaluation.notes),
        facts([*given.items(), *_settings(evaluation)]),
        section(
            f"What {quality} costs",
            "Higher and further left is better. Each dot is one of the bundle's plans, which a gateway moves between. "
            "The baselines run every local rung, and send the original when the last is unsure.",
            _trade_offs(evaluation),
        ),
        section(
            "Whether confidence can be trusted",
            "On the diagonal, 80% of the answers that are given with 80% confidence hold. The expected calibration "
            "error (ECE) is the mean distance from it. Larger dots hold more samples.",
            (_reliability(rung, quality) for rung in drawn),
        ),
        section("Classes", "Where the commonest classes leave the ladder, and what goes wrong.", _classes(evaluation)),
        *more,
    )


def _headlines(evaluation: Evaluation) -> Iterator[Tile]:
    figures, subject = evaluation.figures, evaluation.subject
    accuracy, loss, share = figures.accuracy, figures.loss, figures.offload_share
    top, classes = top_name(subject.manifest), len(subject.manifest.labels)
    name = "Accuracy" if figures.labelled else f"Agreement with {top}"
    name += f", on {len(figures.recalls):,} of {classes:,} classes" if len(figures.recalls) < classes else ""
    yield Tile(name, f"{accuracy.value:.1%}", f"{accuracy.low:.1%} to {accuracy.high:.1%}")
    if figures.labelled:
        yield Tile(f"Points below {top}", f"{loss.value * 100:.1f}", f"{loss.low * 100:.1f} to {loss.high * 100:.1f}")
    if figures.skewed:
        reference = f"{top} has {figures.top_balanced_accuracy:.1%}" if figures.labelled else "the mean of the classes"
        yield Tile(f"Balanced {figures.quality}", f"{figures.balanced_accuracy:.1%}", reference)
    if subject.manifest.cloud:
        yield Tile("Offloaded", f"{share.value:.1%}", f"{share.low:.1%} to {share.high:.1%}")
    if subject.manifest.cloud and subject.examples:
        yield Tile("Sent for each sample", size(figures.sent_bytes), f"{size(figures.top_sent_bytes)} for sending all")
    if subject.examples:
        spent, most = duration(figures.compute_ms / 1000), duration(figures.full_compute_ms / 1000)
        yield Tile("Model time", spent, f"{most} for all exits")


def _settings(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    subject = evaluation.subject
    rule, calibration = subject.rule, subject.manifest.calibration
    if subject.hash:
        yield "Model", f"{subject.manifest.name}@{subject.hash[:8]}"
    if subject.threshold is None:
        pairs = zip(evaluation.rungs, for_rungs(rule.thresholds, len(evaluation.rungs)), strict=True)
        thresholds = "; ".join(f"{rung.name}: {threshold_text(threshold)}" for rung, threshold in pairs)
    else:
        thresholds = ", ".join(f"{each:g}" for each in np.atleast_1d(subject.threshold)) + ", given with --threshold"
    yield "Thresholds", thresholds
    yield "Measure", rule.measure
    if calibration is None:
        yield "Tolerance", "none, since the bundle is not calibrated"
        return
    promise = f"with probability {calibration.guarantee:g}" if calibration.guarantee else "on average"
    tolerance = f"{calibration.tolerance * 100:.3g} points {promise}" if calibration.tolerance else "none"
    yield "Tolerance", tolerance + ("" if subject.threshold is None else ", for the normal plan only")
    yield "Calibrated on", counted(calibration.samples, "sample") + ("" if calibration.labelled else ", with no labels")


def _trade_offs(evaluation: Evaluation) -> Iterator[Html]:
    subject, figures, accuracy = evaluation.subject, evaluation.figures, ChartAxis(evaluation.figures.quality)
    quality = figures.quality.capitalize()

    def ladder(cost: str, in_force: float) -> list[Series]:
        plans = [(getattr(plan, cost), plan.accuracy) for plan in evaluation.plans]
        ring = Series(f"{subject.rule.name} plan", [(in_force, figures.accuracy.value)], "ink", "ring")
        return [Series("plans", plans, "c0", "dots"), ring] if plans else [ring]

    def compared(cost: str, most: float) -> list[Series]:
        ends = (("all edge", evaluation.edge, "c6"), ("all cloud", evaluation.rungs[-1], "ink"))
        return [
            Series(name, [(0, rung.accuracy), (most, rung.accuracy)], tone, "dashed") for name, rung, tone in ends
        ] + [
            Series(title(name), [(getattr(at, cost), at.accuracy) for at in each.curve], BASELINE_COLOURS[name])
            for name, each in evaluation.baselines.items()
        ]

    if evaluation.baselines:
        series = compared("offload_share", 1) + ladder("offload_share", figures.offload_share.value)
        yield card("Against offload", chart(ChartAxis("samples offloaded"), accuracy, series))
    if evaluation.baselines and subject.examples:
        series = compared("sent_bytes", figures.top_sent_bytes) + ladder("sent_bytes", figures.sent_bytes)
        yield card("Against bytes", chart(ChartAxis("sent for each sample", size), accuracy, series))
    if subject.examples:
        spent = np.cumsum(evaluation.decisions.outcomes.cost_ms).tolist()
        alone = [(cost, rung.accuracy) for cost, rung in zip(spent, evaluation.rungs, strict=False)]
        series = [Series("one exit for all", alone, "c1", "dots"), Series("", alone, "c1", "dashed")]
        series += [Series("", [(0, figures.top_accuracy), (spent[-1], figures.top_accuracy)], "ink", "dashed")]
        axis = ChartAxis("model time for each sample", lambda ms: duration(ms / 1000))
        yield card("Against compute", chart(axis, accuracy, series + ladder("compute_ms", figures.compute_ms)))
    if evaluation.baselines:
        series = [
            Series(title(name), [(at.threshold or 0, at.accuracy) for at in each.at_threshold], BASELINE_COLOURS[name])
            for name, each in evaluation.baselines.items()
        ]
        yield card(
            "The baselines against their threshold", chart(ChartAxis("threshold", "{:g}".format), accuracy, series)
        )
        yield card(f"{quality} at equal offload", table(at_equal_offload(evaluation)))
        yield card(f"{quality} (and offload) at equal threshold", table(at_equal_threshold(evaluation)))
    if subject.examples and subject.manifest.calibration:
        rows = plan_rows(evaluation.plans, subject.manifest.calibration.normal, figures.quality)
        yield card("Plans", table(rows), wide=bool(evaluation.baselines))


def _reliability(rung: RungFigures, quality: str) -> Html:
    series = [Series("", [(0, 0), (1, 1)], "c6", "dashed")]
    for when, each, colour in (("before", rung.before, "c1"), ("after", rung.after, "c0")):
        points = list(zip(each.confidences, each.accuracies, strict=True))
        radii = [2 + 11 * share**0.5 for share in each.shares]
        series += [Series("", points, colour), Series(f"{when}: ECE {each.ece:.1%}", points, colour, "dots", radii)]
    caption = f"{rung.name.capitalize()}: {rung.accuracy:.1%} {quality}, temperature {rung.temperature:.2f}"
    return card(caption, chart(ChartAxis("confidence", ticks=WHOLE), ChartAxis(quality, ticks=WHOLE), series))


def _classes(evaluation: Evaluation) -> Iterator[Html]:
    labels, figures, decisions = evaluation.subject.manifest.labels, evaluation.figures, evaluation.decisions
    truth, weights = decisions.outcomes.truth, decisions.outcomes.weights
    rows = [("all classes", list(figures.exit_shares), f"{len(truth):,}")]
    for each in sorted(figures.recalls, key=lambda each: -each.examples)[:SHOWN_CLASSES]:
        mass = np.bincount(decisions.exits, weights * (truth == each.label), len(evaluation.rungs))
        rows.append((labels[each.label], (mass / mass.sum()).tolist(), f"{each.examples:,}"))
    yield card("Exits by class", stacked_bars([rung.name for rung in evaluation.rungs], rows), wide=True)
    confusions = [(each.label, each.answer, f"{each.samples:,}") for each in evaluation.confusions]
    mistakes = table([("class", "answered as", "samples"), *confusions], text_columns=2)
    yield card("Commonest confusions", mistakes if confusions else remark("There were none."))
    remarks = [f"A figure from under {FEW_EXAMPLES} examples is only a hint."] * any(
        each.examples < FEW_EXAMPLES for each in figures.recalls
    )
    if len(figures.recalls) > WORST_CLASSES:
        remarks.append(f"These are {WORST_CLASSES} of {len(figures.recalls):,} classes; --json has them all.")
    if missing := missing_classes(figures, labels):
        remarks.append(f"There are no examples of {listed(missing)}.")
    worst = table(worst_class_rows(figures, labels, WORST_CLASSES))
    yield card("Lowest recall" if figures.labelled else "Lowest agreement", worst, map(remark, remarks))
