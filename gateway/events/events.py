"""Feeds each pipeline's event machine with its results, on the gateway's clock."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec

from gateway.events.clock import SteadyClock
from gateway.events.journal import Journal, Unfinished
from gateway.events.machine import EventMachine
from gateway.events.pictures import EventPicture
from gateway.events.publisher import EventPublisher
from gateway.events.visits import EventChange, Sighting, sighting_of
from gateway.inputs.fields import seconds_of, timestamp
from gateway.inputs.spec import InputSpec
from gateway.model.classifier import Classifier, Running
from gateway.model.decision import Completion, Decision, Ended, Listener
from gateway.mqtt.messages import Device, Event, Result
from gateway.offload.dispatcher import Dispatcher
from gateway.offload.results import Results
from gateway.process.alarms import Alarms
from gateway.process.lifetime import Chore
from gateway.process.state import StateFolder

TICK_S = 0.2
ENDS_SAVED_EVERY_S = 60  # so the end of an event that a crash cuts short is at most this early
BETTER_PICTURE = 1.5  # times the quality of the start's, for the end to bring a picture of its own


@dataclass
class _PipelineEvents:
    machine: EventMachine
    basis: tuple[object, ...]  # the machine is replaced when this changes
    lists_devices: bool  # then each event is a new device
    clock: SteadyClock = field(default_factory=SteadyClock)  # the machine's
    corrections_s: dict[str, float] = field(default_factory=dict)  # of the samples that wait for the cloud, by key
    starts: dict[str, Sighting] = field(default_factory=dict)  # each open event's best sighting at its start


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
        self._offloader, self._journal = dispatcher.offloader, Journal(state, self._late_events)
        self._publisher = EventPublisher(pipelines, results, dispatcher.forwarder, self._journal, alarms)
        self._each: dict[str, _PipelineEvents] = {}
        self._retained_keys: set[str] = set()  # of retained messages that wait for the cloud
        self._ticker = Chore(self._tick)

    def start(self) -> None:
        self._publisher.start()

    async def stop(self) -> None:
        for name in list(self._each):
            self._close(name)
        await self._publisher.stop()

    def follow(self) -> None:
        """At the start, and whenever the pipelines or their settings have changed."""
        wanted = {name: each.classifier for name, each in self._pipelines.items() if each.classifier.has_events}
        for name, each in list(self._each.items()):
            if name not in wanted or each.basis != _basis(wanted[name]):
                self._close(name)
        for name in wanted.keys() - self._each.keys():
            classifier, told = wanted[name], self._journal.told.get(name, ())
            # A new device is a thing that appears, and each of its flows is not a state.
            look = "motion" if classifier.inventory else classifier.look
            machine = EventMachine(look, classifier.settings.background, classifier.settings.quiet_s, told)
            self._each[name] = _PipelineEvents(machine, _basis(classifier), bool(classifier.inventory))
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
        time_s = _time_s(result)
        correction_s = events.clock.correction_s(result.source, time_s, decision.arrived_s)
        sighting = sighting_of(result, time_s, picture, correction_s)
        if result.final:
            events.machine.see(sighting, time.monotonic())
        else:
            events.corrections_s[decision.key] = correction_s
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
        correction_s = events.corrections_s.pop(completion.key, None)
        sighting = sighting_of(result, _time_s(result), picture, correction_s or 0)
        if correction_s is None:
            events.machine.complete_earlier(sighting, time.monotonic())
        else:
            events.machine.complete(completion.key, sighting, time.monotonic())
        self._flush(completion.pipeline)
        if result.label not in background:
            self._offloader.keep_until(completion.key, self._journal.save())

    def on_track_end(self, ended: Ended) -> None:
        if events := self._each.get(ended.pipeline):
            end = ended.end
            seen_s = events.clock.steady_s(end.topic, end.seen_s)
            events.machine.end_track(end.topic, end.track, seen_s, time.monotonic())
            self._flush(ended.pipeline)

    def on_new_device(self, pipeline: str, device: Device, first_seen: str | None) -> None:
        """The inventory has had a few seconds of its flows. A type that is not known is news too."""
        if events := self._each.get(pipeline):
            first_s = seconds_of(first_seen) if first_seen else time.time()
            events.machine.tell_once(Sighting(device.device, 0, device.label, device.confidence, "edge", first_s))
            self._flush(pipeline)

    def _events_of_results(self, pipeline: str) -> _PipelineEvents | None:
        events = self._each.get(pipeline)
        return None if events is None or events.lists_devices else events

    def _flush(self, pipeline: str) -> None:
        self._publish(pipeline, self._each[pipeline].machine.take_changes())
        self._ticker.request()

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
            if self._journal.has_late_events:  # a further answer may have shown one to be a flicker
                self._publisher.saver.request()

    def _save_ends(self, now_s: float) -> None:
        for each in self._each.values():
            for visit in each.machine.open_events():
                if entry := self._journal.unfinished.get(visit.id):
                    end_s = each.machine.seen_until_s(visit, now_s) + each.starts[visit.id].correction_s
                    entry.end = msgspec.structs.replace(entry.end, end=timestamp(end_s))
                    self._publisher.saver.request()

    def _late_events(self) -> dict[str, Unfinished]:
        late = {}
        for name, each in self._each.items():
            for visit in each.machine.late_events():
                end = _event(replace(visit.change("end"), late=True), self._gateway, visit.best.correction_s)
                late[visit.id] = Unfinished(name, msgspec.structs.replace(end, phase="start", end=None), end)
        return late

    def _close(self, pipeline: str) -> None:
        self._publish(pipeline, self._each[pipeline].machine.close(time.monotonic()))
        del self._each[pipeline]

    def _publish(self, pipeline: str, changes: list[EventChange]) -> None:
        events = self._each[pipeline]
        for change in changes:
            best, picture = change.best, change.best.picture
            if change.phase == "start":
                first = events.starts[change.id] = replace(best, picture=None)
            else:
                first = events.starts.pop(change.id)
                if best.quality < BETTER_PICTURE * first.quality:
                    picture = None
            assert picture is None or isinstance(picture, EventPicture)
            event = _event(change, self._gateway, first.correction_s, events.lists_devices)
            self._publisher.publish(pipeline, event, picture)


def _basis(classifier: Classifier) -> tuple[object, ...]:
    """A new reader follows new tracks, and will never end those of the old one."""
    return classifier.reader, classifier.look, classifier.settings.background, classifier.settings.quiet_s


def _has_pictures(spec: InputSpec) -> bool:
    return spec.has_pictures and not spec.private


def _time_s(result: Result) -> float:
    return seconds_of(result.time) if result.time else time.time()


def _event(change: EventChange, gateway: str, correction_s: float, new_device: bool = False) -> Event:
    """Both of its times are by the clock as it was at its start."""
    best = change.best
    return Event(
        id=change.id,
        phase=change.phase,
        gateway=gateway,
        source=best.source,
        label=change.label,
        confidence=best.confidence,
        decided_by=best.decided_by,
        start=timestamp(change.start_s + correction_s),
        end=None if change.end_s is None else timestamp(change.end_s + correction_s),
        box=best.box,
        late=change.late or msgspec.UNSET,
        new_device=new_device or msgspec.UNSET,
    )
