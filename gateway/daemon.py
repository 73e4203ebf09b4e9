"""The gateway's parts, wired together."""

import asyncio
from pathlib import Path

from gateway.fleet.client import FleetClient
from gateway.fleet.download import SharedUplink
from gateway.fleet.health import ErrorMonitor
from gateway.fleet.layers import Layers
from gateway.learn.watch import Watch
from gateway.model.classifier import Classifier
from gateway.mqtt.client import Client
from gateway.mqtt.connection import Identity
from gateway.mqtt.sessions import Sessions
from gateway.mqtt.status import Status, StatusPublisher, last_will
from gateway.mqtt.topics import Topics
from gateway.observe.observer import Observer
from gateway.offload.cloud import Cloud
from gateway.offload.outbox import Outbox
from gateway.offload.results import Results
from gateway.offload.uplink import Uplink
from gateway.pipeline import Pipeline
from gateway.pipelines import Pipelines
from gateway.policy.account import Account
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.logs import configure_logs
from gateway.process.state import StateFolder
from gateway.readings.board import Board
from gateway.settings.daemon import GatewaySettings

FIRST_STATUS_WITHIN_S = 3


class Gateway:
    def __init__(self, settings: GatewaySettings, config: Path) -> None:
        self.settings = settings  # of the local file, at the start; `pipelines.settings` are those in force
        self.state = StateFolder(settings.state_dir)
        self.alarms = alarms = Alarms()
        self.topics = topics = Topics(settings.root)

        client_id = settings.broker.client_id or f"offramp:{settings.id}"
        will = topics.status(settings.id), last_will(settings.id, fleet={"groups": settings.fleet.groups})
        self.output = Client("broker", settings.broker, Identity(client_id, will=will), alarms)
        uplink_id = settings.uplink.client_id or f"offramp:{settings.id}:uplink"
        uplink_identity = Identity(uplink_id, will=will if settings.has_two_brokers else None)
        self.uplink = Client("uplink", settings.uplink, uplink_identity, alarms)
        self.sessions = Sessions(settings.broker, client_id, self.state, alarms)

        self.results = Results(settings.id, self.output, topics, alarms)
        self.outbox = Outbox(settings.state_dir / "outbox.db", settings.outbox, alarms)
        self.account = Account(settings.uplink, self.uplink, self.state, alarms) if settings.uplink.budget else None
        self.link = Uplink(self.uplink, topics, settings.id, self.account)
        self.board = Board(settings, client_id, alarms, lambda: self.uplink.traffic.local_address)
        self.pipelines = Pipelines(self.sessions, alarms, self._make_pipeline)
        self.pipelines.on_settings.append(self._retune)
        self.governor = Governor(settings.battery, self.board, self.link.meter, self.pipelines)
        self.cloud = Cloud(self.outbox, self.link, self.results, self.governor, alarms, settings.uplink.timeout_s)
        self.watch = Watch(self.pipelines, self.governor.plan_of, self.governor.drifting, self.state, alarms)
        self.results.decisions.add(self.watch.on_decision)
        self.cloud.auditor.audits.add(self.watch.on_audit)
        layers = Layers(config, settings, self.state)
        layers.start_on(self.pipelines.load)

        self.observer = observer = Observer(
            settings, self.pipelines, self.results, self.cloud, self.governor, self.state, alarms
        )
        observer.pipeline_parts.append(self.watch.status)
        self.publishers = [StatusPublisher(self.output, will[0], observer.status)]
        if settings.has_two_brokers:
            interval_s = settings.uplink.status_interval_s
            self.publishers.append(StatusPublisher(self.uplink, will[0], observer.status, interval_s, _headline))

        health = ErrorMonitor(observer.tally)
        self.results.refusals.add(health.on_refusal)
        shared = SharedUplink(self.uplink, self.cloud.requester.awaits_replies, self.link.affords)
        self.fleet = FleetClient(
            layers, shared, self.pipelines.apply, health, self._cloud_models, alarms, self.publishers[-1].announce
        )
        observer.parts.insert(0, self.fleet.status)

    async def start(self) -> None:
        self.output.start()
        self.board.start()
        self.governor.steer()
        spawn(self.governor.run())
        await self.cloud.start()
        self.pipelines.start()
        self.fleet.start()
        await self.observer.start()
        spawn(self._announce())

    def _retune(self, settings: GatewaySettings) -> None:
        """Hand on what `settings.fleet.RELOADABLE` promises, at the start and after each push or reload."""
        configure_logs(settings.log.level, settings.log.style)
        self.outbox.settings, self.governor.battery = settings.outbox, settings.battery
        self.watch.follow()
        self.governor.steer()
        self.results.unpublished = set()
        for name, pipeline in self.pipelines.items():
            if options := pipeline.classifier.inventory:
                self.observer.inventory.follow(name, pipeline.classifier.runner.manifest.labels, options.max_devices)
                self.results.unpublished |= set() if options.publish_results else {name}

    def _cloud_models(self) -> set[str]:
        return {route.model for pipeline in self.pipelines.values() if (route := pipeline.classifier.route)}

    def _make_pipeline(self, name: str, classifier: Classifier) -> Pipeline:
        return Pipeline(name, classifier, self.sessions, self.topics, self.results, self.cloud)

    async def stop(self) -> None:
        self.cloud.requester.stop()
        await asyncio.gather(self.fleet.stop(), self.pipelines.stop())
        await self.observer.inventory.stop()
        await asyncio.gather(*(publisher.stop() for publisher in self.publishers))
        await asyncio.gather(self.cloud.stop(), self.output.stop(), self.board.stop(), self.watch.stop())
        await self.observer.stop()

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
