"""`offramp trial`."""

from pathlib import Path

import click
import msgspec

from gateway.errors import UsageError
from offramp.calibration.progress import note
from offramp.hub.record import is_a_hub, read_hub
from offramp.outputs import PAGE, check_outputs
from offramp.trial.export import export
from offramp.trial.findings import findings_of
from offramp.trial.history import histories
from offramp.trial.record import Trial, read_trial
from offramp.trial.report import caveats, report_of, sent_in_a_day
from offramp.trial.totals import totals_of
from offramp.trial.truth import Truth, read_truth
from offramp.watch import printable

PATH = click.Path(path_type=Path)

records_argument = click.argument("records", metavar="RECORD...", nargs=-1, required=True, type=PATH)
labels_option = click.option("--labels", type=PATH, metavar="FILE.csv", help="True labels, by result id or by device.")


@click.group("trial")
def command() -> None:
    """Report on a field trial, or turn its samples into DATA.

    A RECORD is the folder that a gateway's [trial] writes, any folder that holds such folders, or a hub's folder.
    """


@command.command("report")
@records_argument
@click.option("-o", "--output", type=PATH, metavar="FILE.html", help="The page.  [default: trial.html, unless --json]")
@labels_option
@click.option("--json", "in_json", is_flag=True, help="Print the totals as JSON.")
def report_command(records: tuple[Path, ...], output: Path | None, labels: Path | None, in_json: bool) -> None:
    """Write one self-contained page on one gateway's record, or on several."""
    output = output or (None if in_json else Path("trial.html"))
    check_outputs([("-o", output, PAGE)], [labels])
    trial, truth = _read(records, labels)
    totals = totals_of(list(trial.streams.values()), truth)
    for line in caveats(trial, truth):
        note(line)
    past = histories(trial)
    found = findings_of(trial, past, truth, totals)
    if in_json:
        each = [
            {"gateway": stream.gateway, "pipeline": stream.pipeline, **vars(totals_of([stream], truth))}
            for stream in trial.streams.values()
        ]
        overall = {
            "findings": found,
            "sent_bytes_a_day": round(sent_in_a_day(trial, past)),
            "restarts": sum(len(history.outages) for history in past.values()),
            "crashes": sum(history.crashes for history in past.values()),
            "downtime_s": round(sum(history.down_s for history in past.values()), 3),
            "most_waiting": max(history.most_waiting for history in past.values()),
        }
        if trial.only_sent:
            overall |= dict.fromkeys(("restarts", "crashes", "downtime_s"))
        click.echo(msgspec.json.encode({**vars(totals), **overall, "pipelines": each}))
    else:
        for finding in found:
            click.echo(f"{printable(finding.what)}\n  {printable(finding.advice)}")
    if output:
        output.write_text(report_of(trial, truth, totals), "utf-8")
        click.echo(f"Wrote {output}, on {totals.samples:,} samples.", err=in_json)


@command.command("export")
@records_argument
@click.option("-o", "--output", type=PATH, metavar="DIR", required=True, help="A new folder, for the DATA.")
@click.option("--pipeline", metavar="NAME", help="Whose samples, where several pipelines kept some.")
@labels_option
def export_command(records: tuple[Path, ...], output: Path, pipeline: str | None, labels: Path | None) -> None:
    """Write the samples as DATA for `train` and `calibrate`, and every decision as a CSV file."""
    trial, truth = _read(records, labels)
    lines = export(trial, truth, output, pipeline)
    for line in (*trial.notes, *truth.notes):
        note(line)
    click.echo("\n".join(lines))


def _read(records: tuple[Path, ...], labels: Path | None) -> tuple[Trial, Truth]:
    if not any(map(is_a_hub, records)):
        trial = read_trial(records)
        return trial, read_truth(labels, trial)
    if len(records) > 1:
        raise UsageError("give a hub's folder alone: the gateways' own records have the same samples")
    trial, reviewed = read_hub(records[0])
    given = read_truth(labels, trial)
    sources = {sample: source for sample, source in reviewed.sources.items() if sample not in given.labels}
    return trial, Truth(reviewed.labels | given.labels, sources, given.notes)
