"""The budget over a repeating daily cycle, in simulated time, against the best fixed threshold chosen with hindsight.

python -m bench.budget SCORES.npz
"""

import itertools
from pathlib import Path

import click
import numpy as np

from gateway.policy.budget import Budget
from gateway.settings.broker import UplinkSettings
from offramp.calibration.outcomes import outcomes_of
from offramp.calibration.scores import all_rungs
from offramp.evaluation.subjects import on_saved_scores

DAY_S = 86400
STEP_S = 60
DAYS = 6
FIRST_JUDGED_DAY = 2
SAMPLE_BYTES = 20_000
IDLE_BYTES_PER_S = 5
MIDNIGHT_S = 20_000 * DAY_S


def simulate(path: Path) -> None:
    subject = on_saved_scores(path)
    outcomes = outcomes_of(all_rungs(subject.manifest), subject.scores, "margin")
    order = np.argsort(outcomes.confidence[0])
    margins, (edge, cloud) = outcomes.confidence[0][order], outcomes.right[:, order]
    threshold = subject.rule.thresholds[0]
    click.echo("samples/day  budget MB  hardest at  most spent  least spent  accuracy  hindsight  first come")
    for per_day, share, hardest_h in itertools.product((3000, 20_000), (0.1, 0.3), (3, 20)):
        random, size_bytes = np.random.default_rng(per_day + hardest_h), round(per_day * share * SAMPLE_BYTES)
        settings = UplinkSettings.model_validate({"url": "mqtt://cloud", "budget": f"{size_bytes}B/day"})
        budget, days = Budget(settings, MIDNIGHT_S), []
        for day in range(DAYS):
            seen: list[int] = []
            sent: list[bool] = []
            for now_s in range(0, DAY_S, STEP_S):
                rate = per_day / DAY_S * (1 + 0.8 * np.cos(2 * np.pi * (now_s / DAY_S - 13 / 24)))
                hardness = 2 ** np.cos(2 * np.pi * (now_s / DAY_S - hardest_h / 24))
                for row in (random.random(random.poisson(rate * STEP_S)) ** hardness * len(order)).astype(int):
                    seen.append(row)
                    sent.append(margins[row] <= threshold and budget.admits(margins[row], SAMPLE_BYTES))
                    budget.spend(SAMPLE_BYTES * sent[-1])
                budget.spend(IDLE_BYTES_PER_S * STEP_S)
                spent_share = budget.ledger.spent_bytes / size_bytes
                budget.advance(STEP_S, MIDNIGHT_S + day * DAY_S + now_s + STEP_S)
            days.append((spent_share, np.array(seen), np.array(sent)))
        judged = days[FIRST_JUDGED_DAY:]
        rows, offloaded = np.concatenate([day[1] for day in judged]), np.concatenate([day[2] for day in judged])
        affordable = (size_bytes - IDLE_BYTES_PER_S * DAY_S) // SAMPLE_BYTES
        ranked = np.sort(rows)[: affordable * len(judged)]
        hindsight = (edge[rows].sum() + np.cumsum(cloud[ranked].astype(int) - edge[ranked]).max()) / len(rows)
        first = np.concatenate([(m := margins[day[1]] <= threshold) & (m.cumsum() <= affordable) for day in judged])
        accuracy, first_come = (np.where(chosen, cloud[rows], edge[rows]).mean() for chosen in (offloaded, first))
        spent = [day[0] for day in days]
        click.echo(
            f"{per_day:11}  {size_bytes / 1e6:9.0f}  {hardest_h:7}:00  {max(spent):10.1%}  {min(spent):11.1%}"
            f"  {accuracy:8.2%}  {hindsight:9.2%}  {first_come:10.2%}"
        )


@click.command(help=__doc__)
@click.argument("scores", type=click.Path(exists=True, path_type=Path))
def main(scores: Path) -> None:
    simulate(scores)


if __name__ == "__main__":
    main()
