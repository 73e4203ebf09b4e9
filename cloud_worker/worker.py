"""A request's path through a worker. It keeps no state: a gateway asks again for whatever a worker loses."""

import asyncio
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from cloud_worker.backlog import Backlog, Request
from cloud_worker.models import Model, load_models
from cloud_worker.review import CopySender, copy_for_review
from gateway import __version__
from gateway.errors import OfframpError
from gateway.fleet.push import ALL, FleetTopics
from gateway.mqtt.client import Client, Receipt, Receiver
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery, Identity
from gateway.mqtt.requests import Reply, pack_reply, unpack_request
from gateway.mqtt.status import Status, StatusPublisher, last_will
from gateway.mqtt.topics import Topics
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.logs import log
from gateway.process.memory import return_freed_memory
from gateway.process.service import watched
from gateway.settings.daemon import WorkerSettings
from gateway.settings.load import load_settings

DRAIN_S = 3.5
MOST_UNSENT_REPLIES = 10_000


class Worker:
    """The daemon that `offramp worker` runs."""

    def __init__(self, settings: WorkerSettings, config: Path) -> None:
        self.settings, self._config = settings, config
        self.topics = topics = Topics(settings.root)
        self.backlog = Backlog(settings.runtime.lanes, settings.max_batch, settings.max_wait_s, settings.queue_bytes)
        self.alarms = Alarms()
        client_id = (settings.broker.client_id or "offramp:worker:{id}").replace("{id}", settings.id)
        will = topics.worker_status(settings.id), last_will(settings.id)
        # A clean session: the broker would go on giving an absent member of a shared subscription its turn.
        identity, receiver = (
            Identity(client_id, will=will),
            Receiver(on_messages=self._receive, on_session=self._begin_session),
        )
        while_down = "No request is answered."
        self.client = Client("broker", settings.broker, identity, self.alarms, receiver, while_down=while_down)
        self._copies = CopySender(self.client, self.alarms)
        self._call = FleetTopics(settings.root).call
        self._model_at: dict[str, Model] = {}  # by the start of its request topics
        self._reload_wanted = asyncio.Event()
        self._serve(self._load(settings))
        self.publisher = StatusPublisher(self.client, will[0], self.status)
        self.answered = self.failed = self.turned_away = 0
        self._loop = asyncio.get_running_loop()
        self._draining = False
        self._server = None
        if settings.http:
            from gateway.observe.web.metrics import worker_metrics
            from gateway.observe.web.server import Server

            self._server = Server(
                settings.http,
                lambda: worker_metrics(self.status()),
                lambda: [] if self.client.connected and not self._draining else [self.client.name],
            )

    async def start(self) -> None:
        for _ in range(self.settings.runtime.lanes):
            threading.Thread(target=self._lane, name="lane", daemon=True).start()
        self.client.start()
        self.publisher.start()
        self._loop.add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        spawn(self._reload_when_asked())
        if self._server:
            await self._server.start()

    async def stop(self) -> None:
        self._draining = True
        spawn(self.client.unsubscribe())  # the broker gives new requests to the other workers
        await until(lambda: not (self.backlog or self.backlog.running or self._is_replying()), DRAIN_S)
        await self.publisher.stop()
        await self.client.stop()

    def _load(self, settings: WorkerSettings) -> dict[str, Model]:
        """Slow."""
        models = load_models(settings)
        for model in models.values():
            self.backlog.timed(model, model.sample_s())
        return models

    def _serve(self, models: dict[str, Model]) -> None:
        """Give new requests to these models. One that has gone still takes those that are on their way."""
        self.models = models
        self._model_at |= {self.topics.request(name, ""): model for name, model in models.items()}
        self._choose_filters()
        advice = f"it has no model; put a bundle in {self.settings.bundles[0]}, and reload the worker"
        self.alarms.set("bundles", None if models else advice)

    def _choose_filters(self) -> None:
        shared = not self.client.dialect.lacks_sharing if self.settings.shared is None else self.settings.shared
        share = "$share/offramp/" if shared else ""
        self.client.filters = [*(share + self.topics.request(name, "+") for name in self.models), self._call]

    async def _begin_session(self, connection: Connection) -> None:
        """Only now is it known whether the broker has shared subscriptions."""
        if not self._draining:
            self._choose_filters()
        if self.client.dialect.lacks_sharing and self.settings.shared is None:
            log.warning("the broker has no shared subscriptions, so each worker gets every request; run only one")
        unserved = self.settings.shared and connection.denies_sharing
        self.alarms.set(
            "shared", "the broker has no shared subscriptions; remove `shared = true`" if unserved else None
        )

    async def _reload_when_asked(self) -> None:
        while await self._reload_wanted.wait():
            self._reload_wanted.clear()
            try:
                await self._reload()
            except (OfframpError, OSError) as error:
                self.alarms.set("reload", f"the models stay as they were: {error}")
            return_freed_memory()

    async def _reload(self) -> None:
        """The old models answer until all the new ones have loaded."""
        wanted = await asyncio.to_thread(load_settings, self._config, WorkerSettings)
        settings = self.settings.model_copy(update={"bundles": wanted.bundles})
        models = await asyncio.to_thread(self._load, settings)
        if self._draining:
            return
        self.settings, before = settings, set(self.client.filters)
        self._serve(models)
        await self._change_subscriptions(before)
        self._model_at = {self.topics.request(name, ""): model for name, model in models.items()}
        changed = ", ".join(name for name, value in wanted if value != getattr(settings, name))
        self.alarms.set("reload", f"restart the worker to apply: {changed}" if changed else None)
        log.info("reloaded", models=", ".join(model.runner.model for model in models.values()))

    async def _change_subscriptions(self, before: set[str]) -> None:
        """A later connection subscribes to the new filters by itself."""
        while not (connection := self.client.connection):  # noqa: ASYNC110  (one that is starting may have the old)
            await asyncio.sleep(0.1)
        with suppress(ConnectionLost):
            if await connection.subscribe([text for text in self.client.filters if text not in before]):
                connection.abort("the broker refused a subscription")  # the client then reports it, and tries again
            await connection.unsubscribe([text for text in before if text not in self.client.filters])

    def _is_replying(self) -> bool:
        return self.client.connected and self.client.outstanding > 0

    def status(self) -> Status:
        return {
            "online": True,
            "id": self.settings.id,
            "version": __version__,
            "models": {name: model.runner.hash for name, model in self.models.items()},
            "providers": self.settings.runtime.providers,
            "load": {"waiting": len(self.backlog), "wait_s": round(self.backlog.wait_s(), 2)},
            "answered": self.answered,
            "failed": self.failed,
            "turned_away": self.turned_away,
            "alarms": self.alarms.shown(),
        }

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            if delivery.topic == self._call and delivery.payload == ALL.encode():
                self.publisher.announce()
            prefix, _, gateway = delivery.topic.rpartition("/")
            model, request = self._model_at.get(f"{prefix}/"), unpack_request(delivery.payload)
            if model is None or request is None or delivery.retained or not gateway:
                continue
            token, data = request
            if not data:
                self._send(gateway, model.reply(token))
            elif self._draining or not self.backlog.put(Request(model, gateway, token, data)):
                self.turned_away += 1
                self._send(gateway, model.reply(token, retry_after_s=self.backlog.wait_s() / 2))

    def _lane(self) -> None:
        while True:
            self._run(self.backlog.take())

    def _run(self, batch: list[Request]) -> None:
        began_s, model = time.perf_counter(), batch[0].model
        with watched(f"the model {model.runner.manifest.name}"):
            replies = model.answer([each.token for each in batch], [each.data for each in batch])
        self._loop.call_soon_threadsafe(self._answer, batch, replies)
        for request, reply in zip(batch, replies, strict=True):
            if self.settings.review and (copy := copy_for_review(request, reply)):
                topic = self.topics.sample(self.settings.id, request.gateway)
                self._loop.call_soon_threadsafe(self._copies.send, topic, copy)
        self.backlog.timed(model, (time.perf_counter() - began_s) / len(batch))

    def _answer(self, batch: list[Request], replies: list[Reply]) -> None:
        self.backlog.done(len(batch))
        for request, reply in zip(batch, replies, strict=True):
            self.failed += reply.error is not None
            self.answered += reply.error is None
            self._send(request.gateway, reply)

    def _send(self, gateway: str, reply: Reply) -> None:
        """The topic comes from the request's own, so a request cannot aim a reply anywhere else."""
        if self.client.outstanding < MOST_UNSENT_REPLIES:
            self.client.publish(self.topics.reply(gateway), pack_reply(reply)).add_done_callback(self._check)

    def _check(self, receipt: asyncio.Future[Receipt]) -> None:
        self.alarms.set("replies", receipt.result().refusal)
