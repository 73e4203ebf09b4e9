from pathlib import Path

import click

from gateway.errors import UsageError
from offramp.options import Finite, broker_options


@click.command("replay")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--topic", required=True, help="Where to publish. A + stands for the name of the device.")
@broker_options
@click.option("--rate", type=Finite(0, min_open=True), help="Messages a second. [default: to suit DATA]")
@click.option("--qos", type=click.IntRange(0, 1), default=1, show_default=True)
@click.option("--limit", type=click.IntRange(1), help="Stop after this many messages.")
def command(
    data: Path, topic: str, url: str | None, config: Path | None, rate: float | None, qos: int, limit: int | None
) -> None:
    """Publish DATA, a folder or one file, as a device would. A frame's id is its file's name."""
    import asyncio
    from itertools import islice

    from offramp.broker import find_brokers
    from offramp.kinds import all_kinds
    from offramp.replay.publish import publish

    if not topic or "#" in topic:
        raise UsageError("--topic must name a topic, with no #")
    broker = find_brokers(url, config).broker
    kinds = sorted(all_kinds(), key=lambda kind: kind.replay_order)
    messages = next(found for kind in kinds if (found := kind.replay(data)) is not None)
    count = asyncio.run(publish(islice(messages, limit), broker, topic, qos, rate))
    click.echo(f"published {count} messages to {topic}", err=True)
