"""An MQTT client that reconnects for ever, and keeps each message that it is given until the broker has it."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from paho.mqtt.reasoncodes import ReasonCode

from gateway.errors import UsageError
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery, Identity
from gateway.mqtt.dialect import Dialect
from gateway.mqtt.dots import escape_dots
from gateway.mqtt.outage import Outage, explain, jittered
from gateway.mqtt.outgoing import Outgoing, Publication
from gateway.mqtt.outgoing import Receipt as Receipt
from gateway.mqtt.pacing import RateLimit, RetainedPacing
from gateway.mqtt.wire import Traffic
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.logs import log
from gateway.settings.broker import BrokerSettings, UplinkSettings
from gateway.settings.load import errors_at

CONNECT_TIMEOUT_S = 20  # DNS, TCP, TLS and CONNACK, on a satellite link
FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 15
LOCAL_RETRY_S = 0.5  # while `[broker]` is away: once it is back, it may drop input until the gateway subscribes
STABLE_AFTER_S = 10  # a connection that ends sooner does not reset the backoff
RESUBSCRIBE_EVERY_S = 15  # after a refusal, so that a corrected ACL needs no restart
PACKET_OVERHEAD_BYTES = 10  # of a PUBLISH, beside its topic and payload
MAX_MESSAGE_BYTES = 32_000_000
PROBATION_S = 1.0
# Two clients with one id evict each other, and most brokers do not say so. This many hang-ups in this time suggest it.
EVICTIONS, EVICTIONS_WITHIN_S = 4, 90
NO_SUBSCRIBERS = 0x10
NO_SUCH_VERSION = "Unsupported protocol version"

ACCEPTED = Receipt()


def _acknowledge(deliveries: list[Delivery]) -> None:
    for delivery in deliveries:
        delivery.ack()


@dataclass(frozen=True)
class Receiver:
    """What a client subscribes to, and who takes the messages. `on_messages` must acknowledge each one."""

    filters: Sequence[str] = ()
    on_messages: Callable[[list[Delivery]], None] = _acknowledge
    on_session: Callable[[Connection], Awaitable[None]] | None = None  # after CONNACK, before subscribing
    limit_bytes: Callable[[], int] = lambda: MAX_MESSAGE_BYTES  # a message far over it comes with no payload


class Client:
    """One named connection to a broker. It drops nothing, so each caller limits what it has outstanding."""

    def __init__(
        self,
        name: str,
        broker: BrokerSettings,
        identity: Identity,
        alarms: Alarms,
        receiver: Receiver | None = None,
        traffic: Traffic | None = None,
        while_down: str = "",
    ) -> None:
        """Clients that are given one `traffic` are counted together. `while_down` says what an outage means."""
        self._while_down = while_down
        self.name, self.broker, self.identity, self._receiver = name, broker, identity, receiver or Receiver()
        self.filters = self._receiver.filters  # those that each new connection subscribes to
        self.traffic = traffic or Traffic()
        self.connected = False
        self.unused = False  # nobody needs this broker yet, so what is published goes nowhere
        self.retries_quickly = not isinstance(broker, UplinkSettings)
        self.said_goodbye = False  # the broker has a last message that takes the will's place
        self.max_packet_bytes = broker.max_packet_bytes
        with errors_at(f"{'uplink' if isinstance(broker, UplinkSettings) else 'broker'}."):
            broker.login(), broker.tls_context()  # a wrong file is a wrong setting, not an outage
        self._alarms = alarms
        self._listeners = [self._receiver.on_messages]
        self._watchers: list[Callable[[], None]] = []
        self.dialect = Dialect(broker, identity)
        self._connection: Connection | None = None  # from its CONNACK to its end
        self._task: asyncio.Task[None] | None = None
        self._outgoing, self._pacing = Outgoing(), RetainedPacing(self._queue)
        self._hang_ups_s: deque[float] = deque(maxlen=EVICTIONS)
        self._paused = self._stopping = False
        self._rate = RateLimit(broker.max_publish_rate, self._send)

    def listen(self, filters: Sequence[str], listener: Callable[[list[Delivery]], None]) -> None:
        """Before the start: subscribe to these too. The listener sees every message, after the receiver."""
        self.filters, self._listeners = (*self.filters, *filters), [*self._listeners, listener]

    def watch(self, on_change: Callable[[], None]) -> None:
        """Call this whenever a connection is ready, or has ended."""
        self._watchers.append(on_change)

    def start(self) -> None:
        self._stopping = self.unused = False
        self._task = spawn(self._keep_connected())

    async def stop(self) -> None:
        self._stopping = True
        if connection := self._connection:
            if self.identity.will and not self.said_goodbye:
                connection.abort("stopped")  # so that the broker publishes the will
            else:
                connection.disconnect()
            await wait(connection.closed, 0.3)
        if self._task:
            self._task.cancel()
        self.connected = False
        self._alarms.set(self.name, None)
        self._alarms.set(f"{self.name} id", None)

    def publish(
        self, topic: str, payload: bytes, retain: bool = False, id: str | None = None
    ) -> asyncio.Future[Receipt]:
        """At QoS 1, in order within a topic. A message whose receipt is done before it is sent is withdrawn."""
        publication = Publication(topic, payload, retain, asyncio.get_running_loop().create_future(), id)
        if self.unused:
            publication.receipt.set_result(ACCEPTED)
        elif retain and self.broker.max_publish_rate:
            self._pacing.put(publication)
        else:
            self._queue(publication)
        return publication.receipt

    def _queue(self, publication: Publication) -> None:
        self._outgoing.put(publication)
        self._send()

    async def unsubscribe(self) -> None:
        filters, self.filters = self.filters, ()
        if self._connection:
            with suppress(ConnectionLost):
                await self._connection.unsubscribe(filters)

    def room_bytes(self, topic: str) -> int:
        """The largest payload that fits in a packet."""
        topic = escape_dots(topic) if self.dialect.mishandles_dots else topic
        return self.max_packet_bytes - len(topic.encode()) - PACKET_OVERHEAD_BYTES

    def pause(self, paused: bool) -> None:
        """Hold input back. The connection stays up."""
        self._paused = paused
        if self._connection and not self._stopping:
            self._connection.pause(paused)

    @property
    def connection(self) -> Connection | None:
        """The present one, for subscriptions that need not outlast it."""
        return self._connection if self.connected and self._connection and not self._connection.closed.done() else None

    @property
    def outstanding(self) -> int:
        return len(self._outgoing) + len(self._pacing)

    async def _keep_connected(self) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            connection = Connection(self.traffic, self._deliver, self._on_puback, self._receiver.limit_bytes)
            connection.escapes_dots = bool(self.dialect.mishandles_dots)
            identity = self.dialect.identity
            try:
                opening = connection.open(self.broker, identity, self.dialect.version_5)
                await asyncio.wait_for(opening, CONNECT_TIMEOUT_S)
                if identity != self.identity:  # only to learn how the will is spelt
                    await asyncio.wait_for(self.dialect.learn(connection), CONNECT_TIMEOUT_S)
                    connection.disconnect()
                    continue
                began_s = time.monotonic()
                outage = Outage(await self._serve(connection), away=False)
                if time.monotonic() - began_s > STABLE_AFTER_S:
                    delay_s = FIRST_RETRY_S
            except asyncio.TimeoutError:
                outage = Outage("the broker did not answer")
            except (OSError, ConnectionLost, UsageError) as error:
                outage = explain(error)
                if self.dialect.version_5 and NO_SUCH_VERSION in outage.problem:
                    self.dialect.version_5 = False
                    continue
            finally:
                connection.abort("closed")
            if self._stopping:
                return
            address, note = self.broker.address, ". " + " ".join(filter(None, (self._while_down, outage.advice)))
            self._alarms.set(self.name, f"{address}: {outage.problem}", note, cause=f"{address} {outage.advice}")
            if outage.away:
                self._hang_ups_s.clear()  # they were an outage, and not a twin
                if self.retries_quickly:
                    delay_s = min(delay_s, LOCAL_RETRY_S)
            await asyncio.sleep(jittered(delay_s))
            delay_s = min(2 * delay_s, LONGEST_RETRY_S)

    async def _serve(self, connection: Connection) -> str:
        """From CONNACK until the connection ends; returns why it did. A backlog may come long before the SUBACK."""
        self._connection, self.max_packet_bytes = connection, connection.max_packet_bytes
        connection.pause(self._paused)
        beginning = spawn(self._begin(connection))
        try:
            while not await wait(connection.closed, connection.keepalive_s / 8):
                self._watch(connection)
        finally:
            beginning.cancel()
            self._connection = None
            self._outgoing.take_back(hung_up=connection.hung_up)
            self._set_connected(False)
        if connection.hung_up and not (connection.was_reset or self._stopping):
            self._hang_ups_s.append(time.monotonic())
            self._check_for_a_twin()
        return connection.closed.result()

    async def _begin(self, connection: Connection) -> None:
        with suppress(ConnectionLost):
            await self.dialect.learn(connection)
            if self._receiver.on_session:
                await self._receiver.on_session(connection)
            wanted = [text for text in self.filters if text not in connection.subscribed_already]
            refused = await connection.subscribe(wanted)
            # A broker or a link that fails by itself must not be taken for a message's fault.
            if self._outgoing.to_send_singly:
                suspect = self._outgoing.peek(1)
                await asyncio.sleep(PROBATION_S * suspect.hang_ups if suspect else 0)
                await connection.ping()
            log.info("connected", connection=self.name, broker=self.broker.address)
            self._set_connected(True)
            self._send()
            while refused:
                self._alarms.set(self.name, f"the broker refused a subscription to {', '.join(refused)}")
                await asyncio.sleep(RESUBSCRIBE_EVERY_S)
                refused = await connection.subscribe(refused)
            self._alarms.set(self.name, None)

    def _watch(self, connection: Connection) -> None:
        now_s, patience_s = time.monotonic(), connection.keepalive_s + self._outgoing.upload_s()
        if not connection.downloading and self._outgoing.is_overdue(now_s, patience_s):
            self._outgoing.expect_a_slower_link()
            connection.abort("the broker did not confirm a message in time")
        elif not (self.connected or connection.downloading) and now_s - connection.busy_s > CONNECT_TIMEOUT_S:
            connection.abort("the broker did not answer a subscription")
        else:
            connection.keep_alive(patience_s)
            self._check_for_a_twin()

    def _check_for_a_twin(self) -> None:
        recent = sum(time.monotonic() - at_s < EVICTIONS_WITHIN_S for at_s in self._hang_ups_s)
        if recent == EVICTIONS:
            advice = f"if another client has the id {self.identity.client_id}, give each its own `id`"
            self._alarms.set(f"{self.name} id", f"{self.broker.address} keeps closing the connection; {advice}")
        elif not recent:
            self._alarms.set(f"{self.name} id", None)

    def _set_connected(self, connected: bool) -> None:
        self.connected = connected
        if connected:
            self._alarms.set(self.name, None)
        for changed in self._watchers:
            changed()

    def _deliver(self, deliveries: list[Delivery]) -> None:
        for receive in self._listeners:
            receive(deliveries)

    def _send(self) -> None:
        connection = self._connection
        if not (connection and self.connected) or connection.closed.done() or self._stopping:
            return
        while publication := self._outgoing.peek(connection.window):
            if publication.receipt.done():
                self._outgoing.skip(ACCEPTED)
            elif len(publication.payload) > self.room_bytes(publication.topic):
                refusal = f"it is over the broker's packet limit of {self.max_packet_bytes} bytes"
                self._outgoing.skip(Receipt(refusal, too_large=True))
            elif self._rate.must_wait():
                return
            else:
                try:
                    packet_id = connection.publish(
                        publication.topic, publication.payload, publication.retain, publication.id
                    )
                except ValueError:
                    self._outgoing.skip(Receipt("MQTT does not allow its topic"))
                else:
                    self._outgoing.sent(packet_id, time.monotonic())

    def _on_puback(self, packet_id: int, code: ReasonCode) -> None:
        if code.value == 0:
            receipt = ACCEPTED
        elif code.is_failure:
            receipt = Receipt(f"the broker refused it: {code}")
        else:
            receipt = Receipt(heard=code.value != NO_SUBSCRIBERS)
        self._outgoing.confirmed(packet_id, receipt, time.monotonic())
        self._send()
