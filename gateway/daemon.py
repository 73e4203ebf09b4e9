"""The gateway's parts, wired together."""

import asyncio
from pathlib import Path

from gateway.events.events import Events
from gateway.fleet.client import FleetClient
from gateway.fleet.health import ErrorMonitor
from gateway.fleet.layers import Layers
from gateway.fleet.report import Report
from gateway.learn.monitor import ModelMonitor
from gateway.mqtt.client import Client
from gateway.mqtt.connection import Identity
from gateway.mqtt.sessions import Sessions
from gateway.mqtt.status import Status, StatusPublisher, last_will
from gateway.mqtt.topics import Topics
from gateway.observe.observer import Observer
from gateway.offload.dispatcher import Dispatcher
from gateway.offload.results import Results
from gateway.pipeline import Pipeline
from gateway.pipelines import Pipelines
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.logs import configure_logs
from gateway.process.state import StateFolder
from gateway.readings.board import Board
from gateway.readings.link import LinkMeter
from gateway.settings.daemon import GatewaySettings

FIRST_STATUS_WITHIN_S = 3
WITHOUT_BROKER = "Nothing arrives on topics, and results and events wait until it is back."
WITHOUT_UPLINK = "Uncertain samples and alerts wait safely in the outbox."


class Gateway:
    """The daemon of `offramp run`."""

    def __init__(self, settings: GatewaySettings, config: Path) -> None:
        state, alarms, topics = StateFolder(settings.state_dir), Alarms(), Topics(settings.root)
        client_id = settings.broker.client_id or f"offramp:{settings.id}"
        will = topics.status(settings.id), last_will(settings.id, fleet={"groups": settings.fleet.groups})
        identity = Identity(client_id, will=will)
        self.output = Client("broker", settings.broker, identity, alarms, while_down=WITHOUT_BROKER)
        self.output.unused = not settings.uses_broker
        uplink_id = settings.uplink.client_id or f"offramp:{settings.id}:uplink"
        uplink_identity = Identity(uplink_id, will=will if settings.has_two_brokers else None)
        self.uplink = Client("uplink", settings.uplink, uplink_identity, alarms, while_down=WITHOUT_UPLINK)
        self.uplink.retries_quickly = not settings.has_two_brokers

        self.running: dict[str, Pipeline] = {}  # `Pipelines` changes it, and the other parts read it
        running = self.running
        self.board = Board(settings, client_id, alarms, lambda: self.uplink.traffic.local_address)
        self.governor = governor = Governor(settings.battery, self.board, LinkMeter(), running, self._declined_share)
        self.results = results = Results(settings.id, self.output, topics, running, alarms)
        self.dispatcher = dispatcher = Dispatcher(settings, results, self.uplink, governor, state, alarms)
        self.monitor = ModelMonitor(running, governor.plan_of, governor.drifting, state, alarms)
        results.listeners.append(self.monitor)

        self.events = Events(running, results, dispatcher, state, alarms)
        results.listeners.append(self.events)

        sessions = Sessions(settings.broker, client_id, state, alarms, self.output.traffic)
        self.pipelines = Pipelines(
            running, sessions, dispatcher, results.listeners, alarms, self.monitor.prepare, self._on_settings
        )
        self.layers = Layers(config, settings, state)
        self.layers.start_on(self.pipelines.load)
        dispatcher.on_settings(self.pipelines.settings)  # pushed limits, before a waiting sample is checked

        self.observer = observer = Observer(
            settings,
            running,
            results,
            dispatcher,
            governor,
            self.monitor,
            self.events,
            self._fleet_status,
            state,
            alarms,
        )
        self.publishers = [StatusPublisher(self.output, will[0], self._status)]
        if settings.has_two_brokers:
            interval_s = settings.uplink.status_interval_s
            self.publishers.append(StatusPublisher(self.uplink, will[0], self._status, interval_s, self._headline))

        results.listeners.append(health := ErrorMonitor(observer.tally))
        announce = self.publishers[-1].announce
        self.fleet = FleetClient(self.layers, dispatcher, self.pipelines.apply, health, running, alarms, announce)

    async def start(self) -> None:
        await self.monitor.prepare({name: pipeline.classifier for name, pipeline in self.running.items()})
        if not self.output.unused:
            self.output.start()
        self.board.start()
        spawn(self.governor.run())
        await self.dispatcher.start()
        self.events.start()
        self.pipelines.start()
        self.fleet.start()
        await self.observer.start()
        spawn(self._announce())

    async def stop(self) -> None:
        self.dispatcher.offloader.stop()
        await asyncio.gather(self.fleet.stop(), self.pipelines.stop())
        self.dispatcher.takes_replies = False  # an answer that came after this would raise no event
        await asyncio.gather(self.observer.inventory.stop(), self.events.stop())  # in this order: a device may be new
        await asyncio.gather(*(publisher.stop() for publisher in self.publishers))
        await asyncio.gather(self.dispatcher.stop(), self.output.stop(), self.board.stop(), self.monitor.stop())
        await self.observer.stop()

    def _on_settings(self, settings: GatewaySettings) -> None:
        """Hand on what `settings.fleet.RELOADABLE` promises, at the start and after each push or reload."""
        configure_logs(settings.log.level, settings.log.style)
        if settings.uses_broker and self.output.unused:
            self.output.start()
        self.governor.battery = settings.battery
        self.dispatcher.on_settings(settings)
        self.monitor.follow()
        self.governor.steer()
        self.events.follow()
        self.observer.inventory.follow(self.running)

    async def _announce(self) -> None:
        """So that `online` means that a sample sent now is taken, unless an alarm says otherwise."""
        await until(lambda: not self.observer.missing_connections(), FIRST_STATUS_WITHIN_S)
        for publisher in self.publishers:
            publisher.start()

    def _status(self) -> Status:
        return self.observer.status().as_json()

    def _headline(self) -> object:
        return self.observer.status().headline()

    def _fleet_status(self) -> tuple[int, Report]:
        return self.layers.version, self.fleet.report()

    def _declined_share(self, pipeline: str) -> float:
        return self.dispatcher.admission.declined_share(pipeline)
