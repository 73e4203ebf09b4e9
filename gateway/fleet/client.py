import asyncio
import signal
from collections.abc import Callable, Mapping

from gateway.fleet.download import Downloader
from gateway.fleet.health import ErrorMonitor
from gateway.fleet.inbox import PushInbox
from gateway.fleet.keys import trusted_keys
from gateway.fleet.layers import Layers
from gateway.fleet.push import FleetTopics, PushId
from gateway.fleet.record import Pushes
from gateway.fleet.report import Report
from gateway.fleet.swap import Apply
from gateway.fleet.updater import Updater
from gateway.fleet.workers import WorkerCheck
from gateway.model.classifier import Running
from gateway.mqtt.connection import Delivery
from gateway.offload.dispatcher import Dispatcher
from gateway.process.alarms import Alarms
from gateway.process.lifetime import failure, spawn

ANSWER_EVERY_S = 0.5  # roll calls are not signed, so this bounds what they can cost


class FleetClient:
    """The gateway's side of `offramp fleet`: it receives pushes, fetches their bundles, and reports how they went."""

    def __init__(
        self,
        layers: Layers,
        dispatcher: Dispatcher,
        apply: Apply,
        health: ErrorMonitor,
        pipelines: Mapping[str, Running],
        alarms: Alarms,
        announce: Callable[[], None],
    ) -> None:
        self._layers, self._alarms, self._announce = layers, alarms, announce
        self._topics = topics = FleetTopics(layers.at_start.root)
        self._inbox = PushInbox(layers, trusted_keys(layers.at_start.fleet.public_key))
        self._workers = WorkerCheck(pipelines, dispatcher.uplink, layers.at_start.uplink.timeout_s, self._changed)
        self._updater = Updater(layers, self._inbox, apply, health, self._workers, alarms, self._changed)
        self._work_to_do, self._roll_called = asyncio.Event(), asyncio.Event()
        self._downloads = Downloader(dispatcher, topics, layers.store, announce, self._work_to_do.set)
        self._targets = {topics.push(target): target for target in (*layers.targets, layers.canary)}
        self._reload_wanted = False
        self._tasks: list[asyncio.Task[None]] = []
        self._reported = Report()
        dispatcher.uplink.client.listen((*self._targets, topics.call), self._route)

    def start(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload)
        self._updater.start()
        self._changed()
        self._work_to_do.set()
        self._tasks = [spawn(self._apply_changes()), spawn(self._answer_calls())]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._downloads.want({})
        await self._updater.stop(cleanly=not failure.is_set())

    def _reload(self) -> None:
        self._reload_wanted = True
        self._work_to_do.set()

    def report(self) -> Report:
        record, inbox = self._layers.record, self._inbox
        in_force = {target: push for target, push in record.layers.items() if self._is_settled(target)}
        return Report(
            self._layers.at_start.fleet.groups,
            _ids(in_force),
            bool(record.probation and not record.probation.healthy) or self._workers.waiting,
            _ids({target: push for target, push in inbox.pending.items() if target not in inbox.conflicting}),
            inbox.refused,
            self._downloads.progress,
            self._workers.unserved,
            self._layers.exposures() if self._layers.at_start.fleet.public_key else {},
            record.limits_unknown,
        )

    def _is_settled(self, target: str) -> bool:
        """Until it is on disk, a push that has been swapped in is still pending."""
        ours = target in self._targets.values()
        return ours and self._inbox.pending.get(target) is not self._layers.record.layers[target]

    def _route(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            topic = delivery.topic
            if not topic.startswith(self._topics.prefix):
                self._workers.receive(delivery.payload)
            elif topic in self._targets:
                if self._inbox.receive(self._targets[topic], delivery.payload, delivery.retained):
                    self._work_to_do.set()
                else:
                    self._changed()
            elif topic != self._topics.call:
                self._downloads.receive(topic, delivery.payload)
            elif not delivery.retained and delivery.payload.decode(errors="replace") in self._layers.targets:
                self._roll_called.set()

    async def _apply_changes(self) -> None:
        while True:
            await self._work_to_do.wait()
            self._work_to_do.clear()
            async with self._updater.changing:
                if self._reload_wanted:
                    self._reload_wanted = False
                    await self._updater.reload()
                    self._announce()
                while await self._apply_pending():
                    pass
            self._changed()

    async def _apply_pending(self) -> bool:
        """A push that waits for its bundles holds up no other."""
        layers, updater, downloads = self._layers, self._updater, self._downloads
        while downloads.damaged:
            hash = downloads.damaged.pop()
            affected = {target: push for target, push in self._inbox.pending.items() if hash in push.bundles}
            await updater.fail(affected, "its bundle arrived damaged: the hash is wrong; push it again", hash)
        compatible = updater.compatible(dict(self._inbox.pending), report_failure=True)
        sizes = {hash: size for push in compatible.values() for hash, size in push.bundles.items()}
        if set(sizes) - set(layers.record.bundles):  # so that a part of one outlasts a restart
            await layers.save(layers.record, self._inbox.pending.values())
        downloads.want(sizes, [pipeline.bundle for pipeline in layers.at_start.pipelines.values()])
        ready = {target: push for target, push in compatible.items() if layers.store.whole.issuperset(push.bundles)}
        for target in set(compatible) - set(ready):
            self._inbox.conflicting.pop(target, None)
        if sizes:
            self._changed()
        return bool(ready) and await updater.apply(updater.compatible(ready, report_failure=False))

    async def _answer_calls(self) -> None:
        while True:
            await self._roll_called.wait()
            self._roll_called.clear()
            self._announce()
            await asyncio.sleep(ANSWER_EVERY_S)

    def _changed(self) -> None:
        report = self.report()
        for target in self._targets.values():
            refusal = report.refused.get(target)
            problem = f"version {refusal.version} is refused: {refusal.problem}" if refusal else None
            self._alarms.set(f"push {target}", problem)
        self._alarms.set("pushed settings", self._fallback_problem())
        if report != self._reported:
            self._reported = report
            self._announce()

    def _fallback_problem(self) -> str | None:
        layers, problems = self._layers, []
        if layers.record.limits_unknown:
            return "their limits are not known, so nothing leaves the site; push again, or reload the gateway"
        if any(push in self._inbox.pending.values() for push in layers.set_aside.values()):
            problems.append(f"they did not load at the start ({layers.start_problem})")
        if held := layers.held_limits():
            problems.append(f"a push that is not in force still limits {', '.join(held)}, until a new push replaces it")
        return "; ".join(problems) or None


def _ids(pushes: Pushes) -> dict[str, PushId]:
    return {target: PushId(push.version, push.id) for target, push in pushes.items()}
