"""All that watches a gateway. What is switched off is never imported."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from gateway import __version__
from gateway.mqtt.status import Status
from gateway.mqtt.topics import Topics
from gateway.observe.agreement import Agreement
from gateway.observe.counts import Tally
from gateway.observe.inventory import Inventory
from gateway.observe.watched import Watched
from gateway.offload.cloud import Cloud
from gateway.offload.results import Results
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import Daemon
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings


class Observer:
    def __init__(
        self,
        settings: GatewaySettings,
        pipelines: Mapping[str, Watched],
        results: Results,
        cloud: Cloud,
        governor: Governor,
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._id, self._pipelines, self._results = settings.id, pipelines, results
        self._cloud, self._governor, self._alarms = cloud, governor, alarms
        # Others add their fields to the status here: for the gateway, and for a pipeline of a given name.
        self.parts: list[Callable[[], Status]] = [governor.status, cloud.status]
        self.pipeline_parts: list[Callable[[str], Status]] = []
        self.tally, self._agreement = Tally(), Agreement()
        topics = Topics(settings.root)
        self.inventory = Inventory(results.client, lambda device: topics.device(self._id, device), state, alarms)
        results.decisions.add(self.tally.on_decision)
        results.decisions.add(self.inventory.on_decision)
        results.refusals.add(self.tally.on_refusal)
        cloud.auditor.audits.add(self._agreement.on_audit)

        self._extras: list[Daemon] = []
        if settings.http:
            from gateway.observe.web.activity import Activity
            from gateway.observe.web.dashboard import Dashboard
            from gateway.observe.web.metrics import gateway_metrics
            from gateway.observe.web.server import Server

            activity = Activity(pipelines)
            results.decisions.add(activity.on_decision)
            results.refusals.add(activity.on_refusal)
            cloud.auditor.audits.add(activity.on_audit)
            dashboard = Dashboard(self.status, pipelines, activity, self.inventory)
            server = Server(
                settings.http,
                lambda: gateway_metrics(self.status(), activity.latencies),
                self._disconnected,
                dashboard.routes(),
            )
            self._extras += [activity, server]
        if settings.trial:
            from gateway.observe.trial.recorder import Recorder

            recorder = Recorder(settings.trial, self._id, settings.state_dir, pipelines, self.status, alarms)
            results.decisions.add(recorder.on_decision)
            results.refusals.add(recorder.on_refusal)
            cloud.auditor.audits.add(recorder.on_audit)
            self.parts.append(recorder.status)
            self._extras.append(recorder)
        if settings.home_assistant:
            from gateway.observe.home_assistant import HomeAssistant

            home = HomeAssistant(
                settings.home_assistant, self._id, topics, results.client, pipelines, self.status, state, alarms
            )
            if settings.home_assistant.enabled:  # if not, it only clears its entities
                results.decisions.add(home.on_decision)
            self._extras.append(home)

    async def start(self) -> None:
        for extra in self._extras:
            await extra.start()

    async def stop(self) -> None:
        await asyncio.gather(*(extra.stop() for extra in self._extras))

    def status(self) -> Status:
        status: dict[str, Any] = {"online": True, "id": self._id, "version": __version__}
        for part in self.parts:
            status |= part()
        return status | {
            "refused_by_broker": self._results.refused_by_broker,
            "devices": len(self.inventory),
            "alarms": self._alarms.active,
            "pipelines": {name: self._pipeline_status(name, each) for name, each in self._pipelines.items()},
        }

    def _pipeline_status(self, name: str, pipeline: Watched) -> Status:
        classifier = pipeline.classifier
        status = {
            "model": classifier.runner.model,
            **self._governor.pipeline_status(name, self._cloud.admission.declined_share(name)),
            **vars(self.tally.pipelines[name]),
            "shed": pipeline.intake.shed,
            **({"audits": self._agreement.status(name, classifier.runner.model)} if classifier.route else {}),
            **classifier.reader.status(),
            **(classifier.source.status() if classifier.source else {}),
        }
        for part in self.pipeline_parts:
            status |= part(name)
        return status

    def _disconnected(self) -> list[str]:
        """The uplink is not among these: a gateway does its job without one."""
        inputs = (each.client for each in self._pipelines.values() if each.client.filters)
        return [client.name for client in (self._results.client, *inputs) if not client.connected]
