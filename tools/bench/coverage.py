"""How often a calibration keeps its tolerance: draws calibration sets from saved scores, and tests on all of them.

    python -m bench.coverage FILE.npz [--samples 4000] [--guarantee 0.9] [--trials 300]

The draws are with replacement, so the whole file is the population, and each plan's true loss is known exactly.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from gateway.model.manifest import CloudRung, LocalRung
from offramp.calibration.figures import figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import outcomes_of
from offramp.calibration.plans import fit
from offramp.evaluation.subjects import read_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--guarantee", type=float)
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    population, goal = read_scores(arguments.scores), Goal(guarantee=arguments.guarantee)
    trials = []
    for seed in range(arguments.trials):
        rows = np.random.default_rng(seed).integers(len(population), size=arguments.samples)
        fitted = fit((LocalRung(), CloudRung()), replace(population.rows(rows), groups=np.arange(len(rows))), goal)
        plan, interval = fitted.calibration.plans[fitted.calibration.normal], figures_of(fitted.held_out).loss
        true = figures_of(outcomes_of(fitted.rungs, population, goal.measure).under(plan.thresholds))
        loss = true.loss.value
        trials.append((loss <= goal.tolerance, loss, true.offload_share.value, interval.low <= loss <= interval.high))
    kept, loss, share, covered = np.mean(trials, axis=0)
    print(f"tolerance kept in {kept:.1%} of {len(trials)} trials; mean loss {loss * 100:.2f} points")
    print(f"mean offload {share:.1%}; the interval for the loss covered it in {covered:.1%}")


if __name__ == "__main__":
    main()
