"""Publishes on the uplink, with no more bytes on their way than it can carry soon, or than the budget has left."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

from gateway.errors import BadSample
from gateway.mqtt.client import Client, Receipt
from gateway.mqtt.requests import pack_request
from gateway.offload.results import Results
from gateway.policy.account import Account, Priority
from gateway.process.crashes import CRASHED_TOO_OFTEN, CrashCounter
from gateway.process.faults import as_bad_sample
from gateway.process.service import watched
from gateway.process.state import StateFolder
from gateway.readings.link import LinkMeter
from gateway.settings.runtime import cores

LONGEST_DRAIN_S = 2  # a live sample never waits longer than this behind others
MOST_BYTES_IN_FLIGHT = 8_000_000
SMALLEST_LIMIT_BYTES = 16_000  # a broker that hangs up on less has another reason
LEARNT_LIMIT_S = 3600

OVER_BUDGET = Receipt("the budget has no room for it")
WITHDRAWN = Receipt("the settings no longer let it leave")


class CrashingSample(BadSample):
    """Encoding it has ended the process several times."""


@dataclass(frozen=True, slots=True)
class Upload:
    """A message that holds a sample, and is encoded to fit the broker's packet limit."""

    topic: str
    pack: Callable[[int], Awaitable[bytes]]  # within this many bytes, if it can; raises `BadSample`
    size_bytes: int  # as far as is known before it is packed
    allowed: Callable[[], bool]  # by the settings in force
    priority: Priority = "ordinary"
    on_send: Callable[[int], None] = lambda _: None  # with the size of each try, before any reply can come


class Uplink:
    """The way out for requests, audits and forwarded results. `on_room` is called when another upload may fit."""

    def __init__(
        self,
        client: Client,
        results: Results,
        meter: LinkMeter,
        account: Account | None,
        state: StateFolder,
        on_room: Callable[[], None],
    ) -> None:
        self.client, self.meter, self.account, self._crashes = client, meter, account, CrashCounter(state, "crashes")
        self.topics, self.gateway, self._on_room = results.topics, results.gateway, on_room
        self._reserved_bytes = 0  # of uploads that are being packed or sent
        self._unconfirmed: dict[asyncio.Future[Receipt], Callable[[], bool]] = {}  # each with its `allowed`
        self._learnt_limit = 0, 0.0  # bytes that got through where more did not, and until when to keep to them
        self._encoders = ThreadPoolExecutor(cores(), "encode")
        client.watch(lambda: meter.connection_changed(client.connected, time.monotonic()))

    @property
    def has_room(self) -> bool:
        most_bytes = self.meter.bytes_per_s * min(LONGEST_DRAIN_S, self.client.broker.keepalive_s / 4)
        return self.client.connected and self._reserved_bytes < min(most_bytes, MOST_BYTES_IN_FLIGHT)

    def request_topic(self, model: str) -> str:
        return self.topics.request(model, self.gateway)

    def affords(self, payload_bytes: int, priority: Priority = "ordinary") -> bool:
        """Whether the budget has room to move this much, in either direction."""
        return self.account is None or self.account.affords(payload_bytes, priority)

    def probe(self, model: str, token: bytes) -> None:
        """A request with no sample, which any worker of that model answers."""
        self.client.publish(self.request_topic(model), pack_request(token))

    def upload(self, upload: Upload) -> Awaitable[Receipt]:
        """It takes its room at once, and must be awaited. Raises `BadSample` if it cannot be made to fit a packet."""
        self._reserved_bytes += upload.size_bytes
        return self._upload(upload)

    async def publish(self, topic: str, payload: bytes, allowed: Callable[[], bool], priority: Priority) -> Receipt:
        if not self.affords(len(payload), priority):
            return OVER_BUDGET
        async with self.account.spending(len(payload)) if self.account else nullcontext():
            if not allowed():
                return WITHDRAWN
            transfer = self.meter.began(len(payload), time.monotonic())
            unconfirmed = self.client.publish(topic, payload)
            self._unconfirmed[unconfirmed] = allowed
            receipt = await unconfirmed
            del self._unconfirmed[unconfirmed]
            self.meter.ended(transfer, not receipt.refusal, time.monotonic())
        return receipt

    def withdraw_forbidden(self) -> None:
        """After a change of settings. The client would otherwise send these when an outage ends."""
        for unconfirmed, allowed in self._unconfirmed.items():
            if not (unconfirmed.done() or allowed()):
                unconfirmed.set_result(WITHDRAWN)

    async def encode(self, work: Callable[[], bytes], suspect: str | None = None) -> bytes:
        """On a thread. Raises only `BadSample`. `suspect` is the key of a sample that may have crashed a process."""
        return await asyncio.get_running_loop().run_in_executor(self._encoders, self._encode, work, suspect)

    def _encode(self, work: Callable[[], bytes], suspect: str | None) -> bytes:
        with self._crashes.handling(suspect) if suspect else nullcontext(False) as fatal, watched("encoding a sample"):
            try:
                if not fatal:
                    return work()
                problem: BadSample = CrashingSample(CRASHED_TOO_OFTEN)
            except Exception as error:
                problem = as_bad_sample(error)
        raise problem

    async def _upload(self, upload: Upload) -> Receipt:
        limit_bytes, held_bytes, halved = self.client.room_bytes(upload.topic), upload.size_bytes, False
        if time.monotonic() < self._learnt_limit[1]:
            limit_bytes = min(limit_bytes, self._learnt_limit[0])
        try:
            while True:
                message = await upload.pack(limit_bytes)
                self._reserved_bytes += len(message) - held_bytes
                held_bytes = len(message)
                self._on_room()
                if self.affords(len(message), upload.priority) and upload.allowed():
                    upload.on_send(len(message))
                receipt = await self.publish(upload.topic, message, upload.allowed, upload.priority)
                if receipt.too_large and len(message) > limit_bytes:
                    raise BadSample(receipt.refusal)
                if not receipt.too_large or len(message) < SMALLEST_LIMIT_BYTES:
                    break
                limit_bytes, halved = len(message) // 2, True  # the broker has a limit that it does not state
            if halved and not receipt.refusal:
                self._learnt_limit = limit_bytes, time.monotonic() + LEARNT_LIMIT_S
            return receipt
        finally:
            self._reserved_bytes -= held_bytes
            self._on_room()
