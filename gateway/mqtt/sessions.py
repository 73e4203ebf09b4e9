"""Each pipeline's input connection, and what the gateway remembers of its session on the broker."""

import asyncio
import hashlib
import secrets
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import msgspec
from paho.mqtt.client import topic_matches_sub

from gateway.mqtt.client import Client
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery, Identity
from gateway.mqtt.topics import Topics
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.logs import log
from gateway.process.state import StateFolder
from gateway.process.strikes import Strikes
from gateway.settings.broker import BrokerSettings

ENDING_PATIENCE_S = 86400


class _Session(msgspec.Struct, frozen=True):
    nonce: str  # new with each session, since packet ids start again in one
    filters: tuple[str, ...]


_UNKNOWN = _Session("", ())


class Sessions:
    def __init__(self, broker: BrokerSettings, client_id: str, state: StateFolder, alarms: Alarms) -> None:
        self._broker, self._client_id, self._state, self._alarms = broker, client_id, state, alarms
        self.known = state.read("sessions", dict[str, _Session]) or {}
        self._saving = asyncio.Lock()

    def client(self, pipeline: str, persistent: bool = True) -> Client:
        identity = Identity(f"{self._client_id}:in:{pipeline}", persistent)
        return Client(f"input {pipeline}", self._broker, identity, self._alarms)

    def strikes(self, pipeline: str) -> Strikes:
        return Strikes(self._state.path / f"strikes-{pipeline}.json")

    async def remember(self, pipeline: str, session: _Session | None) -> bool:
        """Whether a restart would find it."""
        if session == self.known.get(pipeline):
            return True
        if session:
            self.known[pipeline] = session
        else:
            del self.known[pipeline]
        async with self._saving:
            return await asyncio.to_thread(self._state.write, "sessions", dict(self.known))

    async def end_all_but(self, pipelines: Collection[str]) -> None:
        """End the sessions of pipelines that are gone, or the broker would queue for them until they expire."""
        for pipeline in set(self.known) - set(pipelines):
            client = self.client(pipeline, persistent=False)
            client.start()
            try:
                if await until(lambda: client.connected, ENDING_PATIENCE_S):  # noqa: B023
                    await self.remember(pipeline, None)
            finally:
                await client.stop()


class Subscription:
    """Hands a pipeline the messages that are its samples, and acknowledges the others itself."""

    def __init__(
        self, pipeline: str, sessions: Sessions, topics: Topics, on_messages: Callable[[list[Delivery]], None]
    ) -> None:
        self._pipeline, self._sessions, self._own_topics, self._on_messages = (
            pipeline,
            sessions,
            topics.own,
            on_messages,
        )
        self._new_filters: Sequence[str] = ()
        self.client = sessions.client(pipeline)
        self.client.on_session = self._resume
        self.client.on_messages = self._sort
        self.client.on_change.append(self._catch_up)
        self._changing = asyncio.Lock()

    def change_filters(self, filters: Sequence[str]) -> None:
        """On the same connection, so that nothing is lost on the topics that stay."""
        self.client.filters = filters
        self._catch_up()

    def key(self, delivery: Delivery, index: int) -> str:
        """Names the sample at this index in a message, and is the same when the broker delivers the message again."""
        nonce = self._sessions.known.get(self._pipeline, _UNKNOWN).nonce
        content = zlib.crc32(delivery.payload), delivery.size_bytes
        parts = nonce, delivery.topic, delivery.packet_id, delivery.id, content, index
        return hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=10).hexdigest()

    async def _resume(self, connection: Connection) -> None:
        before, filters = self._sessions.known.get(self._pipeline, _UNKNOWN), tuple(self.client.filters)
        self._new_filters = [text for text in filters if text not in before.filters]
        if connection.session_present:
            await connection.unsubscribe([text for text in before.filters if text not in filters])
        elif before is not _UNKNOWN:
            log.warning("the broker has lost the session, and any samples that it held", pipeline=self._pipeline)
        nonce = before.nonce if connection.session_present else secrets.token_hex(8)
        if not await self._sessions.remember(self._pipeline, _Session(nonce, filters)):
            self._sessions.known[self._pipeline] = _Session(before.nonce, filters)  # ids must outlast a crash

    def _catch_up(self) -> None:
        if self._sessions.known.get(self._pipeline, _UNKNOWN).filters != tuple(self.client.filters):
            spawn(self._resubscribe())

    async def _resubscribe(self) -> None:
        async with self._changing:
            before, filters = self._sessions.known.get(self._pipeline, _UNKNOWN), tuple(self.client.filters)
            if (connection := self.client.connection) is None:
                return  # the next connection does it
            self._new_filters = [text for text in filters if text not in before.filters]
            with suppress(ConnectionLost):
                if await connection.subscribe(self._new_filters):
                    connection.abort("the broker refused a subscription")  # the next one names it, and keeps trying
                await connection.unsubscribe([text for text in before.filters if text not in filters])
                await self._sessions.remember(self._pipeline, _Session(before.nonce, filters))

    def _sort(self, deliveries: list[Delivery]) -> None:
        samples, inherited = [], not self._sessions.known.get(self._pipeline, _UNKNOWN).nonce
        for delivery in deliveries:
            unwanted = delivery.topic.startswith(self._own_topics) or (inherited and self._is_left_over(delivery))
            if unwanted or (delivery.retained and self._is_replayed(delivery)):
                delivery.ack()
            else:
                samples.append(delivery)
        self._on_messages(samples)

    def _is_replayed(self, delivery: Delivery) -> bool:
        """A broker sends a retained message at every SUBSCRIBE; it is a sample only the first time."""
        return not delivery.repeated and not any(topic_matches_sub(text, delivery.topic) for text in self._new_filters)

    def _is_left_over(self, delivery: Delivery) -> bool:
        """A session that this state folder did not begin can hold subscriptions that no client can list or end."""
        shared = any(text.startswith("$") for text in self.client.filters)  # such a filter is not its topics' pattern
        return not (shared or any(topic_matches_sub(text, delivery.topic) for text in self.client.filters))
