"""`offramp train`."""

from pathlib import Path
from typing import Any

import click

from gateway.errors import UsageError
from gateway.model.bundle import open_bundle
from offramp.kinds import kind_named, kind_names
from offramp.kinds.options import KindOptions
from offramp.outputs import BUNDLE, check_outputs

KIND_OPTIONS = KindOptions(lambda kind: kind.train_options)


@KIND_OPTIONS
@click.command("train")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--input", "kind", type=click.Choice(kind_names()), required=True)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="X.bundle")
@click.option("--name", help="The model's name.  [default: the output's stem]")
@click.option("--network", metavar="NAME", help="A built-in network or, for images, a timm CNN.")
@click.option("--exits/--no-exits", default=True, help="A worker's model needs none.")
@click.option("--teacher", type=click.Path(path_type=Path), metavar="C.bundle", help="The cloud model, to learn from.")
@click.option("--epochs", type=click.IntRange(1), help="Passes over the data.  [default: by network and data]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option(
    "--hold-out",
    type=click.FloatRange(0.01, 0.5),
    default=0.2,
    show_default=True,
    metavar="SHARE",
    help="How much is kept back for calibration, up to about 5,000 samples.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    default=0.5,
    show_default=True,
    metavar="POINTS",
    help="The accuracy that the normal plan may give up.",
)
@click.option(
    "--int8/--no-int8",
    default=None,
    help="Use int8 where it is faster here and within the tolerance.  [default: only with exits]",
)
def command(
    output: Path, name: str | None, teacher: Path | None, tolerance: float, int8: bool | None, **chosen: Any
) -> None:
    """Train a network with early exits on DATA, and calibrate it on a part that is held out."""
    own = KIND_OPTIONS.take(kind_named(chosen["kind"]), chosen)
    cloud = open_bundle(teacher) if teacher else None
    if teacher and output.exists() and output.samefile(teacher):
        raise UsageError(f"-o would replace the teacher, {teacher}; give another name")
    check_outputs([("-o", output, BUNDLE)], [chosen["data"]])

    from offramp.calibration.calibrate import calibrate
    from offramp.calibration.goal import Goal
    from offramp.calibration.summary import print_summary
    from offramp.hub.held_out import compare_with_old
    from offramp.train.recipe import Options
    from offramp.train.run import train

    bundle, held_out = train(Options(**chosen, for_kind=own), output, name or output.stem, cloud)
    done = calibrate(bundle, held_out, cloud, Goal(tolerance / 100, int8=chosen["exits"] if int8 is None else int8))
    done.bundle.save(output)
    print_summary(done)
    click.echo(f"\nWrote {output}.")
    for line in compare_with_old(chosen["data"], done.bundle, "gateway" if chosen["exits"] else "cloud"):
        click.echo(line)
