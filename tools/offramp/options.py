"""Types of command-line values that several commands take."""

import math
from typing import Any

import click

from gateway.settings.image import checked_region


class Numbers(click.ParamType):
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
