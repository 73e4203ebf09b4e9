"""An evaluation, for a terminal."""

from offramp.calibration.summary import class_lines, figure_lines, plan_rows, rung_lines, table
from offramp.evaluation.evaluate import Evaluation
from offramp.evaluation.subjects import for_rungs

SHOWN_SHARES = (5, 10, 20, 30, 40, 45, 50, 60, 80)  # in percent, which is also their place on a curve

Rows = list[list[str]]


def text_of(evaluation: Evaluation) -> str:
    subject = evaluation.subject
    manifest, sized = subject.manifest, bool(subject.examples)
    thresholds = for_rungs(subject.rule.thresholds, len(evaluation.rungs))
    quality = evaluation.figures.quality.capitalize()
    lines = [
        *evaluation.verdict.lines,
        "",
        *evaluation.notes,
        f"Evaluated {manifest.name} on {len(subject.scores):,} samples.",
        "",
    ]
    lines += rung_lines(evaluation.rungs, thresholds, subject.scores.labels is not None)
    lines += ["", f"The {subject.rule.name} plan (95% intervals):", *figure_lines(evaluation.figures, manifest, sized)]
    if evaluation.baselines:
        edge, cloud = evaluation.edge.accuracy, evaluation.rungs[-1].accuracy
        lines += ["", f"{quality} at equal offload (all edge {edge:.1%}, all cloud {cloud:.1%}):"]
        lines += table(at_equal_offload(evaluation))
        lines += ["", f"{quality} (and offload) at equal threshold:", *table(at_equal_threshold(evaluation))]
    if len(evaluation.plans) > 1 and sized and manifest.calibration:
        lines += ["", *table(plan_rows(evaluation.plans, manifest.calibration.normal, evaluation.figures.quality))]
    return "\n".join([*lines, *class_lines(evaluation.figures, manifest.labels)])


def at_equal_offload(evaluation: Evaluation) -> Rows:
    baselines = evaluation.baselines
    rows = [[f"{at}%", *(f"{each.curve[at].accuracy:.1%}" for each in baselines.values())] for at in SHOWN_SHARES]
    return [["offloaded", *map(title, baselines)], *rows]


def at_equal_threshold(evaluation: Evaluation) -> Rows:
    rows = [
        [f"{points[0].threshold:g}", *(f"{point.accuracy:.1%} ({point.offload_share:.0%})" for point in points)]
        for points in zip(*(each.at_threshold for each in evaluation.baselines.values()), strict=True)
    ]
    return [["threshold", *map(title, evaluation.baselines)], *rows]


def title(baseline: str) -> str:
    return baseline.replace("_", " ")
