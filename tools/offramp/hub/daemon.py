"""The hub's parts, wired together.

    statuses -> Fleet -> AlarmWatch -+
    alerts  -> Inbox -> database ----+-> notices -> Notifier -> Apprise
    samples -> Inbox -> database <-> pages

Each of the three has its own connection. The broker limits a queue for each client, so samples cannot crowd out alerts.
"""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from gateway import __version__
from gateway.fleet.push import ALL, FleetTopics
from gateway.mqtt.client import Client, Receiver
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery, Identity
from gateway.mqtt.topics import Topics
from gateway.observe.web.server import Server
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.logs import log
from gateway.settings.table import is_a_name
from offramp.hub import notices
from offramp.hub.alerts import MAX_ALERT_BYTES, decode_alert, store_alert
from offramp.hub.database import HubDatabase, empty_log, open_to_read
from offramp.hub.fleet import MAX_STATUS_BYTES, Fleet, PeerStatus, Role, decode_status, saved_peers
from offramp.hub.inbox import BadMessage, Inbox, decoded
from offramp.hub.notifier import Notifier, destinations_of
from offramp.hub.pages import Pages
from offramp.hub.retention import trim
from offramp.hub.samples import MAX_SAMPLE_BYTES, decode_sample, store_sample
from offramp.hub.settings import HubSettings, ReviewLimits

TICK_S = 1
TRIM_EVERY_S = 2
EMPTY_LOG_EVERY_S = 600
DROPPED_TOPIC = "$SYS/broker/publish/messages/dropped"  # Mosquitto's count of the messages that found a queue full
LOSS_SHOWN_S = 86400


class Hub:
    """The daemon that `offramp hub` runs."""

    def __init__(self, settings: HubSettings) -> None:
        self._settings, self._topics = settings, Topics(settings.root)
        self._alarms = alarms = Alarms()
        self._loop = asyncio.get_running_loop()
        destinations = destinations_of(settings.notify)
        self._destinations = {each.name: each.settings for each in destinations}
        self._database = database = HubDatabase(settings.state_dir, alarms)
        with closing(open_to_read(settings.state_dir)) as db:
            self._fleet = Fleet(saved_peers(db))
        self._had_session = ("hub", "hub") in self._fleet.peers and self._fleet.peers["hub", "hub"].heard_s > 0
        self._alarm_watch = notices.AlarmWatch(self._fleet, settings.alarm_after_s)
        self._notifiers = [Notifier(each, database, alarms) for each in destinations]
        self._inboxes: list[Inbox] = []
        self._heard: set[tuple[Role, str]] = set()  # those who have spoken since the hub last connected

        statuses = [self._topics.status("+"), self._topics.worker_status("+")]
        self._statuses = self._client(
            "statuses", Receiver(statuses, self._receive_statuses, limit_bytes=lambda: MAX_STATUS_BYTES)
        )
        alerts = self._stored(
            "alerts", [self._topics.alert("+", "+")], self._store_alert, MAX_ALERT_BYTES, self._check_session
        )
        # Without [review], this connection only ends a session in which the broker may still be keeping samples.
        wanted = [self._topics.sample("+", "+")] if settings.review else []
        self._clients = [self._statuses, alerts, self._stored("samples", wanted, self._store_sample, MAX_SAMPLE_BYTES)]

        pages = Pages(settings, self._fleet, database, alarms)
        self._server = Server(settings.http, self._metrics, self._disconnected, pages.routes())

    def _client(self, name: str, receiver: Receiver, persistent: bool = False) -> Client:
        broker = self._settings.broker
        identity = Identity(f"{broker.client_id or 'offramp:hub'}:{name}", persistent)
        return Client(f"broker ({name})", broker, identity, self._alarms, receiver)

    def _stored(
        self,
        name: str,
        filters: list[str],
        store: Callable[[sqlite3.Connection, Delivery], None],
        limit_bytes: int,
        on_session: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> Client:
        """A connection whose messages wait at the broker until they are in the database."""

        def pause(paused: bool) -> None:
            client.pause(paused)

        self._inboxes.append(inbox := Inbox(self._database, store, self._refuse, pause))
        client = self._client(name, Receiver(filters, inbox.put, on_session, lambda: limit_bytes), bool(filters))
        return client

    async def start(self) -> None:
        for client in self._clients:
            client.start()
        for inbox in self._inboxes:
            spawn(inbox.run())
        for notifier in self._notifiers:
            spawn(notifier.run())
        for loop in (
            self._keep_watch(),
            self._keep_to_limits(),
            self._keep_log_empty(),
            self._call_roll_after_connecting(),
        ):
            spawn(loop)
        await self._server.start()

    async def stop(self) -> None:
        await asyncio.gather(self._server.stop(), *(client.stop() for client in self._clients))
        await self._database.write(self._fleet.changes().save)
        await self._database.write(empty_log)

    def _levels(self, delivery: Delivery) -> tuple[Role, str, str]:
        """The sender's role and id, and the topic's last level. Raises `BadMessage`."""
        with suppress(ValueError):
            role, id, *_, last = delivery.topic.removeprefix(f"{self._settings.root}/").split("/")
            return "gateway" if role == "gateway" else "worker", is_a_name(id), last
        raise BadMessage("its topic has no valid id")

    def _store_alert(self, db: sqlite3.Connection, delivery: Delivery) -> None:
        _, gateway, pipeline = self._levels(delivery)
        alert, now_s = decoded(delivery, decode_alert, MAX_ALERT_BYTES), time.time()
        if row := store_alert(db, gateway, pipeline, alert, now_s):
            notices.queue(db, notices.alert_notice(row), self._destinations)
        sent_s = min(now_s, (alert.end or alert.start).timestamp())
        self._loop.call_soon_threadsafe(self._fleet.hear_alert, gateway, sent_s)

    def _store_sample(self, db: sqlite3.Connection, delivery: Delivery) -> None:
        _, _, gateway = self._levels(delivery)
        store_sample(db, gateway, decoded(delivery, decode_sample, MAX_SAMPLE_BYTES), time.time())

    def _receive_statuses(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            try:
                self._receive_status(delivery)
            except BadMessage as error:
                self._refuse(delivery, str(error))

    def _receive_status(self, delivery: Delivery) -> None:
        if delivery.topic == DROPPED_TOPIC:
            lost = f"the broker has dropped {delivery.payload.decode(errors='replace'):.20} messages since it started"
            advice = "and alerts may be among them; raise max_queued_bytes in mosquitto.conf, and restart it"
            self._alarms.set("broker queue", None if delivery.payload == b"0" else f"{lost}, {advice}")
            return
        role, id, _ = self._levels(delivery)
        if not delivery.size_bytes:  # by `offramp fleet forget`
            self._fleet.forget(role, id)
            return
        self._fleet.hear(role, id, decoded(delivery, decode_status, MAX_STATUS_BYTES), delivery.retained, time.time())
        if not delivery.retained:
            self._heard.add((role, id))

    def _refuse(self, delivery: Delivery, problem: str) -> None:
        """It shows on the sender's row. It is logged once, however many follow."""
        with suppress(BadMessage):
            peer = self._fleet.to_change(*self._levels(delivery)[:2])
            if "messages" not in peer.problems(time.time()):
                log.warning("refused a message", topic=delivery.topic[:200], problem=problem)
            peer.refusal = time.time(), f"the hub refused a message on {delivery.topic:.200}: {problem}"

    async def _check_session(self, connection: Connection) -> None:
        if self._had_session and not connection.session_present:
            self._alarms.set("session", "the broker had lost the hub's queue, so earlier alerts may be missing")
            asyncio.get_running_loop().call_later(LOSS_SHOWN_S, self._alarms.set, "session", None)
        self._had_session = True

    async def _call_roll_after_connecting(self) -> None:
        """A broker that restarts forgets last wills, so a gateway that died meanwhile would seem online for ever.

        The first wait spares the gateways' uplinks: most speak by themselves, and a hub that keeps failing never calls.
        """
        patience_s = self._settings.alarm_after_s
        while True:
            self._heard.clear()
            while not (connection := self._statuses.connection):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            with suppress(ConnectionLost):
                await connection.subscribe([DROPPED_TOPIC])  # other brokers may refuse it, which does no harm
            if not await wait(connection.closed, patience_s) and self._unheard():
                self._statuses.publish(FleetTopics(self._settings.root).call, ALL.encode())
                if not await wait(connection.closed, patience_s):
                    for role, id in self._unheard():
                        self._fleet.to_change(role, id).unanswered = True
            await asyncio.wait([connection.closed])

    def _unheard(self) -> list[tuple[Role, str]]:
        online = [(peer.role, peer.id) for peer in self._fleet if peer.role != "hub" and peer.status.online]
        return [key for key in online if key not in self._heard]

    async def _keep_watch(self) -> None:
        """A notice is saved together with the fact that it was given, so a restart neither repeats nor loses it."""
        while True:
            own = PeerStatus(online=True, version=__version__, alarms=dict(self._alarms.active))
            itself = self._fleet.peers.get(("hub", "hub"))
            if not itself or itself.status != own or self._had_session != bool(itself.heard_s):
                itself = self._fleet.to_change("hub", "hub")
                itself.status, itself.heard_s = own, time.time() * self._had_session
            # While the hub hears nothing, it cannot tell how anyone else is.
            news = self._alarm_watch.notices(list(self._fleet) if self._statuses.connected else [itself], time.time())
            await self._database.write(partial(self._save, self._fleet.changes().save, news))
            await asyncio.sleep(TICK_S)

    def _save(
        self, save_fleet: Callable[[sqlite3.Connection], None], news: list[notices.Notice], db: sqlite3.Connection
    ) -> None:
        save_fleet(db)
        for notice in news:
            notices.queue(db, notice, self._destinations)

    async def _keep_to_limits(self) -> None:
        settings = self._settings
        tables = {"alerts": settings.alerts, "history": settings.history, "samples": settings.review or ReviewLimits()}
        while True:
            for table, limits in tables.items():
                while await self._database.write(partial(trim, table=table, limits=limits, now_s=time.time())):
                    pass
            await self._database.write(lambda db: notices.drop_finished(db, self._destinations, time.time()))
            await asyncio.sleep(TRIM_EVERY_S)

    async def _keep_log_empty(self) -> None:
        while True:
            await asyncio.sleep(EMPTY_LOG_EVERY_S)
            await self._database.write(empty_log)

    def _disconnected(self) -> list[str]:
        return [client.name for client in self._clients if not client.connected]

    def _metrics(self) -> Iterator[Metric]:
        peers = GaugeMetricFamily("offramp_hub_peers", "Gateways and workers.", labels=("role", "online"))
        for role in ("gateway", "worker"):
            for online in (True, False):
                count = sum(peer.role == role and peer.online == online for peer in self._fleet)
                peers.add_metric((role, str(online).lower()), count)
        alarms = GaugeMetricFamily("offramp_alarm", "What is wrong now; the hub's page says more.", labels=("name",))
        for name in self._alarms.active:
            alarms.add_metric((name,), 1)
        yield from (peers, alarms)
