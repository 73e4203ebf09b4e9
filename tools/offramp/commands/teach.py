"""`offramp teach`."""

from pathlib import Path

import click

from gateway.errors import UsageError
from gateway.settings.image import Polygon, Region
from offramp.options import Finite, RegionType
from offramp.outputs import BUNDLE, check_outputs
from offramp.video.options import ignore_option

CLOUD_MODEL = "google/siglip2-base-patch16-224"


@click.command("teach")
@click.argument("classes", nargs=-1, metavar="[CLASS]...")
@click.option("--examples", type=click.Path(exists=True, path_type=Path), metavar="DIR", help="As DIR/<class>/*.jpg.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="X.bundle")
@click.option("--region", type=RegionType(), help="The pipeline's region, if the examples are whole frames.")
@ignore_option
@click.option("--name", help="The model's name. The worker's has -cloud added.  [default: the output's stem]")
@click.option("--cloud-model", default=CLOUD_MODEL, show_default=True, metavar="NAME|DIR", help="A SigLIP model.")
@click.option("--network", metavar="NAME|DIR", help="The gateway's network, from timm.  [default: a MobileNetV3]")
@click.option(
    "--tolerance",
    type=Finite(0, 100),
    default=1.0,
    show_default=True,
    metavar="POINTS",
    help="The accuracy that the gateway may give up against the cloud model.",
)
def command(
    classes: tuple[str, ...],
    examples: Path | None,
    output: Path,
    region: Region | None,
    ignore: tuple[Polygon, ...],
    name: str | None,
    cloud_model: str,
    network: str | None,
    tolerance: float,
) -> None:
    """Write X.bundle for the gateway and X-cloud.bundle for the worker, from words, examples or both.

    A CLASS is a word, or name=phrase,phrase. With any CLASS, the class "nothing" is added.
    """
    if not classes and not examples:
        raise UsageError("say what to look for, such as: offramp teach person vehicle animal -o yard.bundle")
    cloud_output = output.with_stem(f"{output.stem}-cloud")
    check_outputs([("-o", output, BUNDLE), ("-o", cloud_output, BUNDLE)], [examples])

    from offramp.hub.held_out import compare_with_old
    from offramp.teach.bundles import TeachRequest, teach
    from offramp.teach.pictures import read_pictures
    from offramp.teach.summary import summary_lines
    from offramp.teach.words import parse_classes

    described = parse_classes(classes)
    pictures = read_pictures(examples, region, ignore) if examples else []
    pair = teach(TeachRequest(name or output.stem, described, pictures, cloud_model, network, tolerance / 100))
    pair.cloud.save(cloud_output)
    pair.gateway.save(output)
    click.echo("\n".join(summary_lines(pair)))
    click.echo(f"\nWrote {output} for the gateway, and {cloud_output} for the worker.")
    for line in compare_with_old(examples, pair.cloud, "cloud") if examples else ():
        click.echo(line)
