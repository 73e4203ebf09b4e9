"""A subject's figures, beside the baselines'."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec

from gateway.model.manifest import Plan
from gateway.mqtt.messages import UNKNOWN
from offramp.calibration.figures import Estimate, Figures, figures_of
from offramp.calibration.outcomes import Decisions, Outcomes, outcomes_of
from offramp.calibration.plans import measured_plan
from offramp.calibration.reliability import RungFigures, rung_figures
from offramp.calibration.scores import all_rungs, climb
from offramp.calibration.temperature import fit_rungs
from offramp.calibration.verdict import ONE_A_SECOND, Verdict, missing_classes, top_name, verdict_of
from offramp.evaluation.baselines import Baseline, baselines
from offramp.evaluation.subjects import Subject, for_rungs

CONFUSIONS = 10


@dataclass(frozen=True)
class Confusion:
    label: str
    answer: str
    samples: int


@dataclass(frozen=True)
class Evaluation:
    subject: Subject
    verdict: Verdict
    notes: tuple[str, ...]
    rungs: list[RungFigures]
    decisions: Decisions  # of the subject's rule
    figures: Figures
    plans: list[Plan]  # with their figures on this data
    baselines: dict[str, Baseline]  # none without a cloud model
    confusions: list[Confusion]

    @property
    def edge(self) -> RungFigures:
        return self.rungs[len(self.subject.manifest.rungs) - 1]


def evaluate(subject: Subject, per_day: float = ONE_A_SECOND) -> Evaluation:
    manifest, scores, rule, notes = subject.manifest, subject.scores, subject.rule, subject.notes
    rungs, calibration = all_rungs(manifest), manifest.calibration
    outcomes = outcomes_of(rungs, scores, rule.measure)
    decisions = subject.held_out or _decided(subject, outcomes, rule.thresholds)
    plans = []
    if calibration:
        planned = outcomes if calibration.measure == rule.measure else outcomes_of(rungs, scores, calibration.measure)
        for plan in calibration.plans:
            plans.append(measured_plan(plan.thresholds, _decided(subject, planned, plan.thresholds)))
    else:
        rungs = fit_rungs(rungs, scores)
        notes += (f"{manifest.name} is not calibrated. The temperatures shown were fitted to this data.",)
    compared = {}
    if manifest.cloud:
        edge = next(islice(climb(rungs, scores), len(manifest.rungs) - 1, None))
        compared = baselines(scores, outcomes, edge)
    if scores.labels is None:
        notes += (f"DATA has no labels, so all figures are agreement with {top_name(manifest)}.",)
    figures, confusions = figures_of(decisions), _confusions(decisions, manifest.labels)
    # The tolerance is a promise of the normal plan alone, and only against the top rung that it was calibrated with.
    promised = calibration and rule.name == "normal" and len(rule.thresholds) == len(rungs)
    tolerance = calibration.tolerance if calibration and promised else None
    verdict = verdict_of(manifest, scores, figures, per_day if subject.examples else None, tolerance or None)
    return Evaluation(
        subject, verdict, notes, rung_figures(rungs, scores), decisions, figures, plans, compared, confusions
    )


def _decided(subject: Subject, outcomes: Outcomes, thresholds: Sequence[float]) -> Decisions:
    """As a gateway decides: it is never sure of an unfamiliar sample. The baselines have no such test."""
    marked = replace(outcomes, unknown=subject.scores.unknown)
    return marked.under(for_rungs(thresholds, len(subject.scores.rungs)))


def _confusions(decisions: Decisions, labels: tuple[str, ...]) -> list[Confusion]:
    wrong, labels = ~decisions.right, (*labels, UNKNOWN)
    pairs = Counter(zip(decisions.outcomes.truth[wrong].tolist(), decisions.answers[wrong].tolist(), strict=True))
    return [Confusion(labels[true], labels[said], count) for (true, said), count in pairs.most_common(CONFUSIONS)]


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    """Shares and accuracies are fractions. `temperature` and the ECEs are the last local rung's."""
    subject, edge, figures = evaluation.subject, evaluation.edge, evaluation.figures
    calibrated, labels = evaluation.baselines.get("calibrated_margin"), subject.manifest.labels
    calibration = subject.manifest.calibration
    document = {
        "model": subject.manifest.name,
        "samples": len(subject.scores),
        "labelled": subject.scores.labels is not None,
        "worth_deploying": evaluation.verdict.worth_deploying,
        "verdict": evaluation.verdict.lines,
        "missing_classes": missing_classes(figures, labels),
        "notes": evaluation.notes,
        "temperature": edge.temperature,
        "ece_before": edge.before.ece,
        "ece_after": edge.after.ece,
        "edge_accuracy": edge.accuracy,
        "cloud_accuracy": evaluation.rungs[-1].accuracy if subject.manifest.cloud else None,
        "plan": subject.rule.name,
        "measure": subject.rule.measure,
        "thresholds": subject.rule.thresholds,
        "accuracy": figures.accuracy.value,
        "balanced_accuracy": figures.balanced_accuracy,
        "loss": figures.loss.value,
        "offload_share": figures.offload_share.value,
        "unfamiliar_share": figures.unfamiliar_share,
        "intervals": {
            name: (estimate.low, estimate.high)
            for name, estimate in vars(figures).items()
            if isinstance(estimate, Estimate)
        },
        "sent_bytes": figures.sent_bytes,
        "all_cloud_sent_bytes": figures.top_sent_bytes,
        "compute_ms": figures.compute_ms,
        "all_exits_compute_ms": figures.full_compute_ms,
        "exit_shares": figures.exit_shares,
        "rungs": evaluation.rungs,
        "plans": evaluation.plans,
        "normal_plan": calibration and calibration.normal,
        "curve": calibrated.curve if calibrated else [],
        "baselines": evaluation.baselines,
        "recalls": [vars(recall) | {"label": labels[recall.label]} for recall in figures.recalls],
        "confusions": evaluation.confusions,
    }
    built: dict[str, Any] = msgspec.to_builtins(document)
    return built


def decision_records(evaluation: Evaluation) -> Iterator[dict[str, object]]:
    """What a gateway would answer for each sample, under the names that its results use."""
    subject, decisions = evaluation.subject, evaluation.decisions
    labels, local = (*subject.manifest.labels, UNKNOWN), len(subject.manifest.rungs)
    columns = (decisions.answers.tolist(), decisions.exits.tolist(), decisions.sent_bytes.tolist())
    for at, (answer, rung, sent) in enumerate(zip(*columns, strict=True)):
        example = subject.examples[at] if subject.examples else None
        record = {
            "file": example and str(example.file),
            "row": example.row if example else at,
            "label": labels[answer],
            "class": answer,
            "decided_by": "edge" if rung < local else "cloud",
            "exit": min(rung + 1, local),
            "rung": rung + 1,
            "sent_bytes": int(sent) if example else None,
            "true_label": None if subject.scores.labels is None else labels[subject.scores.labels[at]],
        }
        yield {key: value for key, value in record.items() if value is not None}
