"""Line, point and bar charts. Colours are the classes `c0` to `c6` and `ink` of page.css."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from offramp.report.page import Html, tag
from offramp.report.words import percent

COLOURS = 7
CHARACTER_PX = 7.7  # of a tick's text, in a wide font
NARROW_PLOT_PX = 250  # on a phone
PLOT_UNITS = 1000  # lines are drawn in a square of this side, which is stretched to fit


@dataclass(frozen=True)
class ChartAxis:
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


@dataclass(frozen=True)
class Shading:
    """A shaded part of the horizontal axis."""

    name: str
    start: float
    end: float
    colour: str = "c6"


def chart(x: ChartAxis, y: ChartAxis, series: Sequence[Series], spans: Sequence[Shading] = ()) -> Html:
    """A chart and its legend. A series with no name stays out of the legend.

    Positions are percentages, so the chart takes any width, and its text keeps its size.
    """
    across = x.ticks or round_ticks([point[0] for each in series for point in each.points])
    up = y.ticks or round_ticks([point[1] for each in series for point in each.points])

    def left(value: float) -> float:
        return (value - across[0]) / (across[-1] - across[0])

    def top(value: float) -> float:
        return 1 - (value - up[0]) / (up[-1] - up[0])

    def marks(each: Series) -> Iterator[Html]:
        if each.style in ("line", "dashed") and len(each.points) > 1:
            points = " ".join(f"{left(a) * PLOT_UNITS:.1f},{top(b) * PLOT_UNITS:.1f}" for a, b in each.points)
            line = tag("polyline", tag("title", each.name), points=points, class_=each.style)
            yield tag("svg", line, viewBox=f"0 0 {PLOT_UNITS} {PLOT_UNITS}", preserveAspectRatio="none")
            return
        radii = each.radii or [8 if each.style == "ring" else 4] * len(each.points)
        for (a, b), radius in zip(each.points, radii, strict=True):
            tip = tag("title", f"{each.name}: {x.text(a)}, {y.text(b)}")
            yield tag("circle", tip, cx=f"{left(a):.2%}", cy=f"{top(b):.2%}", r=radius, class_=each.style)

    def shade(span: Shading) -> Html:
        start, width = left(span.start), max(left(span.end) - left(span.start), 0.003)
        return tag("rect", x=f"{start:.2%}", width=f"{width:.2%}", height="100%", class_=span.colour)

    def label(at: int, tick: float) -> Html:
        kind = "spare" if at % narrow_step else ""
        return tag("text", x.text(tick), x=f"{left(tick):.2%}", y="100%", dy=18, text_anchor="middle", class_=kind)

    x_px, y_px = (CHARACTER_PX * max(len(axis.text(at)) for at in ticks) for axis, ticks in ((x, across), (y, up)))
    narrow_step = math.ceil((x_px + 6) * (len(across) - 1) / NARROW_PLOT_PX)
    heights = [(tick, f"{top(tick):.2%}") for tick in up]
    drawing = tag(
        "svg",
        map(shade, spans),
        (tag("line", x2="100%", y1=height, y2=height, class_="grid") for _, height in heights),
        (tag("text", y.text(tick), x=-7, y=height, dy=4, text_anchor="end") for tick, height in heights),
        (label(at, tick) for at, tick in enumerate(across)),
        (tag("g", marks(each), class_=each.colour) for each in series),
        role="img",
        aria_label=f"{y.title} against {x.title}",
    )
    plot = tag("div", drawing, style=f"padding:12px {x_px / 2:.0f}px 24px {max(y_px + 7, x_px / 2):.0f}px")
    entries = [(each.name, f"{each.colour} {each.style}") for each in series if each.name]
    entries += [(span.name, f"{span.colour} span") for span in spans]
    return tag("div", tag("small", y.title), plot, tag("small", x.title), _legend(entries), class_="chart")


def stacked_bars(parts: Sequence[str], rows: Sequence[tuple[str, Sequence[float], str]]) -> Html:
    """Each row is a name, a share for each of `parts`, and a remark."""
    colours = [f"c{at % COLOURS}" for at in range(len(parts))]

    def bar(shares: Sequence[float]) -> Iterator[Html]:
        for part, colour, share in zip(parts, colours, shares, strict=True):
            yield tag("i", class_=colour, style=f"width:{share:.1%}", title=f"{part}: {percent(share)}")

    cells = (
        cell
        for name, shares, remark in rows
        for cell in (tag("span", name), tag("div", bar(shares)), tag("small", remark))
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
    unique = dict.fromkeys(entries)
    return tag("div", (tag("span", tag("i", class_=kind), name) for name, kind in unique), class_="legend")
