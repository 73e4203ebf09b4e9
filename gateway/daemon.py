"""The gateway's parts, wired together."""

import asyncio
import threading
from functools import partial
from typing import Any

from gateway import __version__
from gateway.inputs.flow.sources import read_source
from gateway.inputs.kinds import kind_of
from gateway.model.classifier import load_classifier
from gateway.mqtt.client import Client
from gateway.mqtt.connection import Identity
from gateway.mqtt.intake import Job
from gateway.mqtt.sessions import Sessions
from gateway.mqtt.status import Status, StatusPublisher, last_will
from gateway.mqtt.topics import Topics
from gateway.observe.counts import Tally
from gateway.observe.inventory import Inventory
from gateway.offload.cloud import Cloud
from gateway.offload.outbox import Outbox
from gateway.offload.results import Results
from gateway.offload.uplink import Uplink
from gateway.pipeline import Pipeline
from gateway.policy.account import Account
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.state import StateFolder
from gateway.readings.device import Device
from gateway.settings.daemon import GatewaySettings

DRAIN_S = 2.5
FIRST_STATUS_WITHIN_S = 3


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        classifiers = {name: load_classifier(name, each, settings.runtime) for name, each in settings.pipelines.items()}
        self.state = StateFolder(settings.state_dir)
        self.alarms = alarms = Alarms()
        self.topics = topics = Topics(settings.root)

        client_id = settings.broker.client_id or f"offramp:{settings.id}"
        will = topics.status(settings.id), last_will(settings.id)
        self.output = Client("broker", settings.broker, Identity(client_id, will=will), alarms)
        uplink_id = settings.uplink.client_id or f"offramp:{settings.id}:uplink"
        uplink_identity = Identity(uplink_id, will=will if settings.has_two_brokers else None)
        self.uplink = Client("uplink", settings.uplink, uplink_identity, alarms)
        self.sessions = Sessions(settings.broker, client_id, self.state, alarms)

        self.results = Results(settings.id, self.output, topics, alarms)
        self.outbox = Outbox(settings.state_dir / "outbox.db", settings.outbox, alarms)
        self.account = Account(settings.uplink, self.uplink, self.state, alarms) if settings.uplink.budget else None
        self.link = Uplink(self.uplink, topics, settings.id, self.account)
        self.device = Device(settings, client_id, alarms, lambda: self.uplink.traffic.local_address)
        self.pipelines: dict[str, Pipeline] = {}
        self.governor = Governor(settings.battery, self.device, self.link.meter, self.pipelines)
        self.cloud = Cloud(self.outbox, self.link, self.results, self.governor, alarms, settings.uplink.timeout_s)
        for name, classifier in classifiers.items():
            self.pipelines[name] = Pipeline(name, classifier, self.sessions, topics, self.results, self.cloud)

        self.tally = Tally()
        self.results.decisions.add(self.tally.on_decision)
        self.results.refusals.add(self.tally.on_refusal)
        self.inventory = Inventory(self.output, partial(topics.device, settings.id), self.state, alarms)
        self.results.decisions.add(self.inventory.on_decision)
        self.publishers = [StatusPublisher(self.output, will[0], self.status)]
        if settings.has_two_brokers:
            interval_s = settings.uplink.status_interval_s
            self.publishers.append(StatusPublisher(self.uplink, will[0], self.status, interval_s, _headline))

    async def start(self) -> None:
        self.output.start()
        self.device.start()
        self.governor.steer()
        spawn(self.governor.run())
        await self.cloud.start()
        for pipeline in self.pipelines.values():
            pipeline.start(self.settings.runtime.lanes)
            if kind_of(pipeline.classifier.runner.input) == "flow":
                self._start_flows(pipeline)
        spawn(self.sessions.end_all_but(self.pipelines))
        spawn(self._announce())

    def _start_flows(self, pipeline: Pipeline) -> None:
        classifier, loop = pipeline.classifier, asyncio.get_running_loop()
        self.inventory.follow(pipeline.name, classifier.runner.manifest.labels, classifier.settings.max_devices)
        if not classifier.settings.flow_results:
            self.results.unpublished.add(pipeline.name)
        if classifier.source:
            alarm = partial(self.alarms.set, f"input {pipeline.name}")
            reading = partial(
                read_source,
                classifier.source,
                lambda message: pipeline.intake.feed(Job(message)),
                lambda problem: loop.call_soon_threadsafe(alarm, problem),
            )
            threading.Thread(target=reading, name=f"source {pipeline.name}", daemon=True).start()

    async def stop(self) -> None:
        self.cloud.offloader.stop()
        await asyncio.gather(*(pipeline.stop(DRAIN_S) for pipeline in self.pipelines.values()))
        await self.inventory.stop()
        await asyncio.gather(*(publisher.stop() for publisher in self.publishers))
        await asyncio.gather(self.cloud.stop(), self.output.stop(), self.device.stop())

    def status(self) -> Status:
        return {
            "online": True,
            "id": self.settings.id,
            "version": __version__,
            "config_version": 0,
            "refused_by_broker": self.results.refused_by_broker,
            "devices": len(self.inventory),
            **self.governor.status(),
            **self.cloud.status(),
            "alarms": self.alarms.active,
            "pipelines": {name: self._pipeline_status(pipeline) for name, pipeline in self.pipelines.items()},
        }

    def _pipeline_status(self, pipeline: Pipeline) -> dict[str, Any]:
        return {
            "model": pipeline.classifier.runner.model,
            **self.governor.pipeline_status(pipeline.name, self.cloud.admission.declined_share(pipeline.name)),
            **vars(self.tally.pipelines[pipeline.name]),
            "shed": pipeline.intake.shed,
            **pipeline.classifier.reader.status(),
            **(pipeline.classifier.source.status() if pipeline.classifier.source else {}),
        }

    async def _announce(self) -> None:
        """So that `online` means that a sample sent now is taken, unless an alarm says otherwise."""
        inputs = [pipeline.client for pipeline in self.pipelines.values() if pipeline.client.filters]
        await until(lambda: all(client.connected for client in inputs), FIRST_STATUS_WITHIN_S)
        for publisher in self.publishers:
            publisher.start()


def _headline(status: Status) -> object:
    """What is worth the uplink's bytes at once."""
    plans = {name: (each["model"], each["plan"], each["floor_holds"]) for name, each in status["pipelines"].items()}
    return status["config_version"], sorted(status["alarms"]), plans
