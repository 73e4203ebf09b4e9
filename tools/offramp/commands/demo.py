import asyncio

import click


@click.command("demo")
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="How long the camera runs.  [default: each image once, and on while the dashboard is open]",
)
def command(seconds: float | None) -> None:
    """Run a broker, a gateway, a worker and a simulated camera on this machine, and keep score."""
    from offramp.demo.run import demo

    asyncio.run(demo(seconds))
