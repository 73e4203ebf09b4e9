"""What the tools do for network flows."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.inputs.flow.sources import STDIN
from gateway.inputs.flow.spec import FlowInput
from offramp.data.example import Example
from offramp.kinds.base import Kind, ReadFile, Summary
from offramp.kinds.flow.census import Census
from offramp.kinds.flow.data import capture_files, follow_capture, on_networks, read_captures

if TYPE_CHECKING:
    from gateway.model.runner import Runner
    from offramp.replay.publish import Replayed
    from offramp.train.recipe import Options, Recipe


class FlowKind(Kind):
    unfamiliar_margin = 6.0  # a known device has a few flows that are unlike all its others
    familiar_share = 0.1  # one unit may repeat its flows exactly, and another unit differs a little
    train_options = (
        click.Option(
            ["--packets"],
            type=click.IntRange(1, 32),
            metavar="N",
            help="Flows: the packets in one sample.  [default: 5]",
        ),
    )
    classify_options = (
        click.Option(
            ["--devices"], is_flag=True, help="Flows: one result for each device in each file, not each flow."
        ),
        click.Option(
            ["--local-network", "networks"], multiple=True, metavar="CIDR", help="Flows.  [default: private ranges]"
        ),
    )
    replay_order = 0  # first, because a capture's first bytes identify it

    def read_data(self, path: Path, spec: FlowInput) -> list[Example]:
        return read_captures(path, spec)

    def file_reader(self, spec: FlowInput, files: Sequence[Path], **chosen: Any) -> ReadFile:
        if Path(STDIN) in files and not sys.stdin.isatty():
            signal.signal(signal.SIGINT, _read_to_the_end)
        return partial(follow_capture, spec=spec, settings=on_networks(chosen["networks"]))

    def summary(self, runner: Runner, **chosen: Any) -> Summary | None:
        return Census(runner) if chosen["devices"] else None

    def replay(self, data: Path) -> Iterator[Replayed] | None:
        from offramp.kinds.flow.replay import chunks

        captures = capture_files(data)
        return chunks(captures) if captures else None

    def recipe(self, options: Options, **chosen: Any) -> Recipe:
        from offramp.kinds.flow.recipe import recipe

        return recipe(options, **chosen)


def _read_to_the_end(*_: object) -> None:
    """Ctrl-C is how a live capture ends: tcpdump hears it too, writes what it holds, and closes the pipe."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    click.echo("Reading to the end of the pipe; press Ctrl-C again to stop at once.", err=True)


KIND = FlowKind("flow")
