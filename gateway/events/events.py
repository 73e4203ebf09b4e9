"""Feeds each pipeline's event machine with its results, on the gateway's clock."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from gateway.events.journal import Journal
from gateway.events.machine import EventMachine
from gateway.events.pictures import EventPicture
from gateway.events.publisher import EventPublisher
from gateway.events.visits import Change, Sighting, sighting_of
from gateway.inputs.fields import seconds_of, timestamp
from gateway.inputs.spec import InputSpec
from gateway.model.classifier import Classifier, Running
from gateway.model.decision import Completion, Decision, Ended, Listener
from gateway.mqtt.messages import Device, Event, Result
from gateway.offload.dispatcher import Dispatcher
from gateway.offload.results import Results
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.state import StateFolder

TICK_S = 0.2
ENDS_SAVED_EVERY_S = 60  # so the end of an event that a crash cuts short is at most this early
BETTER_PICTURE = 1.5  # times the quality of the start's, for the end to bring a picture of its own


@dataclass
class _PipelineEvents:
    machine: EventMachine
    basis: tuple[object, ...]  # the machine is replaced when this changes
    clock_offsets_s: dict[str, float] = field(default_factory=dict)  # of each camera's clock, from running time
    start_qualities: dict[str, float] = field(default_factory=dict)  # of each open event's first picture


class Events(Listener):
    """The events of all the pipelines that have them."""

    def __init__(
        self,
        pipelines: Mapping[str, Running],
        results: Results,
        dispatcher: Dispatcher,
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._pipelines, self._gateway, self._outbox = pipelines, results.gateway, dispatcher.outbox
        self._journal = Journal(state)
        self._publisher = EventPublisher(pipelines, results, dispatcher.forwarder, self._journal, alarms)
        self._each: dict[str, _PipelineEvents] = {}
        self._retained_keys: set[str] = set()  # of retained messages that wait for the cloud
        self._ticking = False

    def start(self) -> None:
        self._publisher.start()

    async def stop(self) -> None:
        for name in list(self._each):
            self._close(name)
        await self._publisher.stop()

    def follow(self) -> None:
        """At the start, and whenever the pipelines or their settings have changed."""
        wanted = {name: each.classifier for name, each in self._pipelines.items() if each.classifier.has_events}
        for name in [
            name for name, each in self._each.items() if name not in wanted or each.basis != _basis(wanted[name])
        ]:
            self._close(name)
        for name in wanted.keys() - self._each.keys():
            classifier, told = wanted[name], self._journal.told.get(name, ())
            # A new device is a thing that appears, and each of its flows is not a state.
            look = "motion" if classifier.inventory else classifier.look
            machine = EventMachine(look, classifier.settings.background, classifier.settings.quiet_s, told)
            self._each[name] = _PipelineEvents(machine, _basis(classifier))
        self._publisher.pictures.clear_outdated()

    def open_events(self, pipeline: str) -> dict[str, list[str]]:
        """Their labels, by source."""
        labels: dict[str, list[str]] = {}
        for visit in self._each[pipeline].machine.open_events() if pipeline in self._each else ():
            labels.setdefault(visit.best.source, []).append(visit.label)
        return labels

    def on_decision(self, decision: Decision) -> None:
        if not (events := self._events_of_results(decision.pipeline)):
            return
        classifier, result = self._pipelines[decision.pipeline].classifier, decision.result
        if decision.retained:  # it does not show what is there now
            if not result.final:
                self._retained_keys.add(decision.key)
            return
        spec, picture = classifier.runner.input, None
        if _has_pictures(spec):
            picture = EventPicture(spec, decision.sample, classifier.masks, classifier.forwarding)
        sighting = sighting_of(result, _time_s(result), picture)
        if result.track is not None:
            events.clock_offsets_s[sighting.source] = sighting.time_s - decision.arrived_s
        if result.final:
            events.machine.see(sighting, time.monotonic())
        else:
            events.machine.expect(decision.key, sighting, time.monotonic())
        self._flush(decision.pipeline)

    def on_completion(self, completion: Completion) -> None:
        if completion.key in self._retained_keys:
            self._retained_keys.remove(completion.key)
            return
        if not (events := self._events_of_results(completion.pipeline)):
            return
        result, picture = completion.result, None
        background = self._pipelines[completion.pipeline].classifier.settings.background
        if not events.machine.awaits(completion.key) and result.label not in background:
            row = self._outbox.rows[completion.key]  # its sample is read now, before the outbox lets it go
            route = self._outbox.routes[row.route]
            if _has_pictures(route.input):
                sample = asyncio.ensure_future(self._outbox.payload(row))
                picture = EventPicture(route.input, sample, route.applied_masks, route)
        events.machine.complete(completion.key, sighting_of(result, _time_s(result), picture), time.monotonic())
        self._flush(completion.pipeline)

    def on_track_end(self, ended: Ended) -> None:
        if events := self._each.get(ended.pipeline):
            end = ended.end
            offset_s = events.clock_offsets_s.get(end.topic, end.seen - end.seen_s)
            events.machine.end_track(end.topic, end.track, end.seen_s + offset_s, time.monotonic())
            self._flush(ended.pipeline)

    def on_new_device(self, pipeline: str, device: Device, first_seen: str | None) -> None:
        """The inventory has had a few seconds of its flows. A type that is not known is news too."""
        if events := self._each.get(pipeline):
            first_s, last_s = (seconds_of(each) if each else time.time() for each in (first_seen, device.last_seen))
            events.machine.tell_once(
                Sighting(device.device, 0, device.label, device.confidence, "edge", first_s), last_s
            )
            self._flush(pipeline)

    def _events_of_results(self, pipeline: str) -> _PipelineEvents | None:
        events = self._each.get(pipeline)
        return None if events is None or self._pipelines[pipeline].classifier.inventory else events

    def _flush(self, pipeline: str) -> None:
        self._publish(pipeline, self._each[pipeline].machine.take_changes())
        if not self._ticking:
            self._ticking = True
            spawn(self._tick())

    async def _tick(self) -> None:
        """It runs only while a machine waits for time to pass."""
        saved_s = time.monotonic()
        while not all(each.machine.idle for each in self._each.values()):
            await asyncio.sleep(TICK_S)
            now_s = time.monotonic()
            for name, each in self._each.items():
                self._publish(name, each.machine.advance(now_s))
            if now_s - saved_s >= ENDS_SAVED_EVERY_S:
                saved_s = now_s
                self._save_ends(now_s)
        self._ticking = False

    def _save_ends(self, now_s: float) -> None:
        for each in self._each.values():
            for visit in each.machine.open_events():
                if entry := self._journal.unfinished.get(visit.id):
                    entry.end = msgspec.structs.replace(
                        entry.end, end=timestamp(each.machine.seen_until_s(visit, now_s))
                    )
                    self._publisher.save_soon()

    def _close(self, pipeline: str) -> None:
        self._publish(pipeline, self._each[pipeline].machine.close(time.monotonic()))
        del self._each[pipeline]

    def _publish(self, pipeline: str, changes: list[Change]) -> None:
        events = self._each[pipeline]
        for change in changes:
            best, picture = change.best, change.best.picture
            if change.phase == "start":
                events.start_qualities[change.id] = best.quality
            else:
                self._journal.told[pipeline] = list(events.machine.told)
                if best.quality < BETTER_PICTURE * events.start_qualities.pop(change.id):
                    picture = None
            assert picture is None or isinstance(picture, EventPicture)
            self._publisher.publish(pipeline, _event(change, self._gateway), picture)


def _basis(classifier: Classifier) -> tuple[object, ...]:
    """A new reader follows new tracks, and will never end those of the old one."""
    return classifier.reader, classifier.look, classifier.settings.background, classifier.settings.quiet_s


def _has_pictures(spec: InputSpec) -> bool:
    return spec.has_pictures and not spec.private


def _time_s(result: Result) -> float:
    return seconds_of(result.time) if result.time else time.time()


def _event(change: Change, gateway: str) -> Event:
    best = change.best
    return Event(
        id=change.id,
        phase=change.phase,
        gateway=gateway,
        source=best.source,
        label=change.label,
        confidence=best.confidence,
        decided_by=best.decided_by,
        start=timestamp(change.start_s),
        end=None if change.end_s is None else timestamp(change.end_s),
        box=best.box,
        late=change.late or msgspec.UNSET,
    )
