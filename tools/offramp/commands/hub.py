"""`offramp hub`."""

from pathlib import Path

import click

from gateway.errors import OfframpError, UsageError
from offramp.options import Finite, config_option

HUB_FILE = "The hub's TOML file."


@click.group("hub", invoke_without_command=True)
@config_option(HUB_FILE, required=False)
@click.pass_context
def command(context: click.Context, config: Path | None) -> None:
    """Run the hub until SIGTERM or Ctrl-C: the fleet's page, alerts, notifications and review."""
    if context.invoked_subcommand:
        return
    if config is None:
        raise UsageError("give the hub's file with -c FILE; `offramp cloud init` writes one")

    from gateway.process.lifetime import serve
    from offramp.hub.daemon import Hub
    from offramp.hub.settings import HubSettings

    serve(config, HubSettings, Hub)


@command.command("notify")
@config_option(HUB_FILE)
def notify_command(config: Path) -> None:
    """Send a test notification to each URL in [notify], and say why any fails."""
    from gateway.settings.load import errors_at, load_settings
    from offramp.hub.notifier import destinations_of
    from offramp.hub.settings import HubSettings

    settings = load_settings(config, HubSettings)
    with errors_at(f"{config}: "):
        destinations = destinations_of(settings.notify)
    if not destinations:
        raise UsageError(f"{config}: it has no [notify.NAME] table; see docs/hub.md")
    failed = []
    for destination in destinations:
        reasons = destination.send("Offramp hub: a test", "Notifications from the hub arrive here.")
        click.echo(f"{destination.name}: {'sent' if reasons is None else ' '.join(['failed.', *reasons])}")
        failed += [] if reasons is None else [destination.name]
    if failed:
        raise OfframpError(f"not sent to {', '.join(failed)}")


@command.command("export")
@config_option(HUB_FILE)
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new folder.")
@click.option("--model", metavar="NAME", help="The cloud model whose samples to take, where there are several.")
@click.option(
    "--with",
    "earlier",
    type=click.Path(exists=True, path_type=Path),
    metavar="DATA",
    help="Add the examples that the old model learnt from.",
)
@click.option("--unchecked", is_flag=True, help="Add the samples that nobody has checked, with the cloud's labels.")
@click.option(
    "--hold-out",
    type=Finite(0, 0.5),
    default=0.25,
    show_default=True,
    metavar="SHARE",
    help="How much is kept back, to compare the new model with the old.",
)
def export_command(
    config: Path, output: Path, model: str | None, earlier: Path | None, unchecked: bool, hold_out: float
) -> None:
    """Write the samples that people have checked as DATA for `teach --examples` or `train`."""
    from gateway.settings.load import load_settings
    from offramp.hub.corrections import export_corrections
    from offramp.hub.settings import HubSettings

    folder = load_settings(config, HubSettings).state_dir
    click.echo("\n".join(export_corrections(folder, output, model, hold_out, unchecked, earlier)))
