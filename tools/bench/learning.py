"""Site learning, pooled over streams drawn from saved scores, against the same gateway without it.

python -m bench.learning SCORES.npz
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from offramp.calibration.scores import Indices
from offramp.evaluation.learning import Replay
from offramp.evaluation.subjects import on_saved_scores
from rig.logits import save_stand_ins, stream_live
from rig.site import temporary_site

SITE_CLASSES, RARE_CLASSES, RARE_SHARE = 20, 5, 0.01
LEARNT_AFTER, RECOVERED_AFTER = 800, 500

Draw = Callable[[Indices, Indices, np.random.Generator], Indices]


def site(labels: Indices, classes: Indices, random: np.random.Generator) -> Indices:
    return random.permutation(np.flatnonzero(np.isin(labels, classes[:SITE_CLASSES])))


def everything(labels: Indices, classes: Indices, random: np.random.Generator) -> Indices:
    return random.permutation(len(labels))[:2000]


def changing(labels: Indices, classes: Indices, random: np.random.Generator) -> Indices:
    before, after = site(labels, classes, random), site(labels, classes[SITE_CLASSES:], random)
    return np.concatenate([before[:LEARNT_AFTER], after])


def with_rare(labels: Indices, classes: Indices, random: np.random.Generator) -> Indices:
    common = site(labels, classes, random)
    count = round(len(common) * RARE_SHARE / (1 - RARE_CLASSES * RARE_SHARE))
    rare = [random.permutation(np.flatnonzero(labels == each))[:count] for each in classes[-RARE_CLASSES:]]
    return random.permutation(np.concatenate([common, *rare]))


@click.command(help=__doc__)
@click.argument("scores", type=click.Path(exists=True, path_type=Path))
@click.option("--streams", default=50)
@click.option("--seed", default=1000, help="Of the first stream.")
def main(scores: Path, streams: int, seed: int) -> None:
    subject = on_saved_scores(scores)
    replay, labels = Replay(subject), subject.scores.truth

    def pooled(draw: Draw) -> np.ndarray:
        """Columns: the place in the stream, whether the class is a rare one, and the fields of a `Stream`."""
        parts = []
        for number in range(seed, seed + streams):
            random = np.random.default_rng(number)
            classes = random.permutation(labels.max() + 1)
            rows = draw(labels, classes, random)
            flags = vars(replay.stream(rows, seed=number)).values()
            parts.append(
                np.column_stack([np.arange(len(rows)), np.isin(labels[rows], classes[-RARE_CLASSES:]), *flags])
            )
        return np.concatenate(parts)

    def show(title: str, rows: np.ndarray, start: int = 0, end: float = np.inf) -> None:
        offloaded, right, base_offloaded, base_right = rows[(rows[:, 0] >= start) & (rows[:, 0] < end), 2:].mean(axis=0)
        click.echo(
            f"{title:42} offloads {offloaded:.1%} / {base_offloaded:.1%} = {offloaded / base_offloaded:.2f};"
            f" accuracy {right:.2%} - {base_right:.2%} = {100 * (right - base_right):+.2f} points"
        )

    show("20 classes, after 800", pooled(site), LEARNT_AFTER)
    show("all classes", pooled(everything))
    changed = pooled(changing)
    show("other classes, the first 100", changed, LEARNT_AFTER, LEARNT_AFTER + 100)
    show("other classes, from 100 to 500", changed, LEARNT_AFTER + 100, LEARNT_AFTER + RECOVERED_AFTER)
    show("other classes, after 500", changed, LEARNT_AFTER + RECOVERED_AFTER)
    mixed = pooled(with_rare)
    show("five rare classes, all along", mixed[mixed[:, 1] == 1])
    show("five rare classes, after 800", mixed[mixed[:, 1] == 1], LEARNT_AFTER)

    random = np.random.default_rng(seed)
    rows = site(labels, random.permutation(labels.max() + 1), random)
    with temporary_site() as live:
        save_stand_ins(subject, live.folder)
        probe = live.probe(broker := live.broker())
        live.worker(broker, ["cloud.bundle"])
        live.gateway(broker, '[pipelines.site]\ntopics = "logits"\nbundle = "edge.bundle"\nlearn = true\naudit = 0')
        probe.online()
        probe.online("w", "worker")
        results = stream_live(probe, subject, rows)
    offloaded, answers = np.array([(result["decided_by"] == "cloud", result["class"]) for result in results]).T
    offline, places = replay.stream(rows, audit=0), (np.arange(len(rows)), np.zeros(len(rows)))
    show("one stream, replayed, no audits", np.column_stack([*places, *vars(offline).values()]), LEARNT_AFTER)
    base = offline.base_offloaded, offline.base_right
    show("the same stream, live", np.column_stack([*places, offloaded, answers == labels[rows], *base]), LEARNT_AFTER)


if __name__ == "__main__":
    main()
