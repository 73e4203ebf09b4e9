"""A request's path through a worker. It keeps no state: a gateway asks again for whatever a worker loses."""

import asyncio
import threading
import time

from cloud_worker.backlog import Backlog, Request
from cloud_worker.models import load_models
from gateway import __version__
from gateway.fleet.push import ALL, FleetTopics
from gateway.mqtt.client import Client, Receipt
from gateway.mqtt.connection import Delivery, Identity
from gateway.mqtt.requests import Reply, pack_reply, unpack_request
from gateway.mqtt.status import Status, StatusPublisher, last_will
from gateway.mqtt.topics import Topics
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.service import watched
from gateway.settings.daemon import WorkerSettings

DRAIN_S = 3.5
MOST_UNSENT_REPLIES = 10_000


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        self.settings = settings
        self.models = load_models(settings)
        self.topics = topics = Topics(settings.root)
        self.backlog = Backlog(settings.runtime.lanes, settings.max_batch, settings.max_wait_s, settings.queue_bytes)
        for name, model in self.models.items():
            self.backlog.timed(name, model.sample_s())
        self._model_at = {topics.request(name, ""): name for name in self.models}

        self.alarms = Alarms()
        client_id = settings.broker.client_id or f"offramp:worker:{settings.id}"
        will = topics.worker_status(settings.id), last_will(settings.id)
        # A clean session: the broker would go on giving an absent member of a shared subscription its turn.
        self.client = Client("broker", settings.broker, Identity(client_id, will=will), self.alarms)
        share = "$share/offramp/" if settings.shared else ""
        self.client.filters = [share + topics.request(name, "+") for name in self.models]
        self._call = FleetTopics(settings.root).call
        self.client.filters.append(self._call)
        self.client.on_messages = self._receive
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
        if self._server:
            await self._server.start()

    async def stop(self) -> None:
        self._draining = True
        spawn(self.client.unsubscribe())  # the broker gives new requests to the other workers
        await until(lambda: not (self.backlog or self.backlog.running or self._is_replying()), DRAIN_S)
        await self.publisher.stop()
        await self.client.stop()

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
            "alarms": self.alarms.active,
        }

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            if delivery.topic == self._call and delivery.payload == ALL.encode():
                self.publisher.announce()
            prefix, _, gateway = delivery.topic.rpartition("/")
            name, request = self._model_at.get(f"{prefix}/"), unpack_request(delivery.payload)
            if name is None or request is None or delivery.retained or not gateway:
                continue
            token, data = request
            if not data:
                self._send(gateway, self.models[name].reply(token))
            elif self._draining or not self.backlog.put(Request(name, gateway, token, data)):
                self.turned_away += 1
                self._send(gateway, self.models[name].reply(token, retry_after_s=self.backlog.wait_s() / 2))

    def _lane(self) -> None:
        while True:
            batch = self.backlog.take()
            began_s, name = time.perf_counter(), batch[0].model
            with watched(f"the model {name}"):
                replies = self.models[name].answer([each.token for each in batch], [each.data for each in batch])
            self._loop.call_soon_threadsafe(self._answer, batch, replies)
            self.backlog.timed(name, (time.perf_counter() - began_s) / len(batch))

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
