"""`offramp demo`."""

import asyncio
import tempfile
from pathlib import Path

import click

from gateway.errors import UsageError


@click.command("demo")
@click.option(
    "--classes", metavar="WORD,...", help="Teach these, such as person,vehicle, and watch real video for them."
)
@click.option(
    "--camera",
    metavar="URL|FILE|-",
    help="With --classes: your own. It asks for the password of rtsp://USER@HOST/PATH, and with - for the whole url."
    "  [default: two clips that ship with it]",
)
@click.option("--cloud-model", metavar="NAME|DIR", help="With --classes: as for `offramp teach`.")
@click.option("--network", metavar="NAME|DIR", help="With --classes: as for `offramp teach`.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="How long the camera runs.  [default: each image once, or while the dashboard is open; video until Ctrl-C]",
)
def command(classes: str | None, camera: str | None, seconds: float | None, **models: str | None) -> None:
    """Run a broker, a gateway, a worker and a camera on this machine. It keeps score, or watches real video."""
    if classes is None:
        if camera or any(models.values()):
            raise UsageError("say what to look for too, such as --classes person,vehicle")
        from offramp.demo.run import demo

        asyncio.run(demo(seconds))
        return

    from setproctitle import setproctitle

    setproctitle("offramp demo")  # takes the camera's url, which may hold a password, out of the process list

    from offramp.commands import teach
    from offramp.demo.watching import camera_urls, watch

    cameras = camera_urls(camera)  # before the teaching, which can take minutes
    with tempfile.TemporaryDirectory(prefix="offramp-demo-") as folder:
        bundle, words = Path(folder, "yard.bundle"), tuple(word.strip() for word in classes.split(",") if word.strip())
        click.get_current_context().invoke(
            teach.command, classes=words, output=bundle, **{key: name for key, name in models.items() if name}
        )
        if camera is None:
            click.echo("The clips are from Intel's sample-videos (CC BY 4.0).")
        asyncio.run(watch(bundle, bundle.with_stem("yard-cloud"), cameras, seconds))
