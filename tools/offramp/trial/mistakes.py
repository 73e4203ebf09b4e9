"""A pipeline's wrong and overruled samples, as pictures, and its recall for each class."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from gateway.errors import BadSample
from gateway.inputs.spec import Preview
from offramp.report.page import Html, card, gallery, remark, table
from offramp.report.words import counted, listed, percent
from offramp.trial.record import Seen
from offramp.trial.timeline import moment
from offramp.trial.totals import Totals
from offramp.trial.truth import Truth

MOST_PICTURES = 24  # on one card
PICTURES_ON_A_PAGE = 240  # about 2 MB
PICTURE_SIDE = 224
SHOWN_PAIRS = 10
SHOWN_CLASSES = 50


def mistake_cards(samples: Sequence[Seen], totals: Totals, truth: Truth, pipelines: int) -> Iterator[Html]:
    """`pipelines` is how many share the page."""
    count = max(2, min(MOST_PICTURES, PICTURES_ON_A_PAGE // (2 * pipelines)))
    if totals.recalls:
        yield _recall_card(samples, totals)
    if wrong := [seen for seen in samples if truth.labels and truth.of(seen) not in (None, seen.label)]:
        yield _card("Wrong results", ("result", "truth"), wrong, lambda seen: (seen.label, truth.of(seen) or ""), count)
    if overruled := [seen for seen in samples if _by_cloud(seen) != seen.local.label]:
        title = "Answers that the cloud overruled, or disputed in an audit"
        yield _card(title, ("gateway", "cloud"), overruled, lambda seen: (seen.local.label, _by_cloud(seen)), count)


def _by_cloud(seen: Seen) -> str:
    return (seen.cloud or seen.audit or seen.local).label


def _recall_card(samples: Sequence[Seen], totals: Totals) -> Html:
    rows = [
        (
            each.label,
            percent(each.result.value),
            f"{percent(each.result.low)} to {percent(each.result.high)}",
            percent(each.local.value),
            f"{each.result.of:,}",
        )
        for each in totals.recalls[:SHOWN_CLASSES]
    ]
    remarks = ["Recall is the share of a class's samples that got the right result. The lowest is first."]
    if len(totals.recalls) > SHOWN_CLASSES:
        remarks.append(f"These are {SHOWN_CLASSES} of {len(totals.recalls):,} classes; --json has them all.")
    labelled = {each.label for each in totals.recalls}
    if missing := [label for label in samples[-1].model.manifest.labels if label not in labelled]:
        remarks.append(f"No sample is labelled {listed(missing)}.")
    heading = ("class", "recall", "interval", "gateway alone", "labelled")
    return card("Recall for each class", table([heading, *rows]), remark(" ".join(remarks)), wide=True)


def _card(
    title: str, names: tuple[str, str], samples: Sequence[Seen], labels: Callable[[Seen], tuple[str, str]], count: int
) -> Html:
    """`labels` gives a sample's answer and the one that it should have had, and `names` says whose they are."""
    by_pair: dict[tuple[str, str], list[Seen]] = {}
    for seen in reversed(samples):
        by_pair.setdefault(labels(seen), []).append(seen)
    pairs = Counter({pair: len(its) for pair, its in by_pair.items()}).most_common()
    # One of each kind of mistake in turn, so that the commonest does not hide the others.
    kept = ([seen for seen in by_pair[pair] if seen.kept] for pair, _ in pairs)
    in_turn = filter(None, chain.from_iterable(zip_longest(*kept)))
    shown = list(islice(((picture, seen) for seen in in_turn if (picture := _picture(seen))), count))
    pictures = gallery(
        (picture, [*map("{}: {}".format, names, labels(seen)), _origin(seen)]) for picture, seen in shown
    )
    rows = [(*pair, by_pair[pair][0].id, f"{number:,}") for pair, number in pairs[:SHOWN_PAIRS]]
    text = f"Pictures of {len(shown):,} of {counted(len(samples), 'sample')}."
    if any(seen.kept is None for seen in samples) and not samples[-1].model.manifest.input.private:
        keeps_all = samples[-1].run.header.samples == "all"
        text += " The record lacks some." if keeps_all else ' Set `trial.samples = "all"` to keep every picture.'
    counts = table([(*names, "latest id", "samples"), *rows], 3)
    return card(title, pictures, remark(text), counts, wide=True)


def _origin(seen: Seen) -> str:
    who = "the cloud decided" if seen.cloud else "the gateway decided"
    return f"{seen.id}, {moment(seen.epoch_s, '%d %b %H:%M:%S')}; {who}"


def _picture(seen: Seen) -> Preview | None:
    try:
        return seen.model.manifest.input.preview(data, PICTURE_SIDE) if (data := seen.data()) else None
    except BadSample:
        return None
