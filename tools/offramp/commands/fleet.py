from pathlib import Path

import click

from gateway.errors import UsageError
from offramp.options import Command, Finite, broker_options


@click.group("fleet")
def command() -> None:
    """Change the settings and models of many gateways, over MQTT alone."""


def target_options(command: Command) -> Command:
    command = click.option("--group", metavar="NAME", help="The gateways whose fleet.groups has this name.")(command)
    return click.option("--to", metavar="ID", help="One gateway.")(command)


def rollout_options(command: Command) -> Command:
    for option in (
        click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing."),
        click.option(
            "--timeout",
            "timeout_s",
            type=Finite(0),
            default=60,
            metavar="SECONDS",
            help="Stop waiting when no gateway has moved on for this long.  [default: 60]",
        ),
        click.option(
            "--trial",
            "probation_s",
            type=Finite(0, 86400),
            default=10,
            metavar="SECONDS",
            help="How long a canary, or a new model or input, runs before it counts as healthy.  [default: 10]",
        ),
        click.option(
            "--lift",
            multiple=True,
            metavar="PIPELINE.SETTING",
            help="Allow it to lift this limit on what leaves the site, such as door.offload.",
        ),
        click.option("--drop", multiple=True, metavar="PIPELINE", help="Allow it to remove this pipeline."),
        click.option("--all", "everyone", is_flag=True, help="Every gateway."),
        target_options,
        broker_options,
        click.option("--key", type=click.Path(path_type=Path), required=True, metavar="KEY", help="The private key."),
    ):
        command = option(command)
    return command


def _target(to: str | None, group: str | None, everyone: bool) -> str:
    from gateway.fleet import push
    from gateway.settings.table import is_a_name

    if (to is not None) + (group is not None) + everyone != 1:
        raise UsageError("name the target with one of --to ID, --group NAME and --all")
    try:
        if to is not None:
            return push.single(is_a_name(to))
        return push.ALL if group is None else push.group(is_a_name(group))
    except ValueError as error:
        raise UsageError(f"{'--group' if to is None else '--to'} {error}") from None


@command.command("keygen")
@click.option("-o", "--output", type=click.Path(path_type=Path, dir_okay=False), required=True, metavar="KEY")
def keygen(output: Path) -> None:
    """Write a private key to KEY, and its public key to KEY.pub."""
    from offramp.fleet.key import generate

    click.echo(f"wrote {output}, which stays with you, and {generate(output)}, for each gateway's fleet.public_key")


@command.command("push")
@click.argument("file", metavar="CHANGE.toml", type=click.Path(path_type=Path))
@rollout_options
@click.option("--canary", metavar="SHARE", help="Try it first on 10%, on 3, or on gw-1,gw-2; go on only if healthy.")
def push(**options: object) -> None:
    """Replace a target's layer of settings with CHANGE.toml, and send the bundles that it names.

    Layers apply in this order: the gateway's own file, all, its groups, itself. It exits 0 only when every gateway of
    the target has confirmed. If leaving something out of the file would remove a pipeline, or lift a limit on what
    leaves the site, it needs --drop or --lift.
    """
    _roll_out(**options)  # type: ignore[arg-type]


@command.command("rollback")
@rollout_options
def rollback(**options: object) -> None:
    """Return a target to the layer that it had before its last push."""
    _roll_out(file=None, canary=None, **options)  # type: ignore[arg-type]


def _roll_out(
    file: Path | None,
    key: Path,
    url: str | None,
    config: Path | None,
    to: str | None,
    group: str | None,
    everyone: bool,
    canary: str | None,
    probation_s: float,
    timeout_s: float,
    dry_run: bool,
    drop: tuple[str, ...],
    lift: tuple[str, ...],
) -> None:
    import asyncio

    from offramp.broker import find_brokers
    from offramp.fleet.canaries import choose_canaries
    from offramp.fleet.change import read_change
    from offramp.fleet.key import FleetKey
    from offramp.fleet.rollout import Rollout, describe, say
    from offramp.fleet.roster import open_roster
    from offramp.fleet.side_effects import check_side_effects

    target, brokers, signer = _target(to, group, everyone), find_brokers(url, config), FleetKey(key)
    written = read_change(file) if file else None

    async def run() -> None:
        async with open_roster(brokers, target) as roster:
            rollout = Rollout(roster, signer, probation_s, timeout_s)
            change = written or rollout.change_back()
            canaries = [] if canary is None else choose_canaries(canary, roster.members)
            describe(roster, change)
            check_side_effects(roster, change, drop, lift, is_rollback=written is None)
            if not dry_run:
                await rollout.run(change, canaries)
                return
            for id, peer in roster.members.items():
                notes = " (offline)" * (not peer.known.online) + " (canary)" * (id in canaries)
                say(f"would go to {id}{notes}")
            say("a dry run: nothing was pushed")

    asyncio.run(run())


@command.command("status")
@broker_options
@target_options
@click.option("--json", "as_json", is_flag=True, help="Each one's whole status, as one JSON object.")
def status(url: str | None, config: Path | None, to: str | None, group: str | None, as_json: bool) -> None:
    """Show the gateways and workers: who is online, on which versions, and how they are doing."""
    import asyncio

    import msgspec

    from offramp.broker import find_brokers
    from offramp.fleet import table
    from offramp.fleet.roster import open_roster

    target, brokers = _target(to, group, to is None and group is None), find_brokers(url, config)

    async def run() -> None:
        async with open_roster(brokers, target, with_workers=True) as roster:
            click.echo(msgspec.json.encode(table.as_json(roster)) if as_json else "\n".join(table.as_lines(roster)))

    asyncio.run(run())


@command.command("forget")
@click.argument("id")
@broker_options
def forget(id: str, url: str | None, config: Path | None) -> None:
    """Forget a gateway that is gone for good, so that pushes stop waiting for it."""
    import asyncio

    from offramp.broker import find_brokers
    from offramp.fleet.forget import forget_gateway

    asyncio.run(forget_gateway(find_brokers(url, config), _target(id, None, False), id))
    click.echo(f"forgot {id}")
