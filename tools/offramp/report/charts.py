"""Line, point and bar charts. Colours are the classes `c0` to `c6` and `ink` of page.css."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from offramp.report.page import Html, tag

WIDTH, HEIGHT = 500, 300
LEFT, RIGHT, TOP, BOTTOM = 58, 20, 10, 42
COLOURS = 7


def percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"


@dataclass(frozen=True)
class Axis:
    title: str
    text: Callable[[float], str] = percent
    ticks: Sequence[float] = ()  # the first and last are the axis's ends; by default, round numbers that span the data


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    colour: str = "c0"
    style: Literal["line", "dashed", "dots", "ring"] = "line"
    radii: Sequence[float] = ()  # of the dots


def chart(x: Axis, y: Axis, series: Sequence[Series], width: int = WIDTH) -> Html:
    """A chart and its legend. A series with no name stays out of the legend."""
    across = x.ticks or round_ticks([point[0] for each in series for point in each.points])
    up = y.ticks or round_ticks([point[1] for each in series for point in each.points])

    def left(value: float) -> float:
        return LEFT + (value - across[0]) / (across[-1] - across[0]) * (width - LEFT - RIGHT)

    def top(value: float) -> float:
        return HEIGHT - BOTTOM - (value - up[0]) / (up[-1] - up[0]) * (HEIGHT - TOP - BOTTOM)

    def marks(each: Series) -> Iterator[Html]:
        if each.style in ("line", "dashed"):
            points = " ".join(f"{left(a):.1f},{top(b):.1f}" for a, b in each.points)
            yield tag("polyline", tag("title", each.name), points=points, class_=each.style)
            return
        radii = each.radii or [8 if each.style == "ring" else 4] * len(each.points)
        for (a, b), radius in zip(each.points, radii, strict=True):
            tip = tag("title", f"{each.name}: {x.text(a)}, {y.text(b)}")
            yield tag("circle", tip, cx=left(a), cy=top(b), r=radius, class_=each.style)

    drawing = tag(
        "svg",
        (tag("line", x1=LEFT, x2=width - RIGHT, y1=top(tick), y2=top(tick), class_="grid") for tick in up),
        (tag("text", y.text(tick), x=LEFT - 7, y=top(tick) + 4, text_anchor="end") for tick in up),
        (tag("text", x.text(tick), x=left(tick), y=HEIGHT - BOTTOM + 18, text_anchor="middle") for tick in across),
        tag("text", x.title, x=(LEFT + width - RIGHT) / 2, y=HEIGHT - 4, text_anchor="middle"),
        tag("text", y.title, x=(BOTTOM - TOP - HEIGHT) / 2, y=11, text_anchor="middle", transform="rotate(-90)"),
        (tag("g", marks(each), class_=each.colour) for each in series),
        viewBox=f"0 0 {width} {HEIGHT}",
        role="img",
        aria_label=f"{y.title} against {x.title}",
    )
    return Html(drawing + _legend([(each.name, f"{each.colour} {each.style}") for each in series if each.name]))


def stacked_bars(parts: Sequence[str], rows: Sequence[tuple[str, Sequence[float], str]]) -> Html:
    """Each row is a name, a share for each of `parts`, and a remark."""
    colours = [f"c{at % COLOURS}" for at in range(len(parts))]

    def bar(shares: Sequence[float]) -> Iterator[Html]:
        for part, colour, share in zip(parts, colours, shares, strict=True):
            yield tag("i", class_=colour, style=f"width:{share:.1%}", title=f"{part}: {percent(share)}")

    cells = (
        cell
        for name, shares, remark in rows
        for cell in (tag("span", name, title=name), tag("div", bar(shares)), tag("small", remark))
    )
    return Html(tag("div", cells, class_="bars") + _legend(list(zip(parts, colours, strict=True))))


def round_ticks(values: Sequence[float]) -> list[float]:
    """About six round numbers, from at most the least value to at least the greatest."""
    low, high = min(values, default=0), max(values, default=0)
    if high - low < 1e-9:
        low, high = (0, high) if high > 1e-9 else (low, low + 1)
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6.001 >= high - low)
    return [step * at for at in range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)]


def _legend(entries: Sequence[tuple[str, str]]) -> Html:
    return tag("div", (tag("span", tag("i", class_=kind), name) for name, kind in entries), class_="legend")
