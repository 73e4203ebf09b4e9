"""`offramp trial`."""

from pathlib import Path

import click
import msgspec

from gateway.errors import UsageError
from offramp.calibration.progress import note
from offramp.trial.export import export
from offramp.trial.record import read_trial
from offramp.trial.report import caveats, report_of
from offramp.trial.totals import totals_of
from offramp.trial.truth import read_truth

PATH = click.Path(path_type=Path)

records_argument = click.argument("records", metavar="RECORD...", nargs=-1, required=True, type=PATH)
labels_option = click.option("--labels", type=PATH, metavar="FILE.csv", help="True labels, by result id or by device.")


@click.group("trial")
def command() -> None:
    """Report on a field trial, or turn its samples into DATA.

    A RECORD is the folder that a gateway's [trial] writes, or any folder that holds such folders.
    """


@command.command("report")
@records_argument
@click.option("-o", "--output", type=PATH, metavar="FILE.html", help="The page.  [default: trial.html, unless --json]")
@labels_option
@click.option("--json", "in_json", is_flag=True, help="Print the totals as JSON.")
def report_command(records: tuple[Path, ...], output: Path | None, labels: Path | None, in_json: bool) -> None:
    """Write one self-contained page on one gateway's record, or on several."""
    if output and output.exists() and output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"that would replace {output}; give a name that ends in .html")
    trial = read_trial(records)
    truth = read_truth(labels, trial)
    totals = totals_of(list(trial.streams.values()), truth)
    for line in caveats(trial, truth):
        note(line)
    if in_json:
        each = [
            {"gateway": stream.gateway, "pipeline": stream.pipeline, **vars(totals_of([stream], truth))}
            for stream in trial.streams.values()
        ]
        click.echo(msgspec.json.encode({**vars(totals), "pipelines": each}))
    if output or not in_json:
        output = output or Path("trial.html")
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(report_of(trial, truth, totals), "utf-8")
        click.echo(f"Wrote {output}, on {totals.samples:,} samples.", err=in_json)


@command.command("export")
@records_argument
@click.option("-o", "--output", type=PATH, metavar="DIR", required=True, help="A new folder, for the DATA.")
@click.option("--pipeline", metavar="NAME", help="Whose samples, where several pipelines kept some.")
@labels_option
def export_command(records: tuple[Path, ...], output: Path, pipeline: str | None, labels: Path | None) -> None:
    """Write the samples as DATA for `train` and `calibrate`, and every decision as a CSV file."""
    trial = read_trial(records)
    truth = read_truth(labels, trial)
    lines = export(trial, truth, output, pipeline)
    for line in (*trial.notes, *truth.notes):
        note(line)
    click.echo("\n".join(lines))
