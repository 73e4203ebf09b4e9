"""Runs a recording through looking, the ladder and events, as a gateway would run a camera."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import click

from gateway.errors import BadSample
from gateway.events.machine import EventMachine
from gateway.events.visits import EventChange, sighting_of
from gateway.inputs.image.pixels import PixelContent
from gateway.inputs.sample import Sample
from gateway.look.area import Area
from gateway.look.looker import Looker
from gateway.look.looks import Feedback, Gone, Look
from gateway.settings.image import LookMode
from gateway.settings.pipeline import PipelineSettings
from offramp.offline import OfflineGateway, Outcome
from offramp.video.options import Looking
from offramp.video.recordings import Complain, RecordedFrame

DEFAULTS = PipelineSettings(bundle=Path())
SOURCE = "recording"


@dataclass(frozen=True)
class Classified:
    """A sample of a recording, with what became of it."""

    time_s: float
    outcome: Outcome


class RecordingWatcher:
    """Watches one recording. The cloud's answers take no time."""

    def __init__(self, gateway: OfflineGateway, look: LookMode, looking: Looking) -> None:
        self._gateway, self._looker = gateway, Looker(look, Area().within(looking.region, looking.ignore))
        self._events = EventMachine(look, DEFAULTS.background, DEFAULTS.quiet_s)
        self.time_s = 0.0

    def watch(self, frames: Iterable[RecordedFrame], complain: Complain) -> Iterator[Classified | EventChange]:
        """The samples, and the start and the end of each event. An event's `best.picture` is its file."""
        file = None
        for file, self.time_s, picture in frames:
            try:
                yield from self._handle(self._looker.see(picture, self.time_s), file)
            except BadSample as error:
                complain(file, error)
            yield from self._events.advance(self.time_s)
        if file:
            yield from self._handle(self._looker.interrupt(), file)
            yield from self._events.close(self.time_s)

    def _handle(self, found: list[Look | Gone], file: Path) -> Iterator[Classified]:
        for each in found:
            if isinstance(each, Gone):
                self._events.end_track(SOURCE, each.track, each.seen_s, self.time_s)
                continue
            content, name = PixelContent(each.pixels), click.format_filename(file)
            sample = Sample(content, file=name, box=each.box, track=each.track, may_ask=each.may_ask)
            outcome = self._gateway.classify(sample)
            result = outcome.result
            is_sure = outcome.decision.sure or result.is_clear_cloud_answer
            self._looker.take(Feedback(each.track, is_sure, result.label in DEFAULTS.background))
            if not outcome.decision.awaits_another_look:
                self._events.see(replace(sighting_of(result, each.time_s, name), source=SOURCE), self.time_s)
                yield Classified(each.time_s, outcome)
