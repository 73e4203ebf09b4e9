"""The evaluation of a taught bundle, as one HTML page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gateway.model.manifest import Manifest
from offramp.evaluation.evaluate import CONFUSIONS
from offramp.evaluation.learning import stretches_of
from offramp.evaluation.taught import Streamed, StreamFigures, stream_notes
from offramp.report.charts import ChartAxis, Series, chart
from offramp.report.page import Html, Tile, card, facts, notes, page, remark, section, table, tiles
from offramp.report.words import size


def stream_report(
    manifest: Manifest, streamed: Sequence[Streamed], figures: StreamFigures, per_day: float, given: Mapping[str, str]
) -> str:
    """`given` names the files and options of the command."""
    quality = "accuracy" if figures.labelled else "agreement with the cloud"
    return page(
        manifest.name,
        f"{figures.samples:,} pictures as one stream, in the order of their names. Intervals are at 95%.",
        tiles(_headlines(figures, quality, per_day)),
        notes(stream_notes(figures)),
        facts(given.items()),
        section("Over time", "The gateway learns from each answer of the cloud.", _over_time(streamed, quality)),
        section("Classes", "How each class does, and what goes wrong.", _classes(manifest.labels, streamed, quality)),
    )


def _headlines(figures: StreamFigures, quality: str, per_day: float) -> Iterator[Tile]:
    def estimate(title: str, name: str) -> Tile:
        low, high = figures.intervals[name]
        return Tile(title, f"{getattr(figures, name):.1%}", f"{low:.1%} to {high:.1%}")

    yield estimate(quality.capitalize(), "accuracy")
    if figures.cloud_accuracy is not None:
        if figures.labelled:
            yield Tile("The cloud alone", f"{figures.cloud_accuracy:.1%}", "asked about every picture")
        yield estimate("Asked the cloud", "offload_share")
        daily = f"{size(figures.sent_bytes * per_day)} for a day of {per_day:,.0f}"
        yield Tile("Sent for each picture", size(figures.sent_bytes), daily)
    yield Tile("With no link", f"{figures.edge_accuracy:.1%}", "and nothing learnt")
    yield Tile("Unfamiliar", f"{figures.unfamiliar_share:.1%}", "unlike all that the gateway knew then")


def _over_time(streamed: Sequence[Streamed], quality: str) -> Iterator[Html]:
    for title, flags in (("asked the cloud", _asked(streamed)), (quality, _right(streamed))):
        points = [(int(part[-1]) + 1, float(flags[part].mean())) for part in stretches_of(len(streamed))]
        yield card(
            title.capitalize(),
            chart(ChartAxis("pictures seen", "{:,.0f}".format), ChartAxis(title), [Series("", points)]),
        )


def _classes(labels: Sequence[str], streamed: Sequence[Streamed], quality: str) -> Iterator[Html]:
    rows = [["class", "pictures", quality, "asked"]]
    for at, label in enumerate(labels):
        if own := [each for each in streamed if each.wanted == at]:
            rows.append([label, f"{len(own):,}", f"{_right(own).mean():.1%}", f"{_asked(own).mean():.1%}"])
    yield card("By class", table(rows))
    wrong = Counter(
        (labels[each.wanted], each.result.label)
        for each in streamed
        if each.wanted is not None and each.wanted != each.result.index
    )
    mistakes = [(*pair, f"{count:,}") for pair, count in wrong.most_common(CONFUSIONS)]
    listing = table([("class", "answered as", "pictures"), *mistakes], text_columns=2)
    yield card("Commonest confusions", listing if mistakes else remark("There were none."))


def _right(streamed: Sequence[Streamed]) -> np.ndarray:
    return np.array([each.result.index == each.wanted for each in streamed])


def _asked(streamed: Sequence[Streamed]) -> np.ndarray:
    return np.array([each.sent_bytes > 0 for each in streamed])
