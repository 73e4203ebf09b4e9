"""A pipeline's events, as cards: how many of each label, and the latest."""

from collections.abc import Collection, Iterator
from statistics import median

from gateway.inputs.fields import seconds_of
from gateway.mqtt.messages import Event
from offramp.report.page import Html, card, table
from offramp.report.words import duration, percent
from offramp.trial.timeline import moment

SHOWN_KINDS = 20
SHOWN_EVENTS = 20


def event_cards(events: Collection[Event]) -> Iterator[Html]:
    if not events:
        return
    by_kind: dict[tuple[str, str], list[Event]] = {}
    for event in events:
        by_kind.setdefault((event.label, event.source), []).append(event)
    rows = [
        (*kind, f"{len(its):,}", percent(sum(each.decided_by == "cloud" for each in its) / len(its)), _length(its))
        for kind, its in sorted(by_kind.items(), key=lambda item: -len(item[1]))[:SHOWN_KINDS]
    ]
    heading = ("label", "source", "events", "named by the cloud", "median length")
    yield card(f"Events: {len(events):,} in all", table([heading, *rows], 2), wide=True)
    rows = [
        (moment(seconds_of(event.start)), event.label, event.source, percent(event.confidence), _length([event]))
        for event in sorted(events, key=lambda event: event.start, reverse=True)[:SHOWN_EVENTS]
    ]
    yield card("The latest events", table([("start", "label", "source", "confidence", "length"), *rows], 3), wide=True)


def _length(events: Collection[Event]) -> str:
    lengths_s = [seconds_of(event.end) - seconds_of(event.start) for event in events if event.end]
    return duration(median(lengths_s)) if lengths_s else "not ended"
