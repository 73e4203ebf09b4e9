"""The page shell and its blocks. A plain `str` is always shown as text; only `Html` is markup."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

from gateway.inputs.spec import Preview

# For guessing how wide a table must be, in a wide font.
DIGIT_PX, LETTER_PX = 8.3, 7.3
CELL_PADDING_PX = 10
WRAPPED_CHARACTERS = 11  # a column of text wraps, but is given at least this much


class Html(str):
    """Markup that was built here, from escaped parts."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Html:
    """An element. `class_` becomes `class`, and `text_anchor` becomes `text-anchor`."""
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    inner = "".join(part if isinstance(part, Html) else escape(part) for part in parts)
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(f"{value:.1f}" if isinstance(value, float) else str(value))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{pairs}>" + ("" if name == "img" else f"{inner}</{name}>"))


def page(title: str, subtitle: str, *blocks: str | Iterable[str]) -> str:
    style = Html(files(__package__).joinpath("page.css").read_text("utf-8"))
    metadata = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">"""
    )
    header = tag("header", tag("p", "Offramp", class_="brand"), tag("h1", title), tag("p", subtitle))
    head = tag("head", metadata, tag("title", title), tag("style", style))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", header, *blocks)), lang="en")


def section(title: str, lead: str, *cards: str | Iterable[str]) -> Html:
    return tag("section", tag("h2", title), tag("p", lead), tag("div", *cards, class_="cards"))


def card(title: str, *content: str | Iterable[str], wide: bool = False) -> Html:
    return tag("figure", tag("figcaption", title), *content, class_="wide" if wide else "")


class Tile(NamedTuple):
    """A headline figure."""

    name: str
    value: str
    remark: str
    bad: bool = False


def tiles(figures: Iterable[Tile]) -> Html:
    each = (
        tag("div", tag("span", name), tag("b", value), tag("small", remark), class_="bad" if bad else "")
        for name, value, remark, bad in figures
    )
    return tag("div", each, class_="tiles")


def finding(what: str, advice: Iterable[str], tone: str) -> Html:
    """A conclusion for the top of a page, and what follows from it. Its tone is "good", "unsure" or "bad"."""
    return tag("div", tag("strong", what), (tag("p", _with_code(line)) for line in advice), class_=f"finding {tone}")


def _with_code(line: str) -> list[str]:
    """What is between backticks is a setting or a command."""
    return [tag("code", part) if at % 2 else part for at, part in enumerate(line.split("`"))]


def facts(pairs: Iterable[tuple[str, str]]) -> Html:
    return tag("dl", (part for name, text in pairs for part in (tag("dt", name), tag("dd", text))))


def remark(text: str) -> Html:
    return tag("p", text, class_="remark")


def gallery(items: Iterable[tuple[Preview, Sequence[str]]]) -> Html:
    """Pictures that are held in the page itself, each with its lines of text."""

    def item(picture: Preview, lines: Sequence[str]) -> Html:
        source = f"data:{picture.media_type};base64,{b64encode(picture.content).decode()}"
        return tag("li", tag("img", src=source, alt=lines[0]), (tag("span", line) for line in lines))

    return tag("ul", (item(*each) for each in items), class_="gallery")


def notes(lines: Sequence[str]) -> Html:
    return tag("ul", (tag("li", line) for line in lines), class_="notes") if lines else Html()


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> Html:
    """The first row is the heading. The first columns are text, and the others figures.

    Where the table does not fit, each row becomes a block with a heading beside each figure, so nothing is cut off.
    """
    kinds = ["text" if at < text_columns else "figure" for at in range(len(rows[0]))]

    def width_px(kind: str, heading: str, *cells: str) -> float:
        longest = max(map(len, cells), default=0)
        cells_px = DIGIT_PX * (min(longest, WRAPPED_CHARACTERS) if kind == "text" else longest)
        return max(cells_px, LETTER_PX * max(map(len, heading.split()), default=0)) + CELL_PADDING_PX

    def row(values: Sequence[str]) -> Html:
        cells = zip(values, kinds, rows[0], strict=True)
        return tag("tr", (tag("td", value, class_=kind, data_heading=heading) for value, kind, heading in cells))

    widths = [width_px(*column) for column in zip(kinds, *rows, strict=True)]
    columns = zip(rows[0], kinds, widths, strict=True)
    head = tag("tr", (tag("th", text, class_=kind, style=f"min-width:{px:.0f}px") for text, kind, px in columns))
    whole = tag("table", tag("thead", head), tag("tbody", map(row, rows[1:])))
    return tag("div", whole, class_="table", style=f"font-size:{sum(widths) + len(widths):.0f}px")
