"""Home Assistant's MQTT discovery: each camera's or sensor's label, occupancy and picture, and diagnostics."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway import __version__
from gateway.events.events import Events
from gateway.model.classifier import Running
from gateway.model.decision import Announcement, Completion, Decision, Listener
from gateway.mqtt.messages import Result
from gateway.observe.status import GatewayStatus
from gateway.offload.results import Results
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.state import StateFolder
from gateway.settings.observe import HomeAssistantSettings

TICK_S = 1  # a new label goes out at once, and a new confidence alone within this
RETRY_S = 15  # so that a corrected ACL needs no restart
MOST_LABELS = 20  # of a model with more, only those that have had an event get an occupancy sensor
LONGEST_STATE = 255
LONGEST_NAME = 100
TOO_MANY = "home assistant sources"  # an alarm

Config = dict[str, Any]


@dataclass(slots=True)
class _Newest:
    key: str
    arrived_s: float
    result: Result


class _Saved(msgspec.Struct):
    sources: list[tuple[str, str]] = []  # a pipeline, and a device or topic
    labels: list[tuple[str, str]] = []  # a pipeline, and a label that has had an event
    topics: list[str] = []  # where the broker may hold a retained message of ours


def slug(text: str) -> str:
    """Letters, digits, dashes and underscores, as discovery topics need; different texts stay different."""
    if re.fullmatch(r"[A-Za-z0-9-]{1,40}", text):
        return text
    return f"{re.sub('[^A-Za-z0-9-]+', '_', text)[:40]}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


class HomeAssistant(Listener):
    def __init__(
        self,
        settings: HomeAssistantSettings,
        results: Results,
        pipelines: Mapping[str, Running],
        events: Events,
        status: Callable[[], GatewayStatus],
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._gateway, self._topics, self._client = results.gateway, results.topics, results.client
        self._pipelines, self._status, self._state, self._alarms = pipelines, status, state, alarms
        self._settings, self._events = settings, events
        self._saved = state.read("home_assistant", _Saved) or _Saved()
        self._sources: dict[tuple[str, str], _Newest | None] = dict.fromkeys(self._saved.sources)
        self._changed: set[tuple[str, str]] = set()
        self._seen_labels = dict.fromkeys(self._saved.labels)
        self._announced: object = None
        self._retry_s = float("inf")  # when to announce again, after a refusal
        self._news: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._client.watch(self._begin_again)  # a broker that restarts may have lost what was retained

    async def start(self) -> None:
        self._task = spawn(self._keep_published())

    async def stop(self) -> None:
        self._task.cancel()

    def on_decision(self, decision: Decision) -> None:
        result, pipeline = decision.result, self._pipelines.get(decision.pipeline)
        if pipeline is None or pipeline.classifier.inventory:
            return
        source = decision.pipeline, result.source
        newest = self._sources.get(source)
        if newest and decision.arrived_s < newest.arrived_s:
            return  # overtaken in another lane
        if source not in self._sources and len(self._sources) >= self._settings.max_sources:
            self._alarms.set_for_a_while(TOO_MANY, "there are more cameras and sensors than `max_sources`")
            return
        self._sources[source] = _Newest(decision.key, decision.arrived_s, result)
        self._changed.add(source)
        if newest is None or newest.result.label != result.label:
            self._wake()

    def on_completion(self, completion: Completion) -> None:
        newest = self._sources.get(source := (completion.pipeline, completion.result.source))
        if newest and newest.key == completion.key:  # else it is a late answer, and the source has moved on
            newest.result = completion.result
            self._changed.add(source)
            self._wake()

    def on_event(self, announcement: Announcement) -> None:
        pipeline, event = announcement.pipeline, announcement.event
        if (pipeline, event.source) in self._sources:
            if sum(name == pipeline for name, _ in self._seen_labels) < MOST_LABELS:
                self._seen_labels[pipeline, event.label] = None
            self._changed.add((pipeline, event.source))
            self._wake()

    def _wake(self) -> None:
        if not self._news.done():
            self._news.set_result(None)

    def _begin_again(self) -> None:
        self._announced = None

    async def _keep_published(self) -> None:
        looked_s = float("-inf")
        while True:
            await wait(self._news, TICK_S)
            self._news = asyncio.get_running_loop().create_future()
            if not self._client.connected:
                continue
            if time.monotonic() > self._retry_s:
                self._retry_s = float("inf")
                self._begin_again()
            if time.monotonic() - looked_s >= TICK_S or len(self._sources) != len(self._saved.sources):
                looked_s = time.monotonic()
                await self._announce()
            changed, self._changed = self._changed, set()
            await self._publish(dict(self._states(changed)))

    def _states(self, sources: set[tuple[str, str]]) -> Iterator[tuple[str, Config]]:
        pipelines = {name for name, _ in sources}
        occupied = {name: self._events.open_events(name) for name in pipelines if self._event_labels(name)}
        for pipeline, source in sources & self._sources.keys():
            topic = self._state_topic(pipeline, source)
            if newest := self._sources[pipeline, source]:
                yield topic, _state(newest.result)
            if pipeline in occupied:
                yield f"{topic}/events", {"open": [slug(label) for label in occupied[pipeline].get(source, ())]}

    def _event_labels(self, pipeline: str) -> list[str]:
        """Those that get an occupancy sensor."""
        classifier = self._pipelines[pipeline].classifier if pipeline in self._pipelines else None
        if not (classifier and classifier.has_events):
            return []
        labels = [label for label in classifier.runner.manifest.labels if label not in classifier.settings.background]
        if len(labels) <= MOST_LABELS:
            return labels
        return [
            label for label in labels if label in classifier.settings.alert or (pipeline, label) in self._seen_labels
        ]

    async def _announce(self) -> None:
        """Publish the entities if they have changed, and clear those that are gone."""
        status = self._status()
        classifiers = {name: each.classifier for name, each in self._pipelines.items() if self._settings.enabled}
        cameras = [(name, camera) for name, each in classifiers.items() for camera in each.settings.camera_tables]
        self._sources = {
            (name, source): newest
            for (name, source), newest in (dict.fromkeys(cameras) | self._sources).items()
            if name in classifiers and classifiers[name].has_source(source)
        }
        if len(self._sources) < self._settings.max_sources:
            self._alarms.set(TOO_MANY, None)
        names = {topic.split("/")[-2] for topic in self._saved.topics}
        diagnostics = list(_diagnostics(status, names)) if self._settings.enabled else []
        sources, before = list(self._sources), self._announced
        labels = {name: self._event_labels(name) for name in self._pipelines}
        if before == (sources, diagnostics, labels):
            return
        self._announced = sources, diagnostics, labels
        self._changed.update(sources)
        configs = dict(self._configs(sources, diagnostics, labels))
        retained = [*configs, *(self._state_topic(*source) for source in sources)]
        retained += [f"{self._state_topic(name, source)}/events" for name, source in sources if labels[name]]
        known = set(self._saved.topics) if before else set()
        gone = set(self._saved.topics).difference(retained)
        if self._saved != (saved := _Saved(sources, list(self._seen_labels), retained)):
            self._saved = saved
            await asyncio.to_thread(self._state.write, "home_assistant", saved)
        await self._publish(dict.fromkeys(gone) | {topic: configs[topic] for topic in configs if topic not in known})

    async def _publish(self, messages: Mapping[str, Config | None]) -> None:
        payloads = {topic: msgspec.json.encode(message) if message else b"" for topic, message in messages.items()}
        receipts = await asyncio.gather(*(self._client.publish(*each, retain=True) for each in payloads.items()))
        for topic, receipt in zip(payloads, receipts, strict=True):
            kind = "discovery" if topic.endswith("/config") else "state"
            if receipt.refusal:
                self._alarms.set_for_a_while(f"home assistant {kind}", f"a message was lost: {receipt.refusal}")
                if kind == "discovery":
                    self._retry_s = time.monotonic() + RETRY_S
            else:
                self._alarms.set(f"home assistant {kind}", None)

    def _state_topic(self, pipeline: str, source: str) -> str:
        return f"{self._topics.gateway(self._gateway)}/state/{pipeline}/{slug(source)}"

    def _configs(
        self,
        sources: list[tuple[str, str]],
        diagnostics: list[tuple[str, str, Config]],
        labels: Mapping[str, list[str]],
    ) -> Iterator[tuple[str, Config]]:
        node = f"{slug(self._topics.root)}_{slug(self._gateway)}"
        status_topic = self._topics.status(self._gateway)

        def entity(component: str, name: str, config: Config) -> tuple[str, Config]:
            return f"{self._settings.prefix}/{component}/{node}/{name}/config", {
                "unique_id": f"{node}_{name}",
                "device": {
                    "identifiers": [node],
                    "name": f"Offramp {self._gateway}",
                    "model": "Offramp gateway",
                    "sw_version": __version__,
                },
                "origin": {"name": "Offramp", "sw_version": __version__},
                "availability_topic": status_topic,
                "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
                **config,
            }

        for component, name, config in diagnostics:
            yield entity(component, name, {"state_topic": status_topic, "entity_category": "diagnostic", **config})
        for pipeline, source in sources:
            name, title = f"{slug(pipeline)}_{slug(source)}", f"{pipeline} {source[:LONGEST_NAME]}"
            topic = self._state_topic(pipeline, source)
            label = {"name": title, "icon": "mdi:tag", "value_template": "{{ value_json.label }}"}
            yield entity("sensor", f"{name}_label", {"state_topic": topic, "json_attributes_topic": topic, **label})
            confidence = _measure(f"{title} confidence", "(100 * value_json.confidence) | round(1)", "%")
            yield entity("sensor", f"{name}_confidence", {"state_topic": topic, **confidence})
            for each in labels[pipeline]:
                is_open = f"{{{{ 'ON' if '{slug(each)}' in value_json.open else 'OFF' }}}}"  # a slug holds no quotes
                occupancy = {
                    "name": f"{title} {each[:LONGEST_NAME]}",
                    "device_class": "occupancy",
                    "value_template": is_open,
                }
                yield entity("binary_sensor", f"{name}_{slug(each)}", {"state_topic": f"{topic}/events", **occupancy})
            if labels[pipeline] and self._pipelines[pipeline].classifier.runner.input.has_pictures:
                picture = {
                    "name": f"{title} picture",
                    "image_topic": self._topics.picture(self._gateway, pipeline, source),
                }
                yield entity("image", f"{name}_picture", {**picture, "content_type": "image/jpeg"})


def _state(result: Result) -> Config:
    fields = {name: getattr(result, name) for name in ("confidence", "decided_by", "final", "id", "time")}
    return {"label": result.label[:LONGEST_STATE], **fields}


def _diagnostics(status: GatewayStatus, before: set[str]) -> Iterator[tuple[str, str, Config]]:
    """Each is a component, a name and a config. The last will has none of these fields, so each may be absent.

    `before` names those that were there. A reading that is slow to come after a restart must not remove its entity.
    """

    def at(*keys: str) -> str:
        found = "value_json"
        for key in keys:
            found = f"({found} or {{}}).get('{key}')"  # pipelines' names hold no quotes
        return found

    problem = f"{{{{ 'ON' if {at('alarms')} else 'OFF' }}}}"
    yield "binary_sensor", "problem", {"name": "Problem", "device_class": "problem", "value_template": problem}
    yield "sensor", "outbox", _measure("Outbox", at("outbox"), "samples")
    yield "sensor", "link", {"name": "Link", "value_template": f"{{{{ {at('link', 'quality')} }}}}"}
    if status.battery or "battery" in before:
        yield "sensor", "battery", _measure("Battery", at("battery", "percent"), "%", "battery")
    if status.heat or "temperature" in before:
        yield "sensor", "temperature", _measure("Temperature", at("heat", "celsius"), "°C", "temperature")
    if status.budget:
        yield "sensor", "budget", _measure("Budget spent", at("budget", "spent_bytes"), "B", "data_size")
    for name in status.pipelines:
        template = f"{{{{ {at('pipelines', name, 'plan')} }}}}"
        yield "sensor", f"{slug(name)}_plan", {"name": f"{name} plan", "value_template": template}


def _measure(name: str, expression: str, unit: str, device_class: str | None = None) -> Config:
    config = {"name": name, "value_template": f"{{{{ {expression} }}}}", "unit_of_measurement": unit}
    return config | {"state_class": "measurement"} | ({"device_class": device_class} if device_class else {})
