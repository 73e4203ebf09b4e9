"""All that watches a gateway. What is switched off is never imported."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec import UNSET, Struct

from gateway.events.events import Events
from gateway.learn.monitor import ModelMonitor
from gateway.model.classifier import Running
from gateway.observe.agreement import Agreement
from gateway.observe.counts import Tally
from gateway.observe.inventory import Inventory
from gateway.observe.status import BatteryStatus, GatewayStatus, HeatStatus, LinkStatus, PipelineStatus
from gateway.offload.dispatcher import Dispatcher
from gateway.offload.results import Results
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import Daemon
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings


class Observer:
    """Gathers the status, and runs the dashboard, the trial's recorder and Home Assistant's discovery.

    `fleet` gives the version of the pushed settings, and the fleet's part of the status.
    """

    def __init__(
        self,
        settings: GatewaySettings,
        pipelines: Mapping[str, Running],
        results: Results,
        dispatcher: Dispatcher,
        governor: Governor,
        monitor: ModelMonitor,
        events: Events,
        fleet: Callable[[], tuple[int, Struct]],
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._id, self._pipelines, self._results, self._dispatcher = settings.id, pipelines, results, dispatcher
        self._governor, self._monitor, self._fleet, self._alarms = governor, monitor, fleet, alarms
        listeners = results.listeners
        self.tally, self._agreement = Tally(), Agreement(pipelines)
        self.inventory = Inventory(results, events.on_new_device, state, alarms)
        listeners += [self.tally, self._agreement, self.inventory]

        self._extras: list[Daemon] = []
        self._recorder = None
        if settings.http:
            from gateway.observe.web.activity import Activity
            from gateway.observe.web.dashboard import Dashboard
            from gateway.observe.web.metrics import gateway_metrics
            from gateway.observe.web.server import Server

            listeners.append(activity := Activity(pipelines))
            dashboard = Dashboard(self.status, pipelines, activity, self.inventory)
            server = Server(
                settings.http,
                lambda: gateway_metrics(self.status().as_json(), activity.latencies),
                self.missing_connections,
                dashboard.routes(),
            )
            self._extras += [activity, server]
        if settings.trial:
            from gateway.observe.trial.recorder import Recorder

            self._recorder = Recorder(settings.trial, self._id, settings.state_dir, pipelines, self.status, alarms)
            listeners.append(self._recorder)
            self._extras.append(self._recorder)
        if settings.home_assistant:
            from gateway.observe.home_assistant import HomeAssistant

            home = HomeAssistant(settings.home_assistant, results, pipelines, events, self.status, state, alarms)
            if settings.home_assistant.enabled:  # if not, it only clears its entities
                listeners.append(home)
            self._extras.append(home)

    async def start(self) -> None:
        for extra in self._extras:
            await extra.start()

    async def stop(self) -> None:
        await asyncio.gather(*(extra.stop() for extra in self._extras))

    def status(self) -> GatewayStatus:
        """Reading it changes nothing."""
        readings, conditions, dispatcher = self._governor.readings, self._governor.conditions, self._dispatcher
        charge, heat, link, (config_version, fleet) = readings.charge, readings.heat, readings.link, self._fleet()
        return GatewayStatus(
            id=self._id,
            config_version=config_version,
            fleet=fleet,
            battery=BatteryStatus(round(charge.percent), charge.plugged) if charge else None,
            heat=HeatStatus(round(heat.celsius), heat.throttle_c) if heat else None,
            link=LinkStatus(
                conditions.link,
                conditions.link_problem,
                link.round_trip_s and round(1000 * link.round_trip_s),
                link.bytes_per_s and round(link.bytes_per_s / 125),
                link.interface.wifi_dbm if link.interface else None,
            ),
            outbox=len(dispatcher.outbox.rows),
            outbox_bytes=dispatcher.outbox.size_bytes,
            budget=dispatcher.uplink.account.status() if dispatcher.uplink.account else None,
            forwarded=dispatcher.forwarder.forwarded,
            not_forwarded=dispatcher.forwarder.dropped,
            trial=self._recorder.status() if self._recorder else UNSET,
            refused_by_broker=self._results.refused_by_broker,
            devices=len(self.inventory),
            alarms=self._alarms.shown(),
            pipelines={name: self._pipeline_status(name, each) for name, each in self._pipelines.items()},
        )

    def missing_connections(self) -> list[str]:
        """The uplink is not among these: a gateway does its job without one."""
        output = self._results.client
        inputs = (source.missing_connection for each in self._pipelines.values() for source in each.sources)
        return [name for name in (None if output.connected or output.unused else output.name, *inputs) if name]

    def _pipeline_status(self, name: str, pipeline: Running) -> PipelineStatus:
        classifier, choice, counts = pipeline.classifier, self._governor.choices[name], self.tally.of(name)
        input_fields = dict(classifier.reader.status())
        for source in pipeline.sources:
            input_fields |= source.status()
        return PipelineStatus(
            model=classifier.runner.model,
            plan=choice.rule.name,
            why=choice.why,
            floor_holds=name not in self._governor.below_floor,
            samples=counts.samples,
            errors=counts.errors,
            offloaded=counts.offloaded,
            sent_bytes=counts.sent_bytes,
            rungs=dict(counts.rungs),
            reasons=dict(counts.reasons),
            shed=pipeline.intake.shed,
            audits=self._agreement.status(name, classifier.runner.model) if classifier.route else UNSET,
            drift=self._monitor.drift_status(name) or UNSET,
            learning=self._monitor.learning_status(name) or UNSET,
            input=input_fields,
        )
