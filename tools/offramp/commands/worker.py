from pathlib import Path

import click

from offramp.options import config_option


@click.command("worker")
@config_option("The worker's TOML file.")
def command(config: Path) -> None:
    """Run a cloud worker until SIGTERM or Ctrl-C. SIGHUP reloads its bundles. Start more to share the load."""
    from cloud_worker.worker import Worker
    from gateway.process.lifetime import serve
    from gateway.settings.daemon import WorkerSettings

    serve(config, WorkerSettings, lambda settings: Worker(settings, config))
