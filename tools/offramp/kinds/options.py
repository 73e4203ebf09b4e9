"""Adds each kind's own options to a command, and gives each kind their values."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gateway.errors import UsageError
from offramp.kinds import all_kinds
from offramp.kinds.base import Kind


class KindOptions:
    """The options of one command that belong to single kinds of input. Use it as a decorator above `click.command`."""

    def __init__(self, options_of: Callable[[Kind], Sequence[click.Option]]) -> None:
        self._options = [(kind.name, option) for kind in all_kinds() for option in options_of(kind)]

    def __call__(self, command: click.Command) -> click.Command:
        # Kinds may share an option, and it is listed once.
        command.params.extend({option.name: option for _, option in self._options}.values())
        return command

    def take(self, kind: Kind, values: dict[str, Any]) -> dict[str, Any]:
        """Remove every kind's options from `values`, and return those of `kind`. Giving another's is an error."""
        own = {str(option.name): values[str(option.name)] for owner, option in self._options if owner == kind.name}
        for owner, option in self._options:
            if values.pop(str(option.name), None) and option.name not in own:
                raise UsageError(f"{option.opts[0]} is for {owner} input, not {kind.name}")
        return own
