"""What the demo shows: a live panel on a terminal, a line a second elsewhere, and a summary."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image
from rich.bar import Bar
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from offramp.demo.tally import RECENT, DemoTally, place_of

LINE_EVERY_S = 1


@contextmanager
def showing(tally: DemoTally, console: Console) -> Iterator[Callable[[], None]]:
    """Gives a function to call whenever the view may be out of date."""
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda: live.update(_panel(tally), refresh=True)
        return
    due_s = 0.0

    def print_line() -> None:
        nonlocal due_s
        if tally.count and time.monotonic() >= due_s:
            console.print(_line(tally), soft_wrap=True)
            due_s = time.monotonic() + LINE_EVERY_S

    yield print_line


def summary(tally: DemoTally, images: int) -> RenderableType:
    repeats = f", going round the same {images} images" if tally.count > images else ""
    unanswered = f" {len(tally.waiting)} more got no answer." if tally.waiting else ""
    return Group(
        Text(f"\nSummary: {tally.count} frames classified{repeats}.{unanswered}\n", "bold"),
        _scores(tally),
        "\nSo few frames give rough figures; docs/figures.md has those for all 10,000.",
        'Next, "Your own camera" in the README.',
    )


def _line(tally: DemoTally) -> str:
    frame, result = tally.recent[0]
    verdict = "right" if result.label == frame.label else f"wrong, {frame.label}"
    accuracies = ", ".join(f"{name} {accuracy:.1%}" for name, (accuracy, _) in tally.comparison().items())
    answer = f"frame {result.id}: {result.label} {result.confidence:.0%} at {place_of(result)} ({verdict})"
    return f"{answer:<58} accuracy: {accuracies}; offloaded {tally.shares()['cloud']:.0%}"


def _panel(tally: DemoTally) -> RenderableType:
    if not tally.recent:
        return "Waiting for the first result..."
    results = Table.grid(padding=(0, 2))
    results.add_column(justify="right", min_width=4, style="dim")
    results.add_column(min_width=10)
    results.add_column(justify="right", min_width=4)
    for frame, result in tally.recent:
        place = Text(place_of(result), _colour(place_of(result)))
        wrong = Text("" if result.label == frame.label else f"is {frame.label}", "red")
        results.add_row(result.id, result.label, f"{result.confidence:.0%}", place, wrong)
    return Group("", _side_by_side(_picture(tally.recent[0][0].data), results), "", _scores(tally))


def _scores(tally: DemoTally) -> RenderableType:
    ladder = Table("decided at", "", "", box=None, pad_edge=False)
    for place, share in tally.shares().items():
        ladder.add_row(place, Bar(1, 0, share, width=20, color=_colour(place)), f"{share:>4.0%}")
    compared = Table("", "accuracy", "offloaded", box=None, pad_edge=False)
    for name, (accuracy, offloaded) in tally.comparison().items():
        compared.add_row(name, f"{accuracy:>8.1%}", f"{offloaded:>9.1%}", style="bold" if name == "Offramp" else "")
    return _side_by_side(ladder, compared)


def _picture(data: bytes) -> Text:
    """Two rows of pixels to a line."""
    pixels = np.asarray(Image.open(io.BytesIO(data)).resize((2 * RECENT, 2 * RECENT)))
    lines = [
        Text.assemble(*(("▀", f"rgb({a},{a},{a}) on rgb({b},{b},{b})") for a, b in zip(upper, lower, strict=True)))
        for upper, lower in zip(pixels[::2], pixels[1::2], strict=True)
    ]
    return Text("\n").join(lines)


def _side_by_side(left: RenderableType, right: RenderableType) -> Table:
    grid = Table.grid(padding=(0, 4))
    grid.add_row(left, right)
    return grid


def _colour(place: str) -> str:
    return "magenta" if place == "cloud" else "green"
