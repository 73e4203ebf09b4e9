"""How soon the drift alarms fire on a shifted stream, and how often on one that is not."""

import io
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from gateway.learn.drift import AgreementDrift, ConfidenceDrift
from gateway.model.bundle import open_bundle
from gateway.model.ladder import calibrated, confidence
from gateway.model.manifest import DRIFT_MEASURE
from gateway.model.runner import Runner
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import outcomes_of
from offramp.calibration.plans import planned
from offramp.calibration.scores import all_rungs
from offramp.evaluation.subjects import on_saved_scores
from offramp.kinds import read_data

STREAMS, STREAM_SAMPLES, AUDIT = 100, 10_000, 0.01
SHIFTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "unshifted": lambda image: image,
    "blurred by 2 px": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "darkened to 30%": lambda image: ImageEnhance.Brightness(image).enhance(0.3),
    "darkened to 20%": lambda image: ImageEnhance.Brightness(image).enhance(0.2),
    "darkened to 15%": lambda image: ImageEnhance.Brightness(image).enhance(0.15),
}
FILE = click.Path(exists=True, path_type=Path)


def first_alarm(drift: ConfidenceDrift, confidences: np.ndarray) -> float:
    for count, each in enumerate(confidences.tolist(), 1):
        drift.sample(each)
        if drift.alarmed:
            return count
    return np.inf


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("bundle", type=FILE)
@click.argument("data", type=FILE)
def camera(bundle: Path, data: Path) -> None:
    """Each stream has its own reference from half of the photos, and draws on the other half."""
    runner = Runner(open_bundle(bundle))
    examples = read_data(data, runner.input)
    for name, shift in SHIFTS.items():
        found = []
        for example in examples:
            shift(Image.open(example.file).convert("RGB")).save(encoded := io.BytesIO(), "JPEG", quality=90)
            found.append(
                confidence(calibrated(runner.logits([encoded.getvalue()])[0], runner.manifest.rungs[0]), DRIFT_MEASURE)
            )
        shifted = np.concatenate(found)
        if name == "unshifted":
            usual = shifted
        alarms = []
        for random in map(np.random.default_rng, range(STREAMS)):
            known, others = np.array_split(random.permutation(len(examples)), 2)
            drift = ConfidenceDrift(np.quantile(usual[known], np.arange(1, 20) / 20).tolist(), len(known))
            alarms.append(first_alarm(drift, shifted[random.choice(others, STREAM_SAMPLES)]))
        within = [sum(count <= limit for count in alarms) for limit in (1000, STREAM_SAMPLES)]
        click.echo(
            f"{name}: {within[0]} of {STREAMS} fire within 1,000, {within[1]} in all; median {np.median(alarms):g}"
        )


@main.command()
@click.argument("scores", type=FILE)
def unshifted(scores: Path) -> None:
    """Both alarms, on streams of saved scores that their calibration did not see."""
    subject = on_saved_scores(scores)
    rungs = all_rungs(subject.manifest)
    outcomes = outcomes_of(rungs, subject.scores, "margin")
    watched = outcomes_of(rungs, subject.scores, DRIFT_MEASURE).confidence[0]
    for samples in (500, 4000):
        raised = 0
        for random in map(np.random.default_rng, range(STREAMS)):
            known, others = np.split(random.permutation(len(subject.scores)), [samples])
            calibration = planned(rungs, subject.scores.rows(known), Goal()).calibration
            rows = random.choice(others, STREAM_SAMPLES)
            plan, stream = calibration.plans[calibration.normal], outcomes.rows(rows)
            audited = ~stream.under(plan.thresholds).offloaded & (random.random(STREAM_SAMPLES) < AUDIT)
            agreement, fired = AgreementDrift(), False
            for agrees in (stream.answers[0] == stream.answers[-1])[audited]:
                agreement.audit(agrees, plan.agreement or 0, samples * (1 - plan.offload_share))
                fired |= agreement.alarmed
            drift = ConfidenceDrift(calibration.confidence_quantiles, samples)
            raised += fired or first_alarm(drift, watched[rows]) <= STREAM_SAMPLES
        click.echo(f"calibrated on {samples}: {raised} of {STREAMS} streams raise an alarm")


if __name__ == "__main__":
    main()
