"""An MQTT client that reconnects for ever, and keeps each message that it is given until the broker has it."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from paho.mqtt.reasoncodes import ReasonCode

from gateway.errors import UsageError
from gateway.mqtt.connection import Connection, ConnectionLost, Delivery, Identity, Traffic
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.logs import log
from gateway.settings.broker import BrokerSettings, UplinkSettings
from gateway.settings.load import blaming

CONNECT_TIMEOUT_S = 20  # DNS, TCP, TLS and CONNACK, on a satellite link
FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 15
STABLE_AFTER_S = 10  # a connection that ends sooner does not reset the backoff
PACKET_OVERHEAD_BYTES = 10  # of a PUBLISH, beside its topic and payload
# An upload is overdue when it is slower than this. The figure halves after each such cut, so any link gets through.
ASSUMED_BYTES_PER_S = 16_000
SLOWEST_BYTES_PER_S = 250
# Some brokers refuse a message by hanging up. One that is sent alone and has that effect this often is given up.
HANG_UPS_THAT_REFUSE = 3
NO_SUBSCRIBERS = 0x10


@dataclass(frozen=True, slots=True)
class Receipt:
    refusal: str | None = None
    too_large: bool = False  # or may be, where the broker hung up without saying why
    heard: bool = True  # False: the broker says that nobody subscribes. True proves nothing.


ACCEPTED = Receipt()


@dataclass(slots=True)
class _Publication:
    topic: str
    payload: bytes
    retain: bool
    receipt: asyncio.Future[Receipt]
    sent_s: float = 0.0
    hang_ups: int = 0


def jittered(delay_s: float) -> float:
    """So that a fleet which failed together does not return together."""
    return delay_s * random.uniform(0.5, 1)


def _acknowledge(deliveries: list[Delivery]) -> None:
    for delivery in deliveries:
        delivery.ack()


class Client:
    """Those who publish bound what they have outstanding; the client itself drops nothing."""

    def __init__(self, name: str, broker: BrokerSettings, identity: Identity, alarms: Alarms) -> None:
        self.name, self.broker, self.identity = name, broker, identity
        self.filters: Sequence[str] = ()
        self.on_messages: Callable[[list[Delivery]], None] = _acknowledge
        self.on_session: Callable[[Connection], Awaitable[None]] | None = None  # after CONNACK, before subscribing
        self.on_change: list[Callable[[], None]] = []  # `connected` changed
        self.traffic = Traffic()
        self.connected = False
        self.max_packet_bytes = broker.max_packet_bytes
        with blaming(f"{'uplink' if isinstance(broker, UplinkSettings) else 'broker'}."):
            broker.login(), broker.tls_context()  # a wrong file is a wrong setting, not an outage
        self._alarms = alarms
        self._version_5 = broker.protocol == "5"
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._waiting: deque[_Publication] = deque()
        self._in_flight: dict[int, _Publication] = {}
        self._suspects = 0  # how many of the next publications go one at a time
        self._paused = self._stopping = False
        self._bytes_per_s: float = ASSUMED_BYTES_PER_S
        self._next_send_s = 0.0
        self._rate_timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._task = spawn(self._keep_connected())

    async def stop(self) -> None:
        self._stopping = True
        if self._connection and self.connected:
            self._connection.disconnect()
            await wait(self._connection.closed, 0.3)
        if self._task:
            self._task.cancel()
        self.connected = False
        self._alarms.set(self.name, None)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> asyncio.Future[Receipt]:
        """At QoS 1, in order. Cancelling the receipt withdraws a message that is not on its way yet."""
        publication = _Publication(topic, payload, retain, asyncio.get_running_loop().create_future())
        self._waiting.append(publication)
        self._send()
        return publication.receipt

    def room_bytes(self, topic: str) -> int:
        """The largest payload that fits in a packet."""
        return self.max_packet_bytes - len(topic.encode()) - PACKET_OVERHEAD_BYTES

    def pause(self, paused: bool) -> None:
        """Hold input back. The connection stays up."""
        self._paused = paused
        if self._connection and self.connected:
            self._connection.pause(paused)

    @property
    def outstanding(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    async def _keep_connected(self) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            self._connection = connection = Connection(self.traffic, self._deliver, self._on_puback)
            try:
                await asyncio.wait_for(self._open(connection), CONNECT_TIMEOUT_S)
                began_s = time.monotonic()
                problem = await self._serve(connection)
                if time.monotonic() - began_s > STABLE_AFTER_S:
                    delay_s = FIRST_RETRY_S
            except asyncio.TimeoutError:
                problem = "the broker did not answer"
            except (OSError, ConnectionLost, UsageError) as error:
                problem = str(error) or type(error).__name__
                if "Unsupported protocol version" in problem:
                    self._version_5 = False
            finally:
                connection.abort("closed")
            if self._stopping:
                return
            self._alarms.set(self.name, f"{self.broker.address}: {problem}")
            await asyncio.sleep(jittered(delay_s))
            delay_s = min(2 * delay_s, LONGEST_RETRY_S)

    async def _open(self, connection: Connection) -> None:
        await connection.open(self.broker, self.identity, self._version_5)
        self.max_packet_bytes = connection.max_packet_bytes
        if self.on_session:
            await self.on_session(connection)
        refused = await connection.subscribe(self.filters)
        if self._suspects:
            await connection.ping()  # a broker that hangs up on everyone casts no blame on a message
        self._alarms.set(self.name, f"the broker refused a subscription to {', '.join(refused)}" if refused else None)

    async def _serve(self, connection: Connection) -> str:
        """Until the connection ends; returns why it did."""
        log.info("connected", connection=self.name, broker=self.broker.address)
        connection.pause(self._paused)
        self._set_connected(True)
        self._send()
        overdue = False
        while not await wait(connection.closed, connection.keepalive_s / 8):
            unconfirmed_bytes = sum(len(publication.payload) for publication in self._in_flight.values())
            patience_s = connection.keepalive_s + unconfirmed_bytes / self._bytes_per_s
            oldest = next(iter(self._in_flight.values()), None)
            if overdue := bool(oldest and time.monotonic() - oldest.sent_s > patience_s):
                if unconfirmed_bytes > self._bytes_per_s:
                    self._bytes_per_s = max(self._bytes_per_s / 2, SLOWEST_BYTES_PER_S)
                connection.abort("the broker did not confirm a message in time")
            else:
                connection.keep_alive(patience_s)
        self._take_back(blame=not overdue)
        self._set_connected(False)
        return connection.closed.result()

    def _set_connected(self, connected: bool) -> None:
        self.connected = connected
        for changed in self.on_change:
            changed()

    def _take_back(self, blame: bool) -> None:
        """What the broker never confirmed goes first on the next connection."""
        unconfirmed = list(self._in_flight.values())
        self._in_flight.clear()
        if blame and self._suspects and unconfirmed:
            unconfirmed[0].hang_ups += 1
            if unconfirmed[0].hang_ups == HANG_UPS_THAT_REFUSE:
                self._settle(unconfirmed.pop(0), Receipt("the broker hangs up each time it is sent", too_large=True))
        self._waiting.extendleft(reversed(unconfirmed))
        self._suspects = max(self._suspects, len(unconfirmed)) if blame else 0

    def _deliver(self, deliveries: list[Delivery]) -> None:
        self.on_messages(deliveries)

    def _send(self) -> None:
        connection = self._connection
        if not (connection and self.connected) or connection.closed.done() or self._stopping:
            return
        while self._waiting and len(self._in_flight) < (1 if self._suspects else connection.window):
            publication = self._waiting[0]
            if publication.receipt.cancelled():
                pass
            elif len(publication.payload) > self.room_bytes(publication.topic):
                refusal = f"it is over the broker's packet limit of {self.max_packet_bytes} bytes"
                self._settle(publication, Receipt(refusal, too_large=True))
            elif self._is_over_the_rate():
                return
            else:
                publication.sent_s = time.monotonic()
                packet_id = connection.publish(publication.topic, publication.payload, publication.retain)
                self._in_flight[packet_id] = publication
            self._waiting.popleft()

    def _is_over_the_rate(self) -> bool:
        """Messages are spaced evenly, so that no second holds more than the broker allows."""
        if self.broker.max_publish_rate is None:
            return False
        now = time.monotonic()
        if now >= self._next_send_s:
            self._next_send_s = now + 1 / self.broker.max_publish_rate
            return False
        if self._rate_timer:
            self._rate_timer.cancel()
        self._rate_timer = asyncio.get_running_loop().call_later(self._next_send_s - now, self._send)
        return True

    def _on_puback(self, packet_id: int, code: ReasonCode) -> None:
        if publication := self._in_flight.pop(packet_id, None):
            if code.value == 0:
                receipt = ACCEPTED
            elif code.is_failure:
                receipt = Receipt(f"the broker refused it: {code}")
            else:
                receipt = Receipt(heard=code.value != NO_SUBSCRIBERS)
            self._settle(publication, receipt)
            self._suspects = max(0, self._suspects - 1)
            self._send()

    def _settle(self, publication: _Publication, receipt: Receipt) -> None:
        if not publication.receipt.done():
            publication.receipt.set_result(receipt)
