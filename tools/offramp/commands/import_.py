"""`offramp import`."""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--output", "path", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--name", help="The model's name.  [default: the output's stem]")
def command(sources: tuple[str, ...], path: Path, name: str | None, **options: Any) -> None:
    """Make a bundle from timm models (timm:NAME) or ONNX files. Several make a ladder: give the smallest first."""
    from offramp.export.importing import import_network, ladder_of
    from offramp.export.options import Options

    networks = [(source, import_network(source, Options(**options))) for source in sources]
    ladder_of(networks, name or path.stem, None).save(path)
