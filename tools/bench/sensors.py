"""Sensor figures: accuracy on people not trained on, the reader's cost, and throughput through a real broker."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
import psutil
from numpy.typing import NDArray

from gateway.inputs.sample import Message
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import open_bundle
from gateway.model.ladder import normal_rule
from gateway.model.runner import Answer, Runner
from gateway.settings.pipeline import PipelineSettings
from offramp.kinds import read_data
from offramp.kinds.sensor.data import recording_files
from offramp.kinds.sensor.rows import read_rows
from rig.site import offramp, temporary_site

DEVICES = 200
PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("data", type=PATH)
@click.option("--folds", default=3)
@click.argument("train_options", nargs=-1)
def people(data: Path, folds: int, train_options: tuple[str, ...]) -> None:
    """Cross-validate `offramp train` by group. Each file of DATA holds one group."""
    groups = {file: next(read_rows(file)).groups[0] for file in recording_files(data)}
    order, right = list(dict.fromkeys(groups.values())), []
    for fold in range(folds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, group in groups.items():
                side = folder / ("test" if group in order[fold::folds] else "train")
                side.mkdir(exist_ok=True)
                (side / file.name).symlink_to(file)
            done = offramp("train", folder / "train", "--input", "sensor", "-o", folder / "m.bundle", *train_options)
            assert done.returncode == 0, done.stderr
            right.append(_correct(folder / "m.bundle", folder / "test"))
        print(f"fold {fold + 1}, {len(right[-1])} windows: {_shares(right[-1])}", flush=True)
    print(f"all: {_shares(np.concatenate(right))}")


def _correct(bundle: Path, data: Path) -> NDArray[np.bool_]:
    """For each window, whether the normal plan is right, and then whether each exit is."""
    runner = Runner(open_bundle(bundle))
    examples = read_data(data, runner.input)
    samples = [example.data() for example in examples]
    answers = runner.climb(samples, normal_rule(runner.manifest))
    planned = np.array([answer.probabilities.argmax() if isinstance(answer, Answer) else -1 for answer in answers])
    truth = [[runner.manifest.labels.index(str(example.label))] for example in examples]
    return np.array(np.column_stack([planned, *(logits.argmax(1) for logits in runner.logits(samples))]) == truth)


def _shares(right: NDArray[np.bool_]) -> str:
    planned, *exits = (f"{share:.2%}" for share in right.mean(axis=0))
    return f"{planned} on the normal plan; {', '.join(exits)} at each exit"


def _readings(bundle: Path, recording: Path) -> tuple[SensorInput, list[list[float]]]:
    spec = open_bundle(bundle).manifest.input
    assert isinstance(spec, SensorInput)
    return spec, next(read_rows(recording, spec)).readings.tolist()


def _whole(spec: SensorInput, rows: Sequence[list[float]], first: int) -> bytes:
    return json.dumps(rows[first : first + spec.length]).encode()


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("recording", type=PATH)
def reader(bundle: Path, recording: Path) -> None:
    """The processor time that the reader takes for each shape of message."""
    spec, rows = _readings(bundle, recording)
    named = [dict(zip(spec.channels, row, strict=True)) for row in rows]
    starts = range(0, len(rows) - spec.length, spec.stride)
    shapes: dict[str, tuple[dict[str, object], Sequence[object]]] = {
        "flat JSON": ({}, named),
        "nested JSON": ({"channels": {name: f"imu.{name}" for name in spec.channels}}, [{"imu": r} for r in named]),
        "numbers in quotes": ({}, [{name: str(value) for name, value in row.items()} for row in named]),
        "an array": ({}, rows),
        "SenML": ({}, [[{"n": name, "v": value} for name, value in row.items()] for row in named]),
        "a bare value": ({}, [value for row in rows for value in row]),
        "a whole window": ({}, [_whole(spec, rows, first) for first in starts]),
        "a packed window": (
            {"packed": "float32"},
            [np.array(rows[at : at + spec.length], "<f4").tobytes() for at in starts],
        ),
    }
    for name, (settings, payloads) in shapes.items():
        read = spec.open_reader(PipelineSettings.model_validate({"bundle": bundle, **settings})).read
        topics = [f"node/{channel}" for channel in spec.channels] if name == "a bare value" else ["node"]
        encoded = [payload if isinstance(payload, bytes) else json.dumps(payload).encode() for payload in payloads]
        messages = [Message(topics[n % len(topics)], payload, 0, n * 1e-5) for n, payload in enumerate(encoded)]
        began_s = time.process_time()
        windows = sum(len(list(read(message))) for message in messages)
        print(f"{name}: {(time.process_time() - began_s) / len(messages) * 1e6:.1f} us a message, {windows} windows")


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("recording", type=PATH)
@click.option("--readings", default=10_000, help="A second, at QoS 0; 0 skips this.")
@click.option("--windows", default=2_000, help="A second, at QoS 1; 0 skips this.")
@click.option("--seconds", default=15)
def load(bundle: Path, recording: Path, readings: int, windows: int, seconds: int) -> None:
    """Send from 200 devices at a steady rate, with the broker's and the gateway's default settings."""
    spec, rows = _readings(bundle, recording)
    if readings:
        each = readings * seconds // DEVICES
        single = [json.dumps(dict(zip(spec.channels, row, strict=True))).encode() for row in rows[:each]]
        expected = DEVICES * ((each - spec.length) // spec.stride + 1)
        _load(bundle, lambda n: single[n // DEVICES], 0, readings, each * DEVICES, expected)
    if windows:
        whole = [_whole(spec, rows, first) for first in range(0, len(rows) - spec.length, spec.stride)]
        _load(bundle, lambda n: whole[n % len(whole)], 1, windows, windows * seconds, windows * seconds)


def _load(bundle: Path, payload: Callable[[int], bytes], qos: int, rate: int, count: int, expected: int) -> None:
    with temporary_site() as site:
        broker = site.broker()
        status, results = site.probe(broker, "offramp/gateway/+/status"), site.probe(broker, "offramp/+/+/result/#")
        gateway = site.gateway(broker, f'[pipelines.motion]\ntopics = ["imu/+"]\nbundle = "{bundle}"')
        status.online()
        process = psutil.Process(gateway.child.pid)
        used_s, began_s = sum(process.cpu_times()[:2]), time.monotonic()
        for n in range(count):
            if n % 20 == 0:
                time.sleep(max(began_s + n / rate - time.monotonic(), 0))
            status.client.publish(f"imu/{n % DEVICES}", payload(n), qos)
        sent_s = time.monotonic()
        while len(results.messages) < expected and time.monotonic() < sent_s + 5:
            time.sleep(0.005)
        print(
            f"QoS {qos}: {count / (sent_s - began_s):,.0f} messages a second; {len(results.messages):,} results of "
            f"{expected:,}, the last {time.monotonic() - sent_s:.2f} s after the last message; the gateway took "
            f"{(sum(process.cpu_times()[:2]) - used_s) / (sent_s - began_s):.0%} of a core "
            f"and {process.memory_info().rss / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
