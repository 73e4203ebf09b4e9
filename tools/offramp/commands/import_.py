"""`offramp import`."""

import re
from pathlib import Path
from typing import Any

import click

from gateway.errors import UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.kinds import Input
from gateway.inputs.sensor.spec import SensorInput
from offramp.data.labels import read_labels
from offramp.options import Numbers

# The options that only one kind of input takes.
KIND_OF_OPTION = dict.fromkeys(("size", "fit", "crop_share", "bgr"), "image")
KIND_OF_OPTION |= dict.fromkeys(("channels", "window", "step"), "sensor")
LAYOUTS = {"nchw": "channels-first", "nhwc": "channels-last"}
MAX_SIZE = 4096


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[xX]([1-9]\d{0,3}))?", text)
    if not match or max(size := (int(match[1]), int(match[2] or match[1]))) > MAX_SIZE:
        raise click.BadParameter(f"write it as 224 or 320x240, up to {MAX_SIZE}")
    return size


def _channels(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise click.BadParameter("give each channel its own name, with commas between")
    return names


@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="X.bundle")
@click.option("--name", help="The model's name.  [default: the output's stem]")
@click.option("--input", type=click.Choice(["image", "sensor"]), default="image", show_default=True)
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
@click.option("--size", callback=_size, metavar="PX|WxH", help="Images: the model's input, where that is free.")
@click.option(
    "--fit",
    type=click.Choice(["crop", "squash", "letterbox"]),
    help="Images: how a frame takes the model's shape.  [default: timm's own; for a file, squash]",
)
@click.option("--crop-share", type=click.FloatRange(0.1, 1), help="Images: how much of the shorter side a crop keeps.")
@click.option("--bgr", is_flag=True, help="Images: the model takes blue first, as OpenCV gives it.")
@click.option("--channels", callback=_channels, metavar="A,B...", help="Sensors: the channels' names, in order.")
@click.option("--window", type=click.IntRange(1), help="Sensors: readings in a sample, where that is free.")
@click.option("--step", type=click.IntRange(1), help="Sensors: readings between windows.  [default: half a window]")
def command(sources: tuple[str, ...], output: Path, name: str | None, labels: str | None, **chosen: Any) -> None:
    """Make a bundle from timm models (timm:NAME) or ONNX files. Several make a ladder: give the smallest first."""
    for option, kind in KIND_OF_OPTION.items():
        if chosen[option] and kind != chosen["input"]:
            raise UsageError(f"--{option.replace('_', '-')} is for --input {kind}")
    if chosen["crop_share"] and chosen["fit"] not in (None, "crop"):
        raise UsageError("--crop-share is for --fit crop")
    if output.resolve() in [Path(source).resolve() for source in sources]:
        raise UsageError(f"-o would replace the source, {output}; give another name")
    chosen["layout"] = LAYOUTS.get(chosen["layout"], chosen["layout"])
    names = read_labels(labels) if labels is not None else None

    from offramp.export.importing import import_network, ladder_of
    from offramp.export.options import Options

    networks = []
    for source in sources:
        network = import_network(source, Options(**chosen))
        click.echo(f"{source}: {_described(network.input)}; {network.summary}; matches its source", err=True)
        networks.append((source, network))
    bundle = ladder_of(networks, name or output.stem, names)
    bundle.save(output)
    classes = bundle.manifest.labels
    click.echo(
        f"{output}: {bundle.manifest.name}@{bundle.hash[:8]}, {len(classes):,} classes: {classes[0]} to {classes[-1]}"
    )
    if not names and not any(network.labels for _, network in networks):
        click.echo("Its classes have only numbers; --labels names them.", err=True)
    if isinstance(spec := bundle.manifest.input, ImageInput) and spec.fit == "crop" and not chosen["fit"]:
        click.echo("A centre crop drops the sides of a wide scene; --fit squash keeps the whole frame.", err=True)


def _described(spec: Input) -> str:
    if isinstance(spec, SensorInput):
        return f"channels {', '.join(spec.channels)}, {spec.length} at a time"
    assert isinstance(spec, ImageInput)
    return f"{spec.width}x{spec.height}, {spec.fit}" + f" {spec.crop_share:g}" * (spec.fit == "crop")
