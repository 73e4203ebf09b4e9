"""MQTT topics as a pipeline's source. A message at QoS 1 waits at the broker, and one at QoS 0 can be dropped."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from paho.mqtt.client import topic_matches_sub

from gateway.errors import BadSample
from gateway.inputs.intake import LATE_AFTER_S, Intake, Job, new_key
from gateway.inputs.sample import Message
from gateway.inputs.source import Source
from gateway.mqtt.backlog import BrokerBacklog
from gateway.mqtt.client import Receiver
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery
from gateway.mqtt.sample_keys import SampleKeys
from gateway.mqtt.sessions import UNKNOWN_SESSION, Session, Sessions
from gateway.mqtt.topics import Topics, distinct_filters
from gateway.process.crashes import CRASHED_TOO_OFTEN, CrashCounter
from gateway.process.lifetime import spawn, until
from gateway.settings.pipeline import PipelineSettings

LOOK_AT_QUEUE_S = 5
SESSION_LOST = (
    "the broker lost the session, and any input that it held or took while the gateway was away; "
    "set `persistence true` on it"
)


class MqttJob(Job):
    """A job whose message the broker delivers again, at QoS 1, until it is acknowledged."""

    __slots__ = ("_crashed_too_often", "_delivery", "_run", "_source")

    def __init__(self, delivery: Delivery, source: "MqttSource", received: float, late: bool) -> None:
        now_s, retained = time.monotonic(), delivery.retained
        message = Message(delivery.topic, delivery.payload, received, now_s, delivery.id, late, retained=retained)
        super().__init__(message, not delivery.qos, late or retained, bool(delivery.qos and delivery.repeated))
        self._delivery, self._source, self._crashed_too_often = delivery, source, False
        self._run = source.keys.run_of(delivery) if delivery.qos else None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        if not self.repeated:
            yield
            return
        with self._source.crashes.handling(self.key(0)) as self._crashed_too_often:
            yield

    def check(self) -> None:
        if self._crashed_too_often:
            raise BadSample(CRASHED_TOO_OFTEN)
        sent_bytes, limit_bytes = self._delivery.size_bytes, self._source.limit_bytes
        if sent_bytes > limit_bytes or sent_bytes > len(self.message.payload):
            raise BadSample(f"the message has {sent_bytes} bytes, over the limit of {limit_bytes}")

    def key(self, index: int) -> str:
        if self.droppable or self.buffered:  # it will not come again
            return new_key()
        return self._source.keys.key(self._source.session.nonce, self._run, self._delivery, index)

    def acknowledge(self) -> None:
        self._delivery.ack()


class MqttSource(Source):
    """A pipeline's own connection, with a persistent session. Raises `UsageError` if its login cannot be read."""

    def __init__(self, pipeline: str, settings: PipelineSettings, sessions: Sessions, topics: Topics) -> None:
        self._pipeline, self._sessions, self._own_topics = pipeline, sessions, topics.own
        self.limit_bytes = settings.max_message_bytes
        self._backlog, self._connected_s, self._sessions_lost = BrokerBacklog(), 0.0, 0
        self._new_filters: Sequence[str] = ()
        self._changing = asyncio.Lock()
        receiver = Receiver(distinct_filters(settings.topics), self._receive, self._resume, lambda: self.limit_bytes)
        self._client = sessions.client(pipeline, receiver)
        self._client.watch(self._on_change)

    def start(self, pipeline: str, intake: Intake) -> None:
        self._intake = intake
        self.keys = SampleKeys(self._sessions.state, pipeline)
        self.crashes = CrashCounter(self._sessions.state, f"strikes-{pipeline}")
        self._client.start()

    async def close(self) -> None:
        await self._client.stop()
        self._sessions.alarms.set(f"session {self._pipeline}", None)

    def hold_back(self, held: bool) -> None:
        self._client.pause(held)

    def follow(self, settings: PipelineSettings) -> None:
        """On the same connection, so that nothing is lost on the topics that stay."""
        self._client.filters, self.limit_bytes = distinct_filters(settings.topics), settings.max_message_bytes
        self._update_subscriptions()

    @property
    def session(self) -> Session:
        return self._sessions.known.get(self._pipeline, UNKNOWN_SESSION)

    @property
    def missing_connection(self) -> str | None:
        return None if self._client.connected else self._client.name

    @property
    def backlog_s(self) -> float:
        since_s = self._backlog.since_s
        return time.monotonic() - max(since_s, self._connected_s) if since_s and self._client.connected else 0

    def status(self) -> Mapping[str, object]:
        return {"sessions_lost": self._sessions_lost}

    def _receive(self, deliveries: list[Delivery]) -> None:
        since_s, received = self._backlog.since_s, time.time()
        late = since_s is not None and time.monotonic() - since_s > LATE_AFTER_S
        jobs, inherited = [], not self.session.nonce
        for delivery in deliveries:
            unwanted = delivery.topic.startswith(self._own_topics) or (inherited and self._is_left_over(delivery))
            if unwanted or (delivery.retained and self._is_replayed(delivery)):
                delivery.ack()
            else:
                jobs.append(MqttJob(delivery, self, received, late))
        self._intake.put(jobs)
        if connection := self._client.connection:
            self._backlog.check(connection)

    def _is_replayed(self, delivery: Delivery) -> bool:
        """A broker sends a retained message at every SUBSCRIBE; it is a sample only the first time."""
        return not delivery.repeated and not any(topic_matches_sub(text, delivery.topic) for text in self._new_filters)

    def _is_left_over(self, delivery: Delivery) -> bool:
        """A session that this state folder did not begin can hold subscriptions that no client can list or end."""
        shared = any(text.startswith("$") for text in self._client.filters)  # such a filter is not its topics' pattern
        return not (shared or any(topic_matches_sub(text, delivery.topic) for text in self._client.filters))

    async def _resume(self, connection: Connection) -> None:
        before, filters = self.session, tuple(self._client.filters)
        self._new_filters = [text for text in filters if text not in before.filters]
        self._connected_s = time.monotonic()
        if connection.session_present:
            self._backlog.check(connection)
            await connection.unsubscribe([text for text in before.filters if text not in filters])
            if not connection.version_5 and await self._queue_is_flagged(connection):
                connection.subscribed_already = before.filters  # a replay could not be told from the queue
        else:
            self._backlog.since_s = None
            if before is not UNKNOWN_SESSION:
                self._sessions_lost += 1
                self._sessions.alarms.set_for_a_while(f"session {self._pipeline}", SESSION_LOST)
        nonce = before.nonce if connection.session_present else secrets.token_hex(8)
        if not await self._sessions.remember(self._pipeline, Session(nonce, filters)):
            self._sessions.known[self._pipeline] = Session(before.nonce, filters)  # ids must outlast a crash

    async def _queue_is_flagged(self, connection: Connection) -> bool:
        """Look at what the broker has queued before subscribing, when no retained message can be a replay."""
        await until(lambda: connection.flags_its_queue or self._backlog.since_s is None, LOOK_AT_QUEUE_S)
        return connection.flags_its_queue

    def _on_change(self) -> None:
        if not self._client.connected:
            self._intake.mark_loss()
            self._backlog.begin()
        self._update_subscriptions()

    def _update_subscriptions(self) -> None:
        if self.session.filters != tuple(self._client.filters):
            spawn(self._resubscribe())

    async def _resubscribe(self) -> None:
        async with self._changing:
            before, filters = self.session, tuple(self._client.filters)
            if (connection := self._client.connection) is None:
                return  # the next connection does it
            self._new_filters = [text for text in filters if text not in before.filters]
            with suppress(ConnectionLost):
                if await connection.subscribe(self._new_filters):
                    connection.abort("the broker refused a subscription")  # the next one names it, and keeps trying
                await connection.unsubscribe([text for text in before.filters if text not in filters])
                await self._sessions.remember(self._pipeline, Session(before.nonce, filters))
