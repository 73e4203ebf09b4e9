"""The latest answer and error of each of a pipeline's cameras and sensors."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from gateway.inputs.sample import Sample
from gateway.inputs.spec import InputSpec, Preview
from gateway.mqtt.messages import Error, Result

MOST_SOURCES = 256
HELD_BYTES = 32_000_000  # of samples that no viewer has asked for yet
LONGEST_TEXT = 300
SILENT_GAPS, SILENT_AFTER_S = 5, 10  # a source has stopped after both
MENDED_AFTER_S = 3  # good input that long after an error clears it
ERROR_SHOWN_S = 600


@dataclass(slots=True)
class ShownSample:
    """One sample with its answers. Its picture is made when a viewer first asks for it."""

    number: int
    key: str
    at_s: float
    local: Result
    spec: InputSpec  # with the region that was in force
    sample: Sample | None
    closing: Result | None = None
    audit_label: str | None = None
    picture: asyncio.Future[Preview | None] | None = None


@dataclass(slots=True)
class Latest:
    shown: ShownSample
    size_bytes: int  # that it holds
    gap_s: float | None = None  # the longest of its recent gaps between samples

    def is_silent(self, now_s: float) -> bool:
        return self.gap_s is not None and now_s - self.shown.at_s > max(SILENT_AFTER_S, SILENT_GAPS * self.gap_s)


@dataclass(slots=True)
class SourceError:
    error: str
    at_s: float
    count: int


class LatestBySource:
    """The latest answer of each source, so one that sends fast never pushes out one that sends slowly."""

    def __init__(self) -> None:
        self.latest: OrderedDict[str, Latest] = OrderedDict()
        self._errors: OrderedDict[str, SourceError] = OrderedDict()  # by topic
        self._held_bytes = 0

    def add(self, source: str, shown: ShownSample) -> None:
        gap_s = None
        if before := self.latest.pop(source, None):
            self._held_bytes -= before.size_bytes
            gap_s = max(shown.at_s - before.shown.at_s, 0.9 * (before.gap_s or 0))
        elif len(self.latest) >= MOST_SOURCES:
            self._held_bytes -= self.latest.popitem(last=False)[1].size_bytes
        size_bytes = shown.sample.size_bytes if shown.sample else 0
        if self._held_bytes + size_bytes > HELD_BYTES:
            shown.sample, size_bytes = None, 0
        self._held_bytes += size_bytes
        self.latest[source] = Latest(shown, size_bytes, gap_s)
        if self._errors and (trouble := self._errors.get(shown.local.topic or "")) and _is_mended(trouble, shown.at_s):
            del self._errors[shown.local.topic or ""]

    def add_error(self, error: Error, now_s: float) -> None:
        before = self._errors.pop(topic := error.topic[:LONGEST_TEXT], None)
        self._errors[topic] = SourceError(error.error[:LONGEST_TEXT], now_s, before.count + 1 if before else 1)
        if len(self._errors) > MOST_SOURCES:
            self._errors.popitem(last=False)

    def errors(self, good_s: dict[str, float], now_s: float) -> dict[str, SourceError]:
        """Those that still stand, by topic. `good_s` has the time of the latest good frame of some topics."""
        return {
            topic: trouble
            for topic, trouble in self._errors.items()
            if now_s - trouble.at_s < ERROR_SHOWN_S and not _is_mended(trouble, good_s.get(topic, 0))
        }


def source_of(result: Result, lists_devices: bool) -> str:
    """The devices of a capture have a list of their own."""
    return ((result.topic or "") if lists_devices else result.source)[:LONGEST_TEXT]


def _is_mended(trouble: SourceError, good_s: float) -> bool:
    return good_s - trouble.at_s > MENDED_AFTER_S
