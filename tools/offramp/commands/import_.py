"""`offramp import`."""

from pathlib import Path
from typing import Any

import click

from gateway.errors import UsageError
from offramp.data.labels import read_labels
from offramp.export.importing import import_network, ladder_of
from offramp.kinds import kind_named, kind_names
from offramp.kinds.options import KindOptions
from offramp.options import Numbers
from offramp.outputs import BUNDLE, check_outputs

KIND_OPTIONS = KindOptions(lambda kind: kind.import_options)
LAYOUTS = {"nchw": "channels-first", "nhwc": "channels-last"}


@KIND_OPTIONS
@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="X.bundle")
@click.option("--name", help="The model's name.  [default: the output's stem]")
@click.option("--input", type=click.Choice(kind_names()), default="image", show_default=True)
@click.option("--labels", metavar="FILE", help="Class names: a text, JSON or CSV file, a bundle, or a,b,c.")
@click.option("--scale", type=click.FloatRange(1e-9, 1e9), help="The model is fed (value / scale - mean) / std.")
@click.option("--mean", type=Numbers(), help="One number, or one for each channel.")
@click.option("--std", type=Numbers(), help="One number, or one for each channel.")
@click.option(
    "--layout",
    type=click.Choice([*LAYOUTS, *LAYOUTS.values()], case_sensitive=False),
    help="Of an ONNX file's input, where its shape does not show it.",
)
@click.option("--scores", type=click.Choice(["logits", "probabilities"]), help="What it gives.  [default: by trial]")
@click.option("--scores-from", metavar="OUTPUT", help="The output to read, of an ONNX file that has several.")
def command(sources: tuple[str, ...], output: Path, name: str | None, labels: str | None, **chosen: Any) -> None:
    """Make a bundle from timm models (timm:NAME) or ONNX files. Several make a ladder: give the smallest first."""
    kind = kind_named(chosen.pop("input"))
    own = KIND_OPTIONS.take(kind, chosen)
    if output.resolve() in [Path(source).resolve() for source in sources]:
        raise UsageError(f"-o would replace the source, {output}; give another name")
    check_outputs([("-o", output, BUNDLE)], [])
    chosen["layout"] = LAYOUTS.get(chosen["layout"], chosen["layout"])
    names = read_labels(labels) if labels is not None else None
    importer = kind.importer(**chosen, **own)

    networks = []
    for source in sources:
        network = import_network(source, importer)
        verdict = f"GUESSED: {', '.join(network.guessed)}" if network.guessed else "matches its source"
        click.echo(f"{source}: {importer.describe(network.input)}; {network.summary}; {verdict}", err=True)
        networks.append((source, network))
    bundle = ladder_of(networks, importer, name or output.stem, names)
    bundle.save(output)
    classes = bundle.manifest.labels
    click.echo(
        f"{output}: {bundle.manifest.name}@{bundle.hash[:8]}, {len(classes):,} classes: {classes[0]} to {classes[-1]}"
    )
    if not names and not any(network.labels for _, network in networks):
        click.echo("Its classes have only numbers; --labels names them.", err=True)
    if any(network.guessed for _, network in networks):
        click.echo(
            "A wrong guess costs accuracy and gives no error. `offramp calibrate` tries the usual choices on your "
            "labelled images, and keeps the best. If you know the right ones, give them as options.",
            err=True,
        )
    if advice := importer.advice(bundle.manifest.input):
        click.echo(advice, err=True)
