"""What early exits save in model time, and cost in accuracy, on the gateway alone.

Thresholds are fitted on the samples of TRAINED_ON that the bundle held out, and everything is measured on TEST.
"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import onnx
from msgspec.structs import replace
from onnx import compose, utils

from gateway.inputs.sample import Tensor
from gateway.model.bundle import Bundle, open_bundle
from gateway.model.ladder import normal_rule
from gateway.model.runner import Answer, Runner
from offramp.calibration.calibrate import calibrate
from offramp.calibration.goal import Goal
from offramp.calibration.scoring import label_indices
from offramp.calibration.summary import table
from offramp.kinds import read_data

TURN = 250  # samples that one model runs before the next has its turn, so that all meet the same load

File = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("ladder", type=File)
@click.argument("trained_on", type=File)
@click.argument("test", type=File)
@click.option("--plain", type=File, multiple=True, help="A bundle with no exits, to compare with.")
@click.option("--tolerance", type=float, multiple=True, default=[0.5], show_default=True, metavar="POINTS")
def main(ladder: Path, trained_on: Path, test: Path, plain: Sequence[Path], tolerance: Sequence[float]) -> None:
    bundle = open_bundle(ladder)
    spec = bundle.manifest.input
    held_out = read_data(trained_on, spec)  # calibration leaves out the rest
    models = {"the same network, to its end": as_one_graph(bundle)}
    for points in tolerance:
        models[f"exits, tolerance {points:g}"] = calibrate(bundle, held_out, goal=Goal(points / 100, int8=False)).bundle
    models |= {path.stem: as_one_graph(open_bundle(path)) for path in plain}

    examples = read_data(test, spec)
    samples, truth = [example.data() for example in examples], label_indices(examples, bundle.manifest.labels)
    runners = {name: Runner(model) for name, model in models.items()}
    answers = {name: _answers(runner, samples) for name, runner in runners.items()}
    tensors = [spec.decode(data)[None] for data in samples]
    order = np.random.default_rng(0).permutation(len(samples))
    turns: dict[str, list[float]] = {name: [] for name in models}
    for rows in np.array_split(order, max(1, len(order) // TURN)):
        for name, runner in runners.items():
            turns[name].append(_mean_us(runner, [(tensors[row], answers[name][row].exit) for row in rows]))

    whole_us = statistics.mean(next(iter(turns.values())))
    lines = [("model", "accuracy", "model time", "saved", "leave at each exit")]
    for name, got in answers.items():
        accuracy = np.mean(np.array([answer.probabilities.argmax() for answer in got]) == truth)
        shares = np.bincount([answer.exit - 1 for answer in got]) / len(got)
        spent_us = statistics.mean(turns[name])
        leaving = " ".join(f"{share:.0%}" for share in shares)
        lines.append((name, f"{accuracy:.2%}", f"{spent_us:.1f} us", f"{1 - spent_us / whole_us:.1%}", leaving))
    click.echo("\n".join(table(lines)))


def as_one_graph(bundle: Bundle) -> Bundle:
    """The network with no exit heads and no seams: the fair thing to save time against."""
    parts = [compose.add_prefix(onnx.load_from_string(graph), f"{at}/") for at, graph in enumerate(bundle.graphs)]
    whole = parts[0]
    for at, part in enumerate(parts[1:]):
        whole = compose.merge_models(whole, part, [(f"{at}/features", part.graph.input[0].name)])
    last = f"{len(parts) - 1}/logits"
    whole = utils.Extractor(whole).extract_model([whole.graph.input[0].name], [last])
    next(node for node in whole.graph.node if last in node.output).output[0] = whole.graph.output[0].name = "logits"
    rung = replace(bundle.manifest.rungs[0], temperature=1.0)
    return Bundle(replace(bundle.manifest, rungs=(rung,), cloud=None, calibration=None), (whole.SerializeToString(),))


def _answers(runner: Runner, samples: Sequence[bytes]) -> list[Answer]:
    rule = normal_rule(runner.manifest)
    outcomes = [each for at in range(0, len(samples), TURN) for each in runner.climb(samples[at : at + TURN], rule)]
    answers = [outcome for outcome in outcomes if isinstance(outcome, Answer)]
    if len(answers) != len(samples):
        raise click.ClickException("TEST has a sample that cannot be read")
    return answers


def _mean_us(runner: Runner, work: Sequence[tuple[Tensor, int]]) -> float:
    """ONNX Runtime's calls, one sample at a time, through the rungs that each sample really climbs."""
    started_ns = time.thread_time_ns()
    for tensor, rungs in work:
        feed: Tensor | None = tensor
        for rung in range(rungs):
            assert feed is not None
            _, feed = runner.run(rung, feed)
    return (time.thread_time_ns() - started_ns) / len(work) / 1e3


if __name__ == "__main__":
    main()
