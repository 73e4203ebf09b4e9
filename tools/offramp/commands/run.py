from pathlib import Path

import click

from offramp.options import config_option


@click.command("run")
@config_option("The gateway's TOML file.")
def command(config: Path) -> None:
    """Run the gateway until SIGTERM or Ctrl-C. SIGHUP reloads its file and bundles."""
    from gateway.daemon import Gateway
    from gateway.process.lifetime import serve
    from gateway.settings.daemon import GatewaySettings

    serve(config, GatewaySettings, lambda settings: Gateway(settings, config))
