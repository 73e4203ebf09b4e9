"""The `offramp` command: finds a subcommand, and turns failures into one line and an exit status."""

import importlib
import sys

import click

from gateway import __version__
from gateway.errors import OfframpError

# Listed here so that `--help` imports none of them.
COMMANDS = {
    "demo": "Run a broker, a gateway, a worker and a camera, with no set-up.",
    "run": "Run the gateway.",
    "worker": "Run a cloud worker.",
    "check": "Check a config file, its bundles, its brokers and its workers.",
    "teach": "Make a gateway's bundle and a worker's from words or a few examples.",
    "import": "Make a bundle from timm models or ONNX files.",
    "train": "Train a bundle on your own examples.",
    "calibrate": "Fit a bundle's temperatures and plans to your data.",
    "evaluate": "Measure a bundle against the baselines.",
    "classify": "Classify files, offline.",
    "replay": "Publish DATA to a topic, as a device would.",
    "watch": "Print the results, errors and status of gateways.",
    "fleet": "Push signed settings and models to gateways, and see their status.",
    "cloud": "Set up a server for a fleet, and give each gateway its login.",
    "hub": "Run the hub: the fleet's page, alerts, notifications and review.",
    "trial": "Report on a field trial, or turn its samples into DATA.",
}

# The extra that brings each optional package.
EXTRAS = {"torch": "train", "timm": "train", "onnx": "onnx", "amqtt": "demo", "setproctitle": "demo"}
EXTRAS |= dict.fromkeys(("apprise", "cryptography", "jinja2"), "hub")
EXTRAS |= dict.fromkeys(("transformers", "huggingface_hub"), "teach")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"offramp.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def offramp() -> None:
    """An MQTT edge gateway that classifies on the device and asks the cloud only when unsure."""


def main() -> None:
    try:
        offramp(prog_name="offramp")
    except OfframpError as error:
        click.echo(error, err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        sys.exit(f"this command needs the `{extra}` extra; in Offramp's folder, run: pip install '.[{extra}]'")
