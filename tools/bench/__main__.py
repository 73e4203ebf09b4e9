"""Every kind of input through every interface, small and large, beside a plain baseline or a limit.

WORDS choose the rows whose names hold one of them, as in `python -m bench outbox "train flows"`. It makes its own
input, and its models are tiny, so that the time is Offramp's. It needs Linux and Mosquitto.
"""

from pathlib import Path

import click

from bench.interfaces import commands, daemons, hub, outbox, teaching, video
from bench.interfaces.kinds import Frames
from gateway.model.bundle import open_bundle
from rig.site import temporary_site


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="X.bundle",
    help="A real camera model, for the rows on starting and on the offload path.",
)
@click.option("--list", "listing", is_flag=True, help="Print the rows' names.")
def main(words: tuple[str, ...], model: Path | None, listing: bool) -> None:
    rows = [*daemons.rows(open_bundle(model) if model else Frames().bundle()), *outbox.rows(), *commands.rows()]
    rows += [*video.rows(), *teaching.rows(), *hub.rows()]
    rows = [row for row in rows if not words or any(word in row.name for word in words)]
    if not rows:
        raise click.UsageError("no row has such a name; --list prints them")
    if listing:
        click.echo("\n".join(row.name for row in rows))
        return
    click.echo("| | small | time | peak MB | large | time | CPU | peak MB | beside the large |\n" + "| --- " * 9 + "|")
    for row in rows:
        runs = []
        for size in row.sizes:
            with temporary_site() as site:
                runs.append(row.measure(site, size))
        for small, large in zip(*runs, strict=True):
            cells = [f"{row.name}{large.stage}", small.input, small.time, f"{small.peak_mb:.0f}"]
            cells += [large.input, large.time, large.cpu, f"{large.peak_mb:.0f}", large.beside]
            click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
