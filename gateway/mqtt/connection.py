"""One MQTT connection, from CONNECT until it is lost. `client.py` makes a new one each time."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from paho.mqtt.client import MQTT_ERR_SUCCESS
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from gateway.mqtt.dots import escape_dots, restore_dots
from gateway.mqtt.packets import PUBLISH, Malformed, Publish, Splitter, read_publish
from gateway.mqtt.wire import Engine, Traffic, Wire
from gateway.settings.broker import BrokerSettings

PINGREQ, PINGRESP = b"\xc0\x00", b"\xd0\x00"
# Wide enough to take a burst off the broker, and below the 1,000 packets at which Mosquitto starts to drop them.
RECEIVE_MAXIMUM = 512
SEND_WINDOW = 20  # where the broker states none; the least that common brokers allow on MQTT 3.1.1
FILTERS_PER_SUBSCRIBE = 8  # AWS IoT's limit
SHORTEST_TCP_TIMEOUT_S = 30


class ConnectionLost(Exception):
    pass


class ConnectionRefused(ConnectionLost):
    """The broker is there, and says no."""


@dataclass(frozen=True)
class Identity:
    client_id: str
    persistent: bool = False  # whether the broker keeps the session while the client is away
    will: tuple[str, bytes] | None = None  # a retained message
    own_topics: bool = True  # False for a pipeline's input, which has only other programs' topics


class Delivery:
    """A message from the broker. One at QoS 1 must be acknowledged, or the window fills."""

    __slots__ = ("_connection", "done", *Publish.__struct_fields__)

    def __init__(self, message: Publish, connection: "Connection") -> None:
        self.topic, self.payload, self.size_bytes = restore_dots(message.topic), message.payload, message.size_bytes
        self.qos, self.packet_id, self.id = message.qos, message.packet_id, message.id
        self.retained, self.repeated = message.retained and not connection.flags_its_queue, message.repeated
        self.done = False
        self._connection = connection

    def ack(self) -> None:
        """In any order; the broker hears of them in arrival order, and only on the connection that brought them."""
        if self.qos:
            self.done = True
            self._connection.release()


class Connection(asyncio.Protocol):
    """One connection to a broker. It keeps acknowledgements in order, and has its own keepalive."""

    def __init__(
        self,
        traffic: Traffic,
        on_messages: Callable[[list[Delivery]], None],
        on_puback: Callable[[int, ReasonCode], None],
        limit_bytes: Callable[[], int],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._traffic, self._on_messages, self._on_puback = traffic, on_messages, on_puback
        self._limit_bytes = limit_bytes
        self._wire, self._splitter = Wire(self._write), Splitter()
        self._engine: Engine
        self.version_5 = self._greeted = self._has_subscribed = False
        self._transport: asyncio.Transport | None = None
        self._outgoing: list[bytes] = []
        self._unacknowledged: deque[Delivery] = deque()
        self._pubacks: list[tuple[int, ReasonCode]] = []
        self._answers: dict[int | str, asyncio.Future[Any]] = {}  # by packet id, or "connack", "pingresp" or "bytes"
        self._sent_s = self._heard_s = self.busy_s = time.monotonic()  # busy: input was arriving, or held back
        self._pinged_s: float | None = None
        self._paused = False
        self.closed: asyncio.Future[str] = self._loop.create_future()  # with the reason
        self.acknowledged = self.most_unacknowledged = 0
        self.session_present = False
        self.escapes_dots = False  # see dots.py
        # aedes leaves the retain flag on messages that it queued for an absent client. They are not replays.
        self.flags_its_queue = False
        self.subscribed_already: Sequence[str] = ()  # filters that the client need not subscribe to again
        self.hung_up = False  # the other side ended it
        self.was_reset = False  # abruptly, as a failing network does
        self.window = SEND_WINDOW

    async def open(self, broker: BrokerSettings, identity: Identity, version_5: bool) -> None:
        context, login = await asyncio.to_thread(lambda: (broker.tls_context(), broker.login()))
        await self._loop.create_connection(lambda: self, broker.host, broker.port, ssl=context)
        self._give_up_on_silence(broker.keepalive_s)
        self._engine = engine = Engine(self._wire, identity.client_id, version_5, identity.persistent)
        engine.on_connect = lambda _, __, *connack: self._answered("connack", connack)
        engine.on_subscribe = engine.on_unsubscribe = lambda _, __, mid, codes, ___: self._answered(mid, codes)
        engine.on_publish = lambda _, __, mid, code, ___: self._pubacks.append((mid, code))
        engine.on_disconnect = lambda _, __, ___, code, ____: self._ended(f"the broker ended the connection: {code}")
        engine.username_pw_set(*login)
        if identity.will:
            engine.will_set(self._spelt(identity.will[0]), identity.will[1], qos=1, retain=True)
        options: dict[str, Any] = {}
        if version_5:
            properties = Properties(PacketTypes.CONNECT)
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            properties.SessionExpiryInterval = broker.session_expiry_s if identity.persistent else 0
            options = {"clean_start": not identity.persistent, "properties": properties}
        engine.connect(broker.host, broker.port, broker.keepalive_s, **options)
        self.version_5, self._greeted = version_5, True
        flags, code, properties = await self._answer("connack")
        if code.is_failure:
            raise ConnectionRefused(f"the broker refused the connection: {code}")
        self.session_present, self.properties = flags.session_present, properties
        self.denies_sharing = not getattr(properties, "SharedSubscriptionAvailable", True)
        self.keepalive_s: int = getattr(properties, "ServerKeepAlive", 0) or broker.keepalive_s
        self.window = min(getattr(properties, "ReceiveMaximum", SEND_WINDOW), RECEIVE_MAXIMUM)
        self.max_packet_bytes: int = min(getattr(properties, "MaximumPacketSize", 2**28), broker.max_packet_bytes)

    def _give_up_on_silence(self, keepalive_s: int) -> None:
        """The kernel can tell a dead link from a slow upload, where the client would have to wait both out."""
        if self._transport and hasattr(socket, "TCP_USER_TIMEOUT"):
            timeout_ms = 1000 * max(keepalive_s, SHORTEST_TCP_TIMEOUT_S)
            self._transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)

    @property
    def downloading(self) -> bool:
        """Whether the broker's answers are held up behind a long message, or by a pause."""
        return self._paused or (self._splitter.mid_packet and time.monotonic() - self._heard_s < self.keepalive_s)

    async def subscribe(self, filters: Sequence[str]) -> list[str]:
        """Returns those that the broker refused."""
        refused, self._has_subscribed = [], True
        for start in range(0, len(filters), FILTERS_PER_SUBSCRIBE):
            some = filters[start : start + FILTERS_PER_SUBSCRIBE]
            codes = await self._answer(self._engine.subscribe([(self._spelt(text), 1) for text in some])[1])
            refused += [text for text, code in zip(some, codes, strict=False) if code.is_failure]
        return refused

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        for text in filters:
            await self._answer(self._engine.unsubscribe(self._spelt(text))[1])

    async def ping(self) -> None:
        self._write(PINGREQ)
        await self._answer("bytes")

    def send_ping(self) -> asyncio.Future[int]:
        """The future gives the number of QoS 1 messages that came before the broker's answer, which may never come."""
        self._write(PINGREQ)
        return self._answers.setdefault("pingresp", self._loop.create_future())

    @property
    def unacknowledged(self) -> int:
        return len(self._unacknowledged)

    def publish(self, topic: str, payload: bytes, retain: bool, id: str | None = None, qos: int = 1) -> int:
        """Returns the packet id that the PUBACK will carry. Only MQTT 5 can carry a sample's `id`."""
        properties = None
        if id and self.version_5:
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = ("id", id)
        return self._engine.publish(self._spelt(topic), payload, qos, retain, properties).mid

    def _spelt(self, topic: str) -> str:
        return escape_dots(topic) if self.escapes_dots else topic

    def release(self) -> None:
        while self._unacknowledged and self._unacknowledged[0].done and not self.closed.done():
            self._engine.ack(self._unacknowledged.popleft().packet_id, 1)
            self.acknowledged += 1

    def pause(self, paused: bool) -> None:
        if paused != self._paused and self._transport and not self.closed.done():
            self._paused, self._pinged_s, self.busy_s = paused, None, time.monotonic()
            (self._transport.pause_reading if paused else self._transport.resume_reading)()

    def keep_alive(self, patience_s: float) -> None:
        """Ping a quiet broker, and give up on a silent one. paho's own keepalive would cut a slow upload."""
        now = time.monotonic()
        if self._pinged_s is not None and now - self._pinged_s > patience_s:
            self.abort("the broker stopped answering")
        elif now - self._sent_s >= 0.75 * self.keepalive_s or (
            now - self._heard_s >= self.keepalive_s and self._pinged_s is None and not self._paused
        ):
            self._write(PINGREQ)
            if self._pinged_s is None and not self._paused:
                self._pinged_s = now

    def disconnect(self) -> None:
        """Leave politely, so that the broker drops the will."""
        if self._transport and not self.closed.done():
            self.pause(False)
            self._engine.on_disconnect = None
            self._engine.disconnect()
            self._flush()

    def abort(self, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._traffic.connects += 1
        self._traffic.local_address = (transport.get_extra_info("sockname") or [None])[0]
        self._traffic.broker_address = (transport.get_extra_info("peername") or [None])[0]

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self.was_reset = None, exc is not None
        if exc is None or isinstance(exc, ConnectionError):
            self._ended("the broker closed the connection")
        else:
            self.abort(f"the connection was cut: {exc}")

    def _ended(self, reason: str) -> None:
        self.hung_up |= not self.closed.done()
        self.abort(reason)

    def data_received(self, data: bytes) -> None:
        self._traffic.received_bytes += len(data)
        self._traffic.reads += 1
        self._heard_s, self._pinged_s = time.monotonic(), None
        self._answered("bytes", None)
        try:
            deliveries = self._read(data)
        except Exception as error:  # paho raises many types on bytes that are not MQTT
            self.abort(f"the broker sent something that is not MQTT ({type(error).__name__})")
            return
        pubacks, self._pubacks = self._pubacks, []
        for packet_id, code in pubacks:
            self._on_puback(packet_id, code)
        if deliveries:
            self.busy_s = self._heard_s
            self._unacknowledged.extend(delivery for delivery in deliveries if delivery.qos)
            self.most_unacknowledged = max(self.most_unacknowledged, len(self._unacknowledged))
            self._on_messages(deliveries)

    def _read(self, data: bytes) -> list[Delivery]:
        if not self._greeted:
            raise Malformed("it spoke first")
        deliveries: list[Delivery] = []
        others: list[bytes] = []  # paho reads these, all in one go
        for packet in self._splitter.split(data, self._limit_bytes()):
            if packet.header[0] >> 4 == PUBLISH:
                message = read_publish(packet, self.version_5)
                if message.retained and not (self._has_subscribed or self.version_5 or message.repeated):
                    self.flags_its_queue = True
                deliveries.append(Delivery(message, self))
            elif packet.header == PINGRESP:
                self._answered("pingresp", self.acknowledged + self.unacknowledged + sum(one.qos for one in deliveries))
            elif packet.skipped_bytes:
                raise Malformed("a packet is too large")
            else:
                others += packet.header, packet.body
        self._wire.feed(b"".join(others))
        while self._wire.unread and self._engine.loop_read() == MQTT_ERR_SUCCESS:
            pass
        return deliveries

    def _write(self, data: bytes) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(data)

    def _flush(self) -> None:
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        if data and self._transport and not self._transport.is_closing():
            self._transport.write(data)
            self._sent_s = time.monotonic()
            self._traffic.sent_bytes += len(data)
            self._traffic.writes += 1

    async def _answer(self, key: int | str | None) -> Any:
        answer = self._answers[key or 0] = self._loop.create_future()
        await asyncio.wait([answer, self.closed], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ConnectionLost(self.closed.result())
        return answer.result()

    def _answered(self, key: int | str, value: object) -> None:
        if answer := self._answers.pop(key, None):
            answer.set_result(value)
