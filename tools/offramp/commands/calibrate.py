"""`offramp calibrate`."""

import shutil
from pathlib import Path
from typing import get_args

import click

from gateway.errors import UsageError
from gateway.model.bundle import open_bundle
from gateway.settings.image import Region
from gateway.settings.pipeline import Measure
from offramp.calibration.calibrate import calibrate
from offramp.calibration.goal import Goal
from offramp.calibration.summary import print_summary
from offramp.options import Finite, RegionType, per_day_option
from offramp.outputs import BUNDLE, check_outputs
from offramp.video.options import Looking, looking_options, read_looked_at

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("bundle", type=FILE)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--cloud", type=FILE, help="The worker's bundle. Without it, the top rung is the last local exit.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="By default, BUNDLE is replaced.")
@click.option(
    "--tolerance",
    type=Finite(0, 100),
    metavar="POINTS",
    help=f"The accuracy that the normal plan may give up against the top rung.  [default: {Goal.tolerance * 100:g}]",
)
@click.option(
    "--guarantee",
    type=Finite(0, 1, min_open=True, max_open=True),
    metavar="P",
    help="Keep the tolerance with this probability, not just on average.",
)
@click.option("--offload-share", type=Finite(0, 1), metavar="S", help="Offload this share, in place of a tolerance.")
@click.option("--measure", type=click.Choice(get_args(Measure)), default="margin", help="The measure of confidence.")
@click.option("--region", type=RegionType(), help="The pipeline's region, as shares of the frame.")
@click.option("--copies/--no-copies", default=True, help="Try sending a small copy before the original.")
@click.option("--int8/--no-int8", default=True, help="Use int8 where it is faster here and within the tolerance.")
@click.option("--plans", is_flag=True, help="List every plan.")
@per_day_option
@looking_options
def command(
    bundle: Path,
    data: Path,
    cloud: Path | None,
    output: Path | None,
    tolerance: float | None,
    guarantee: float | None,
    offload_share: float | None,
    measure: Measure,
    region: Region | None,
    copies: bool,
    int8: bool,
    plans: bool,
    per_day: float,
    looking: Looking,
) -> None:
    """Fit BUNDLE's temperatures and plans to DATA, which need not have labels."""
    output = output or bundle
    if offload_share is not None and not cloud:
        raise UsageError("--offload-share needs --cloud")
    if offload_share is not None and (tolerance, guarantee) != (None, None):
        raise UsageError("--offload-share sets the thresholds by itself; leave out --tolerance and --guarantee")
    if guarantee and tolerance == 0:
        raise UsageError("no amount of data can guarantee a tolerance of 0; widen --tolerance")
    check_outputs([("-o", output, BUNDLE)], [cloud, data])
    model = open_bundle(bundle)
    if model.manifest.cloud and not cloud and output == bundle:
        raise UsageError(
            f"{bundle} was calibrated against {model.manifest.cloud.name}; give that bundle with --cloud, "
            "or write a bundle that never offloads with -o"
        )
    goal = Goal(
        Goal.tolerance if tolerance is None else tolerance / 100, guarantee, offload_share, measure, copies, int8
    )
    examples, framing = read_looked_at(data, model.manifest, looking)
    done = calibrate(model, examples, open_bundle(cloud) if cloud else None, goal, framing)
    float_copy = None
    if done.quantised and output.exists() and output.samefile(bundle):
        float_copy = shutil.copyfile(bundle, f"{bundle}.float")  # int8 cannot be undone
    done.bundle.save(output)
    print_summary(done, plans, per_day)
    click.echo(f"\nWrote {output}." + (f" The model in float is kept as {float_copy}." if float_copy else ""))
