"""Asks the cloud about each row until it is answered or given up. The gateway owns every timeout and retry."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Literal

from gateway.errors import BadSample
from gateway.model.ladder import Probabilities
from gateway.mqtt.client import Receipt
from gateway.mqtt.requests import HEADER_BYTES, Reply, new_token, pack_request
from gateway.offload.consent import Consent
from gateway.offload.outbox import Outbox
from gateway.offload.queue import CloudQueue
from gateway.offload.row import Row
from gateway.offload.uplink import OVER_BUDGET, Parcel, Uplink
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.logs import log

Reason = Literal[
    "offload_off",
    "other_region",
    "budget",
    "outbox_full",
    "outbox_failed",
    "too_old",
    "too_large",
    "uplink_refused",
    "other_labels",
    "worker_failed",
    "no_answer",
]

TICK_S = 0.25
LIVE_FOR_S = 5  # a sample that has waited longer joins the backlog, and its result is marked late
CACHE_BYTES = 16_000_000  # live samples stay in memory, so that a request does not wait for the disk
MOST_FAILURES = 4  # a try follows only once a worker is heard again, so an outage counts once
STRAY_FAILURE = 0.2  # of a wrong reply while others are right: the next try may well reach another worker
LONGEST_BUSY_S = 60
EXPIRED_PER_TICK = 500


class Requester:
    """Each callback closes the row, and `on_answer` may then put it in again for a higher rung."""

    on_answer: Callable[[Row, Probabilities, str], None]  # with the hash of the model that gave it
    give_up: Callable[[Row, Reason], object]

    def __init__(self, outbox: Outbox, uplink: Uplink, consent: Consent, alarms: Alarms, timeout_s: float) -> None:
        self._outbox, self._uplink = outbox, uplink
        self._consent, self._alarms, self._timeout_s = consent, alarms, timeout_s
        self._queues: dict[str, CloudQueue] = {}  # by cloud model
        self._open: dict[bytes, Row] = {}  # by token; a row that is being finished is no longer here
        self._asking: dict[bytes, asyncio.Future[None]] = {}  # by token; done when the request needs no more waiting
        self._uploaded: set[bytes] = set()  # the tokens of those that the broker has
        self._probes: dict[str, bytes] = {}  # the token for each cloud model
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0
        self._ticking = self._stopped = False
        uplink.on_reply.append(self._on_any_reply)
        uplink.on_room = self._dispatch
        uplink.client.on_change.append(self._on_link_change)

    def awaits_replies(self) -> bool:
        return bool(self._asking)

    def stop(self) -> None:
        self._stopped = True

    @property
    def backed_up(self) -> bool:
        """Whether samples wait for their turn, as against for a worker to appear."""
        return any(queue and not queue.absent for queue in self._queues.values())

    def is_behind(self, model: str) -> bool:
        return bool(self._queues.get(model))

    def is_open(self, row: Row) -> bool:
        return row.token in self._open

    def ask(self, row: Row, data: bytes) -> None:
        """About a new sample."""
        if self._cached_bytes + len(data) <= CACHE_BYTES:
            self._cache[row.key] = data
            self._cached_bytes += len(data)
        self.enqueue(row)
        self._dispatch()

    def enqueue(self, row: Row, first: bool = False) -> None:
        self._open[row.token] = row
        self._queue(row).put(row, first or row.important)
        if not self._ticking:
            self._ticking = True
            spawn(self._tick())

    def close(self, row: Row) -> None:
        del self._open[row.token]
        self._queue(row).discard(row)
        self._wake(row.token)

    def uncache(self, row: Row) -> None:
        self._cached_bytes -= len(self._cache.pop(row.key, b""))

    def _queue(self, row: Row) -> CloudQueue:
        model = self._outbox.routes[row.route].model
        if model not in self._queues:
            self._queues[model], self._probes[model] = CloudQueue(), new_token()
        return self._queues[model]

    def _dispatch(self) -> None:
        now_s, sent = self._outbox.running_s(), not self._stopped
        while sent:
            sent = False
            for queue in self._queues.values():
                if self._uplink.has_room and (row := queue.take(now_s)):
                    if reason := self._consent.bars_request(row.pipeline, self._outbox.routes[row.route]):
                        self.give_up(row, reason)
                        continue
                    sent = True
                    queue.open_requests += 1
                    self._asking[row.token] = asyncio.get_running_loop().create_future()
                    spawn(self._ask(row, queue, row.token, self._uplink.upload(self._parcel(row))))

    async def _ask(self, row: Row, queue: CloudQueue, token: bytes, upload: Awaitable[Receipt]) -> None:
        """One request. A reply is handled where it arrives, since it may come long after this has given up."""
        receipt = await self._delivered(row, token, upload)
        sent_s = self._outbox.running_s()
        self._uploaded.add(token)
        refused = receipt and receipt.refusal
        heard = receipt and receipt.heard and not refused
        timed_out = heard and not await wait(self._asking[token], self._timeout_s * 2 ** int(row.failures))
        self._uploaded.remove(token)
        del self._asking[token]
        queue.open_requests -= 1
        if token in self._open:
            now_s = self._outbox.running_s()
            if timed_out and queue.heard_s > sent_s:  # lost with a worker, or it is a sample that kills them
                queue.overloaded(now_s)
            elif timed_out or not heard:  # a refusal is an outage too, until a probe gets through
                queue.unheard(now_s)
            row.failures += bool(timed_out or refused)
            if (timed_out or refused) and row.failures >= MOST_FAILURES:
                self.give_up(row, "uplink_refused" if refused else "no_answer")
            else:
                row.late |= now_s - row.born_s > LIVE_FOR_S
                if row.late:
                    self.uncache(row)
                self.enqueue(row, first=not (timed_out or row.failures))
        self._dispatch()

    def _parcel(self, row: Row) -> Parcel:
        route, token, rung = self._outbox.routes[row.route], row.token, row.rung

        async def pack(limit_bytes: int) -> bytes:
            if (data := self._cache.get(row.key) or await self._outbox.payload(row)) is None:
                raise FileNotFoundError
            return pack_request(token, await self._uplink.encode(route, data, rung, limit_bytes - HEADER_BYTES))

        def count(size_bytes: int) -> None:
            row.sent_bytes += size_bytes - HEADER_BYTES

        return Parcel(self._uplink.request_topic(route.model), pack, row.size_bytes, row.important, count)

    async def _delivered(self, row: Row, token: bytes, upload: Awaitable[Receipt]) -> Receipt | None:
        """None if the sample cannot be sent, and has been given its final result."""
        topic = self._uplink.request_topic(self._outbox.routes[row.route].model)
        reason: Reason = "budget"
        try:
            if (receipt := await upload) is not OVER_BUDGET:
                self._alarms.set("requests", receipt.refusal and f"{topic}: {receipt.refusal}")
                return receipt
        except FileNotFoundError:
            reason = "outbox_failed"
        except BadSample as error:
            log.warning("a sample cannot be sent", pipeline=row.pipeline, problem=str(error))
            reason = "too_large"
        if token in self._open:  # else a late reply has moved it on
            self.give_up(row, reason)
        return None

    def _on_link_change(self) -> None:
        """Replies that were sent while the uplink was away are gone, so their requests go again."""
        for token in self._uploaded:
            self._wake(token)
        self._dispatch()

    def _wake(self, token: bytes) -> None:
        if (waiting := self._asking.get(token)) and not waiting.done():
            waiting.set_result(None)

    def _on_any_reply(self, reply: Reply) -> None:
        if row := self._open.get(reply.token):
            self._on_reply(row, reply)
        for model, token in self._probes.items():
            if token == reply.token:
                self._queues[model].heard(self._outbox.running_s())
        self._dispatch()

    def _on_reply(self, row: Row, reply: Reply) -> None:
        route, queue, now_s = self._outbox.routes[row.route], self._queue(row), self._outbox.running_s()
        queue.heard(now_s)
        self._wake(reply.token)
        if reply.retry_after_s is not None:
            queue.overloaded(now_s, max(0.05, min(LONGEST_BUSY_S, reply.retry_after_s)))
            return
        self._alarms.set(f"cloud model {route.model}", route.mismatch(reply))
        if reply.labels_hash != route.labels_hash:
            self._fail(row, "other_labels", "the worker's model has other labels")
            return
        try:
            probabilities = route.probabilities(reply.scores, row.rung, row.carried)
        except ValueError as error:
            self._fail(row, "worker_failed", reply.error or str(error), its_own=reply.error is not None)
            return
        queue.answered(now_s)
        self.on_answer(row, probabilities, reply.model_hash)

    def _fail(self, row: Row, reason: Reason, problem: str, its_own: bool = False) -> None:
        """Another worker may do better, unless the fault is the sample's own."""
        stray = not its_own and self._queue(row).answered_wrongly(self._outbox.running_s())
        row.failures += STRAY_FAILURE if stray else 1
        if row.failures >= MOST_FAILURES:
            log.warning("the cloud cannot answer for a sample", pipeline=row.pipeline, problem=problem)
            self.give_up(row, reason)

    async def _tick(self) -> None:
        """What time alone brings about. It runs only while samples wait, so an idle gateway sleeps."""
        while self._open:
            await asyncio.sleep(TICK_S)
            now_s = self._outbox.running_s()
            for row in [row for row in islice(self._outbox.rows.values(), EXPIRED_PER_TICK) if not row.forward]:
                if now_s - row.born_s > self._outbox.settings.max_age_s:
                    self.give_up(row, "too_old")
                elif reason := self._consent.bars_request(row.pipeline, self._outbox.routes[row.route]):
                    self.give_up(row, reason)
            for model, queue in self._queues.items():
                for row in queue.demote(now_s - LIVE_FOR_S):
                    self.uncache(row)
                if (
                    self._uplink.client.connected
                    and self._uplink.affords(0, important=True)
                    and queue.should_probe(now_s)
                ):
                    request = self._uplink.request_topic(model)
                    self._uplink.client.publish(request, pack_request(self._probes[model]))
                self._alarms.set(f"workers {model}", "no worker answers" if queue.absent and queue else None)
            self._outbox.save_clock()
            self._dispatch()
        self._ticking = False
