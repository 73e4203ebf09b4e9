"""`offramp evaluate`."""

from pathlib import Path
from typing import get_args

import click
import msgspec

from gateway.errors import UsageError
from gateway.model.bundle import open_bundle
from gateway.model.ladder import fixed_rule
from gateway.settings.image import Region
from gateway.settings.pipeline import Measure, PipelineSettings
from offramp.calibration.temperature import TEMPERATURES
from offramp.data.framing import Framing
from offramp.evaluation.evaluate import as_json, decision_records, evaluate
from offramp.evaluation.learning import learning_lines, learning_section, over_time
from offramp.evaluation.report import report_of
from offramp.evaluation.subjects import on_data, on_saved_scores
from offramp.evaluation.taught import stream, stream_figures, stream_lines, stream_records
from offramp.evaluation.taught_report import stream_report
from offramp.evaluation.text import text_of
from offramp.evaluation.trace import read_trace, replay_trace, trace_lines, trace_section
from offramp.offline import OfflineGateway
from offramp.options import Finite, Numbers, RegionType, per_day_option
from offramp.outputs import DECISIONS, PAGE, check_outputs
from offramp.video.files import visits_file
from offramp.video.options import Looking, looking_options, read_looked_at

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("bundle", type=FILE, required=False)
@click.argument("data", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--cloud", type=FILE, help="The worker's bundle.")
@click.option("--scores", type=FILE, help="In place of BUNDLE and DATA: an .npz of edge, cloud (logits) and labels.")
@click.option("--temperature", type=Finite(*TEMPERATURES), help="With --scores: one that was fitted elsewhere.")
@click.option("--threshold", type=Numbers(), help="In place of the normal plan: one, or one for each local rung.")
@click.option("--measure", type=click.Choice(get_args(Measure)), help="Of --threshold.  [default: margin]")
@click.option("--region", type=RegionType(), help="The pipeline's region, as shares of the frame.")
@click.option("--trace", type=FILE, help="Replay a CSV of time, battery and link through the gateway's policy.")
@click.option("--learn", is_flag=True, help="Also replay the samples as a stream, with site learning on.")
@per_day_option
@click.option("--json", "in_json", is_flag=True, help="Print JSON in place of text.")
@click.option("--report", type=OUTPUT, help="Also write a self-contained HTML page.")
@click.option("--decisions", type=OUTPUT, help="Also write each sample's result, as lines of JSON.")
@looking_options
def command(
    bundle: Path | None,
    data: Path | None,
    cloud: Path | None,
    scores: Path | None,
    temperature: float | None,
    threshold: tuple[float, ...] | None,
    measure: Measure | None,
    region: Region | None,
    trace: Path | None,
    learn: bool,
    per_day: float,
    in_json: bool,
    report: Path | None,
    decisions: Path | None,
    looking: Looking,
) -> None:
    """Measure BUNDLE on DATA, against all-edge, all-cloud and the thresholds of EdgeBoost.

    If DATA is a folder of videos with a visits.csv, count the visits found, the false events and the bytes sent.
    """
    check_outputs(
        [("--report", report, PAGE), ("--decisions", decisions, DECISIONS)], [bundle, data, cloud, scores, trace]
    )
    files = {"Bundle": bundle, "Cloud bundle": cloud, "Data": data, "Scores": scores, "Trace": trace}
    fixed = threshold[0] if threshold and len(threshold) == 1 else threshold
    readings = read_trace(trace) if trace else []
    if scores and not (bundle or cloud or region):
        subject = on_saved_scores(scores, fixed, measure or "margin", temperature)
    elif bundle and data and not (scores or temperature):
        if measure and not threshold:
            raise UsageError("--measure needs --threshold: the plans keep the measure that `calibrate` was given")
        model = open_bundle(bundle)
        rule = None if fixed is None else fixed_rule(model.manifest, fixed, measure or "margin")
        if listing := visits_file(data):
            if trace or report or decisions or learn:
                raise UsageError("--trace, --learn, --report and --decisions are for samples, and not for scenes")
            from offramp.video.scenes import evaluate_scenes, scenes_json, scenes_text

            gateway = OfflineGateway(model, open_bundle(cloud) if cloud else None, rule, Framing(looks=True))
            scenes = evaluate_scenes(listing, gateway, looking)
            click.echo(scenes_json(scenes) if in_json else scenes_text(scenes))
            return
        examples, framing = read_looked_at(data, model.manifest, looking)
        if model.head:
            if trace:
                raise UsageError("--trace compares a bundle's stored plans, and a taught bundle has none")
            streamed = stream(model, open_bundle(cloud) if cloud else None, examples, rule, framing)
            figures = stream_figures(model.manifest, streamed)
            click.echo(msgspec.json.encode(figures) if in_json else "\n".join(stream_lines(figures, per_day)))
            if report:
                page = stream_report(model.manifest, streamed, figures, per_day, _given(files, region))
                report.write_text(page, "utf-8")
            if decisions:
                decisions.write_bytes(
                    msgspec.json.Encoder().encode_lines(stream_records(streamed, model.manifest.labels))
                )
            return
        subject = on_data(model, examples, open_bundle(cloud) if cloud else None, fixed, measure or "margin", framing)
    else:
        raise UsageError(
            "give BUNDLE and DATA, or else --scores, which takes --temperature but not --cloud or --region"
        )
    evaluation = evaluate(subject, per_day)
    stretches = replay_trace(evaluation, readings, PipelineSettings(bundle=Path(), threshold=fixed)) if trace else []
    learnt = over_time(subject) if learn else []
    quality = evaluation.figures.quality
    if in_json:
        replays = {name: parts for name, parts in (("trace", stretches), ("learning", learnt)) if parts}
        click.echo(msgspec.json.encode(as_json(evaluation) | replays))
    else:
        replayed = [
            *(trace_lines(stretches, quality) if trace else ()),
            *(learning_lines(learnt, quality) if learn else ()),
        ]
        click.echo("\n".join([text_of(evaluation), *replayed]))
    if report:
        more = [
            *([trace_section(stretches, quality)] if trace else ()),
            *([learning_section(learnt, quality)] if learn else ()),
        ]
        report.write_text(report_of(evaluation, _given(files, region), *more), "utf-8")
    if decisions:
        decisions.write_bytes(msgspec.json.Encoder().encode_lines(decision_records(evaluation)))


def _given(files: dict[str, Path | None], region: Region | None) -> dict[str, str]:
    """The command's files and region, for a report."""
    given = {name: click.format_filename(path) for name, path in files.items() if path}
    return given | ({"Region": ", ".join(f"{edge:g}" for edge in region)} if region else {})
