"""`offramp classify`."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from gateway.errors import BadSample, OfframpError, UsageError
from gateway.inputs.batch import Arrival
from gateway.inputs.sample import Refusal, Sample
from gateway.model.bundle import open_bundle
from gateway.model.decide import Decider
from gateway.model.decision import Decision, Refused
from gateway.model.ladder import Rule, fixed_rule, no_exits_rule, normal_rule
from gateway.model.manifest import Manifest
from gateway.mqtt.messages import Device, Result
from gateway.settings.image import Region
from gateway.settings.pipeline import Measure
from gateway.settings.runtime import cores
from offramp.data.example import Example
from offramp.data.files import files_under
from offramp.data.framing import Framing
from offramp.kinds import kind_for
from offramp.kinds.base import ReadFile, Summary
from offramp.kinds.options import KindOptions
from offramp.offline import OfflineGateway
from offramp.options import Numbers, RegionType
from offramp.video.files import is_video
from offramp.video.options import Looking, looking_options

DecisionOrError = Decision | str  # or why there is no answer
KIND_OPTIONS = KindOptions(lambda kind: kind.classify_options)


@KIND_OPTIONS
@click.command("classify")
@click.argument("bundle", type=click.Path(path_type=Path), metavar="X.bundle")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="One JSON result a line.  [default: unless on a terminal]")
@click.option("--cloud", type=click.Path(path_type=Path), metavar="C.bundle", help="Ask this model when unsure.")
@click.option("--no-exits", is_flag=True, help="Run every sample to the last local exit.")
@click.option("--threshold", type=Numbers(), help="In place of the plans: one, or one for each local rung.")
@click.option("--measure", type=click.Choice(get_args(Measure)), help="What --threshold bounds.  [default: margin]")
@click.option("--plan", type=click.IntRange(1), metavar="N", help="A stored plan; 1 is the most accurate.")
@click.option("--region", type=RegionType(), help="Images: left,top,right,bottom, as shares of the frame.")
@click.option("--events", is_flag=True, help="Video and pictures: print each event in place of the results.")
@looking_options
def command(
    bundle: Path,
    files: tuple[Path, ...],
    as_json: bool,
    cloud: Path | None,
    no_exits: bool,
    threshold: tuple[float, ...] | None,
    measure: Measure | None,
    plan: int | None,
    region: Region | None,
    events: bool,
    looking: Looking,
    **chosen: Any,
) -> None:
    """Classify files, videos or folders as a gateway would, and print the results in order."""
    if no_exits + (threshold is not None) + (plan is not None) > 1:
        raise UsageError("give one of --no-exits, --threshold and --plan")
    if measure and threshold is None:
        raise UsageError("--measure is for --threshold")
    model = open_bundle(bundle)
    if cloud and (no_exits or (model.manifest.cloud is None and threshold is None)):
        raise UsageError("--cloud needs a bundle that was taught or calibrated against a cloud model, or --threshold")
    if threshold is not None:
        rule = fixed_rule(model.manifest, threshold[0] if len(threshold) == 1 else threshold, measure or "margin")
    else:
        rule = no_exits_rule(model.manifest) if no_exits else _planned(model.manifest, plan)
    gateway_for = cache(partial(OfflineGateway, model, open_bundle(cloud) if cloud else None, rule))
    kind, printer = kind_for(model.manifest.input), Printer(as_json or not sys.stdout.isatty())
    own = KIND_OPTIONS.take(kind, chosen)
    read = kind.file_reader(model.manifest.input.in_region(region), files, **own)
    every_file = (file for path in files for file in (_visible(path) if path.is_dir() else [path]))
    for video, group in groupby(every_file, lambda file: is_video(file) and file):
        if video or events or looking.applies_to_pictures:
            from offramp.video.classify import watched

            for stream in [[file] for file in group] if video else [list(group)]:
                for fields, text in watched(
                    stream, gateway_for(Framing(looks=True)), looking, events, printer.complain
                ):
                    click.echo(_json_line(fields) if printer.as_json else _printable(text), nl=False)
        else:
            gateway, examples = gateway_for(Framing(region)), _examples(group, read)
            batches = _with_cloud(examples, gateway) if cloud else _classified(examples, gateway.decider)
            printer.print_all(batches, kind.summary(gateway.runner, **own))
    sys.exit(printer.failed)


class Printer:
    """Prints results on stdout and complaints on stderr, and remembers whether there was a complaint."""

    def __init__(self, as_json: bool) -> None:
        self.as_json, self.failed = as_json, False

    def print_all(self, batches: Iterable[list[DecisionOrError]], summary: Summary | None) -> None:
        line = _json_line if self.as_json else _text_line
        for outcomes in batches:
            answered = [outcome for outcome in outcomes if not isinstance(outcome, str)]
            shown = summary.add(answered) if summary else (decision.result for decision in answered)
            click.echo(b"".join(map(line, shown)), nl=False)
            for outcome in outcomes:
                if isinstance(outcome, str):
                    click.echo(outcome, err=True)
                    self.failed = True
        if summary:
            click.echo(b"".join(map(line, summary.close())), nl=False)

    def complain(self, file: Path, error: Exception) -> None:
        self.print_all([[_complaint(Example(file), error)]], None)


def _planned(manifest: Manifest, number: int | None) -> Rule:
    if number is None:
        return normal_rule(manifest)
    if not (calibration := manifest.calibration):
        raise UsageError("--plan: the bundle has no plans; run `offramp calibrate` first")
    if number > len(calibration.plans):
        raise UsageError(f"--plan: the bundle has {len(calibration.plans)} plans")
    return Rule(f"plan-{number}", calibration.plans[number - 1].thresholds, calibration.measure)


def _examples(files: Iterable[Path], read: ReadFile) -> Iterator[Example | str | None]:
    """Each sample, or in its place a line that says why a file could not be read."""
    for file in files:
        try:
            yield from read(file)
        except (OfframpError, OSError) as error:
            yield _complaint(Example(file), error)


def _visible(folder: Path) -> Iterator[Path]:
    listings = ("labels.csv", "devices.csv", "visits.csv")
    return (file for file in files_under(folder) if not file.name.startswith(".") and file.name not in listings)


def _classified(examples: Iterator[Example | str | None], decider: Decider) -> Iterator[list[DecisionOrError]]:
    """Batches run on every core, and only a few are held at a time. Nothing is held while the input waits."""
    running: deque[Future[list[DecisionOrError]]] = deque()
    batch: list[Example | str] = []
    ahead = 4 * cores()
    with ThreadPoolExecutor(cores()) as pool:
        for example in chain(examples, [None]):
            if example is not None:
                batch.append(example)
            if batch and (example is None or len(batch) == decider.runner.batch_size):
                running.append(pool.submit(_classify, batch, decider))
                batch = []
            while len(running) > (0 if example is None else ahead):
                yield running.popleft().result()


def _with_cloud(examples: Iterator[Example | str | None], gateway: OfflineGateway) -> Iterator[list[DecisionOrError]]:
    """One at a time, since each answer depends on what was learnt from those before."""
    for example in examples:
        if isinstance(example, str):
            yield [example]
        elif example:
            try:
                outcome = gateway.classify(example.sample())
                yield [msgspec.structs.replace(outcome.decision, result=outcome.result)]
            except (OSError, BadSample) as error:
                yield [_complaint(example, error)]


def _classify(batch: list[Example | str], decider: Decider) -> list[DecisionOrError]:
    arrivals = [Arrival(_sample(each)) for each in batch if isinstance(each, Example)]
    outcomes = iter(decider.decide(arrivals))
    return [_outcome(each, next(outcomes)) if isinstance(each, Example) else each for each in batch]


def _sample(example: Example) -> Sample | Refusal:
    try:
        return example.sample()
    except (OSError, BadSample) as error:
        return Refusal(BadSample(getattr(error, "strerror", None) or error), "")


def _outcome(example: Example, outcome: Decision | Refused) -> DecisionOrError:
    if isinstance(outcome, Refused):
        return _complaint(example, BadSample(outcome.error.error))
    return outcome if outcome.sure else outcome.kept_local("offline")


def _complaint(example: Example, error: Exception) -> str:
    place = str(example.file) + ("" if example.row is None else f", row {example.row}")
    cause = str(getattr(error, "strerror", None) or error)
    return cause if cause.startswith(str(example.file)) else f"{place}: {cause}"


def _json_line(result: object) -> bytes:
    return msgspec.json.encode(result) + b"\n"


def _text_line(result: Result | Device) -> bytes:
    if isinstance(result, Device):
        guess = f" (perhaps {result.best_guess})" * (result.label != result.best_guess)
        line = f"{result.file} {result.device} {result.ip or '-'}: {result.label}{guess}, {result.confidence:.0%}"
        return _printable(f"{line}, from {result.flows} flows")
    place = " ".join(filter(None, [result.file, "" if result.row is None else f"row {result.row}", result.device]))
    source = "cloud" if result.decided_by == "cloud" else f"exit {result.exit}"
    line = f"{place}: {result.label}, {result.confidence:.0%}, {source}" + ", unsure" * bool(result.reason)
    return _printable(line + ", midstream" * result.midstream + ", unfamiliar" * result.unfamiliar)


def _printable(line: str) -> bytes:
    return "".join(character if character.isprintable() else "?" for character in line).encode() + b"\n"
