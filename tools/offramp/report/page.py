"""The page shell and its blocks. A plain `str` is always shown as text; only `Html` is markup."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files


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
    return Html(f"<{name}{pairs}>{inner}</{name}>")


def page(title: str, subtitle: str, *blocks: str | Iterable[str]) -> str:
    style = Html(files(__package__).joinpath("page.css").read_text("utf-8"))
    metadata = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    header = tag("header", tag("p", "Offramp", class_="brand"), tag("h1", title), tag("p", subtitle))
    head = tag("head", metadata, tag("title", title), tag("style", style))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", header, *blocks)), lang="en")


def section(title: str, lead: str, *cards: str | Iterable[str]) -> Html:
    return tag("section", tag("h2", title), tag("p", lead), tag("div", *cards, class_="cards"))


def card(title: str, *content: str | Iterable[str], wide: bool = False) -> Html:
    return tag("figure", tag("figcaption", title), *content, class_="wide" if wide else "")


def tiles(figures: Iterable[tuple[str, str, str]]) -> Html:
    """Headline figures, each a name, a value and a remark."""
    each = (tag("div", tag("span", name), tag("b", value), tag("small", remark)) for name, value, remark in figures)
    return tag("div", each, class_="tiles")


def notes(lines: Sequence[str]) -> Html:
    return tag("ul", (tag("li", line) for line in lines), class_="notes") if lines else Html()


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> Html:
    """The first row is the heading. The first columns are text, and the others figures."""

    def row(cell: str, values: Sequence[str]) -> Html:
        kinds = ("text" if at < text_columns else "figure" for at in range(len(values)))
        return tag("tr", (tag(cell, value, class_=kind) for value, kind in zip(values, kinds, strict=True)))

    body = tag("tbody", (row("td", values) for values in rows[1:]))
    return tag("div", tag("table", tag("thead", row("th", rows[0])), body), class_="scroll")
