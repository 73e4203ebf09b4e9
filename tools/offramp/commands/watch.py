from pathlib import Path

import click

from gateway.errors import UsageError
from offramp.options import broker_options


@click.command("watch")
@broker_options
@click.option("--gateway", default="+", metavar="ID", help="Only this gateway.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
def command(url: str | None, config: Path | None, gateway: str, as_json: bool) -> None:
    """Print the results, errors, events, alerts and changes of status of gateways, until Ctrl-C."""
    import asyncio
    from contextlib import suppress

    from offramp.broker import find_brokers
    from offramp.watch import Watcher

    if gateway != "+" and set(gateway) & set("/+#"):
        raise UsageError("--gateway takes one gateway's id")
    brokers = find_brokers(url, config)
    with suppress(KeyboardInterrupt):
        asyncio.run(Watcher(brokers, gateway, as_json).run())
