"""`offramp cloud`."""

import shlex
from pathlib import Path

import click

FOLDER = click.Path(file_okay=False, path_type=Path)
SERVICES_FOLDER = Path("/etc/offramp")
NO_BROKER = "No broker is running from that folder; it reads the logins when it starts."


@click.group("cloud")
def command() -> None:
    """Set up a server for the broker, the workers and the hub, and give each gateway its login."""


@command.command("init")
@click.argument("host")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="The broker's port.  [default: 8883]")
@click.option("--keep-samples", type=click.IntRange(1), metavar="DAYS", help="Have the hub keep samples for review.")
@click.option("-o", "--output", type=FOLDER, required=True, metavar="DIR", help="/etc/offramp, for the services.")
def init_command(host: str, port: int | None, keep_samples: int | None, output: Path) -> None:
    """Write the files for a server that gateways reach as HOST. Run it on that server.

    Files that exist are kept as they are, so it is safe to run again.
    """
    from offramp.cloud.server import init

    again = (output / "hub.toml").exists()
    url, folder = init(host, port, output, keep_samples), shlex.quote(str(output))
    if output.absolute() == SERVICES_FOLDER:
        start, sudo = (
            ["sudo systemctl start offramp-broker offramp-worker@1 offramp-hub   # after `scripts/install cloud`"],
            "sudo ",
        )
    else:
        daemons = [f"offramp {name} -c {folder}/{name}.toml" for name in ("worker", "hub")]
        start, sudo = [f"mosquitto -c {folder}/mosquitto.conf", *daemons], ""
    lines = [
        f"{'Kept the files that were in' if again else 'Wrote'} {output}, for a broker at {url}.",
        "Allow that port in the server's firewall.",
        f"\nPut the cloud's bundles in {folder}/models. Start the broker, a worker and the hub:",
        *(f"    {line}" for line in start),
        "\nMake a folder for each gateway:",
        f"    {sudo}offramp cloud enrol {folder} gate-1 -o gate-1",
        "\nCopy operator.toml and ca.crt to your own computer, and move fleet.key there. Then push a model:",
        "    offramp fleet push change.toml -c operator.toml --key fleet.key --all",
        f"\nThe hub's page is at http://127.0.0.1:8788, and its password is in {folder}/secrets/http.token.",
    ]
    if again and keep_samples:
        lines.append("hub.toml was not changed: to keep samples, edit [review] in it.")
    elif not again:
        kept = f"for {keep_samples} days" if keep_samples else "only if you turn on [review] in hub.toml"
        lines.append(f"The hub keeps the samples that gateways send to the cloud {kept}.")
    click.echo("\n".join(lines))


@command.command("enrol")
@click.argument("cloud", metavar="DIR", type=FOLDER)
@click.argument("id")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="A group for pushes. Give it once for each.")
@click.option("-o", "--output", type=FOLDER, required=True, metavar="OUT", help="The gateway's folder.")
def enrol_command(cloud: Path, id: str, groups: tuple[str, ...], output: Path) -> None:
    """Give the gateway ID a login, and write its folder. A running broker takes the login at once.

    Files that exist are kept as they are, so it is safe to run again.
    """
    from offramp.cloud.gateways import enrol

    told, folder = enrol(cloud, id, groups, output), shlex.quote(str(output))
    click.echo(f"{id} is enrolled. {'The broker has its login.' if told else NO_BROKER}")
    click.echo(f"Add its cameras to {folder}/gateway.toml. Copy {folder} to the gateway, and run there:")
    click.echo(f"    sudo scripts/install --from {shlex.quote(output.name)}")


@command.command("revoke")
@click.argument("cloud", metavar="DIR", type=FOLDER)
@click.argument("id")
def revoke_command(cloud: Path, id: str) -> None:
    """End the login of the gateway ID, and disconnect it. Enrol it again to give it a new one."""
    from offramp.cloud.gateways import revoke

    told = revoke(cloud, id)
    click.echo(f"{id} is revoked. {'The broker disconnects it now.' if told else NO_BROKER}")
    click.echo(f"If it is gone for good, also run: offramp fleet forget {id} -c operator.toml")
