"""Options, and types of values, that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gateway.settings.image import checked_region

Command = TypeVar("Command", bound=Callable[..., Any])


class Numbers(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """Numbers with commas between."""

    name = "N,N..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, value.strip("[]()").replace(",", " ").split()))
        except ValueError:
            numbers = ()
        if not numbers or not all(map(math.isfinite, numbers)):
            self.fail(f"{value!r} is not numbers with commas between", param, ctx)
        return numbers


class RegionType(Numbers):
    name = "L,T,R,B"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        try:
            left, top, right, bottom = super().convert(value, param, ctx)
            return checked_region((left, top, right, bottom))
        except ValueError:
            self.fail("must be left,top,right,bottom, as shares of the frame from 0 to 1", param, ctx)


def config_option(help: str, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-c", "--config", type=click.Path(path_type=Path), metavar="FILE", required=required, help=help)


def broker_options(command: Command) -> Command:
    """Gives the command `url` and `config`, for `offramp.broker.find_brokers`."""
    command = config_option("A TOML file whose [broker] has the URL and credentials.", required=False)(command)
    return click.option("--broker", "url", metavar="URL", help="Such as mqtt://127.0.0.1:1883.")(command)


class Finite(click.FloatRange):
    """A range that also refuses "nan", which no comparison catches."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a number", param, ctx)
        return number


def per_day_option(command: Command) -> Command:
    """Gives the command `per_day`."""
    text = "How many samples the site has in a day, to say what it will send.  [default: one a second]"
    return click.option("--per-day", type=Finite(1, 1e12), default=86_400, metavar="N", help=text)(command)
