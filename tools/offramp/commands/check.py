import sys
from pathlib import Path

import click

from offramp.options import config_option

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command("check")
@config_option("A gateway's or a worker's TOML file.")
def command(config: Path) -> None:
    """Check a config file, load its bundles, connect to its brokers, and ask whether a worker answers."""
    import asyncio

    from offramp.check import findings

    async def show() -> bool:
        failed = False
        async for finding in findings(config):
            click.echo(f"{click.style(f'{finding.level:8}', COLOURS[finding.level])}{finding.subject}: {finding.text}")
            failed |= finding.level == "failed"
        return failed

    sys.exit(int(asyncio.run(show())))
