"""The mean loss of the normal plan on samples that it was not calibrated on, for several amounts of data.

    python -m bench.tolerance FILE.npz
    python -m bench.tolerance X.bundle DATA [--cloud C.bundle]

DATA is scored once. Each split calibrates on some samples, in float and without copies, and measures on all the others.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from gateway.model.bundle import open_bundle
from gateway.model.manifest import CloudRung, LocalRung, Rung
from offramp.calibration.costs import timed
from offramp.calibration.figures import figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import outcomes_of
from offramp.calibration.plans import normal_plan
from offramp.calibration.scores import Scores
from offramp.calibration.scoring import Scorer
from offramp.evaluation.subjects import read_scores
from offramp.kinds import read_data


def scored(model: Path, data: Path | None, cloud: Path | None) -> tuple[tuple[Rung, ...], Scores]:
    if data is None:
        return (LocalRung(cost_ms=1), CloudRung()), read_scores(model)
    bundle = open_bundle(model)
    scorer = Scorer(bundle, open_bundle(cloud) if cloud else None)
    done = scorer.score(read_data(data, bundle.manifest.input))
    return (*timed(bundle, scorer.gateway, done).manifest.rungs, *([CloudRung()] if cloud else [])), done.scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--cloud", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", default=[50, 200, 500, 4000])
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--no-labels", action="store_true", help="calibrate and measure by agreement")
    arguments = parser.parse_args()
    (rungs, scores), goal = scored(arguments.model, arguments.data, arguments.cloud), Goal()
    if arguments.no_labels:
        scores = replace(scores, labels=None)
    print(
        "| samples | mean loss in points | its standard error | offloaded | model time saved |\n" + "| --- " * 5 + "|"
    )
    for count in (count for count in arguments.samples if count < len(scores)):
        results = []
        for seed in range(arguments.splits):
            seen, unseen = np.split(np.random.default_rng(seed).permutation(len(scores)), [count])
            fitted, thresholds = normal_plan(rungs, scores.rows(seen), goal)
            each = figures_of(outcomes_of(fitted, scores.rows(unseen), goal.measure).under(thresholds))
            results.append(
                (each.loss.value * 100, each.offload_share.value, 1 - each.compute_ms / each.full_compute_ms)
            )
        loss, share, saved = np.mean(results, axis=0)
        error = np.std(results, axis=0, ddof=1)[0] / np.sqrt(len(results))
        print(f"| {count:,} | {loss:.2f} | {error:.2f} | {share:.1%} | {saved:.0%} |", flush=True)


if __name__ == "__main__":
    main()
