"""An uncertain sample's path, from the outbox to its final result. The gateway owns every timeout and retry."""

import asyncio
from itertools import islice
from typing import Literal

import msgspec
from msgspec.structs import replace

from gateway.errors import BadSample
from gateway.model.decision import Decision
from gateway.model.ladder import Probabilities, Rule
from gateway.model.route import Route
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Result, verdict
from gateway.mqtt.requests import HEADER_BYTES, Reply, new_token, pack_request
from gateway.offload.forwarder import Forwarder
from gateway.offload.outbox import Outbox
from gateway.offload.queue import CloudQueue
from gateway.offload.results import Results
from gateway.offload.row import Row
from gateway.offload.uplink import Uplink
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, wait
from gateway.process.logs import log

Reason = Literal[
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
LEARNT_LIMIT_S = 3600
LONGEST_BUSY_S = 60
EXPIRED_PER_TICK = 500
SMALLEST_LIMIT_BYTES = 16_000


class Offloader:
    def __init__(
        self, outbox: Outbox, uplink: Uplink, results: Results, forwarder: Forwarder, alarms: Alarms, timeout_s: float
    ) -> None:
        self.outbox, self.uplink = outbox, uplink
        self._results, self._forwarder, self._alarms, self._timeout_s = results, forwarder, alarms, timeout_s
        self.queues: dict[str, CloudQueue] = {}  # by cloud model
        self._open: dict[bytes, Row] = {}  # by token; a row that is being finished is no longer here
        self._asking: dict[bytes, asyncio.Future[None]] = {}  # by token; done when the request needs no more waiting
        self._uploaded: set[bytes] = set()  # the tokens of those that the broker has
        self._learnt_limit = 0, 0.0  # bytes that got through where more did not, and until when to keep to them
        self._finishing: dict[str, asyncio.Future[None]] = {}  # by key
        self._probes: dict[str, bytes] = {}  # the token for each cloud model
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0
        self._ticking = self._stopped = False
        uplink.on_reply.append(self._on_any_reply)
        uplink.client.on_change.append(self._on_link_change)

    def awaits_replies(self) -> bool:
        return bool(self._asking)

    def stop(self) -> None:
        self._stopped = True

    @property
    def backed_up(self) -> bool:
        """Whether samples wait for their turn, as against for a worker to appear."""
        return any(queue and not queue.absent for queue in self.queues.values())

    def is_behind(self, model: str) -> bool:
        return bool(self.queues.get(model))

    def declines(self, decision: Decision, rule: Rule) -> Reason | None:
        """In a full outbox, the oldest make way for one that may be important, or whose pipeline holds far less."""
        assert decision.sample is not None
        assert decision.probabilities is not None
        size_bytes = len(decision.sample.data)
        if decision.key in self.outbox.rows or self.outbox.has_room(size_bytes):
            return None
        important, hog = rule.may_be_important(decision.probabilities), self.outbox.crowding_out(decision.pipeline)
        if important or hog:
            leaving = [self.outbox.rows[key] for key in self._finishing]
            others = (row for row in self.outbox.rows.values() if row.token in self._open and not row.important)
            others = (row for row in others if important or row.pipeline == hog)
            while not self.outbox.has_room(size_bytes, without=leaving) and (row := next(others, None)):
                leaving.append(row)
            if self.outbox.has_room(size_bytes, without=leaving):
                for row in leaving:
                    self._give_up(row, "outbox_full")
                return None
        return "outbox_full"

    def take(self, decision: Decision, route: Route, rule: Rule) -> asyncio.Future[None]:
        """Take on a sample whose provisional result is out. The future is done once a crash can no longer lose it."""
        assert decision.sample is not None
        assert decision.probabilities is not None
        if row := self.outbox.rows.get(decision.key):  # a redelivery joins its open row
            return spawn(self._secure(row, self.outbox.update(row)))
        data = decision.sample.data
        row = Row(
            decision.key,
            decision.pipeline,
            route.key,
            rule,
            rule.next_cloud_rung(route.local_rungs - 1),
            new_token(),
            msgspec.msgpack.encode(decision.result),
            route.carried(decision.probabilities),
            len(data),
            born_s=self.outbox.running_s() - decision.latency_s,
            best_rung=decision.rung,
            important=bool(rule.may_be_important(decision.probabilities)),
        )
        committed = self.outbox.add(row, data, route)
        if self._cached_bytes + len(data) <= CACHE_BYTES:
            self._cache[row.key] = data
            self._cached_bytes += len(data)
        self.enqueue(row)
        self._dispatch()
        return spawn(self._secure(row, committed))

    async def _secure(self, row: Row, committed: asyncio.Future[bool]) -> None:
        if not await committed:
            await self._give_up(row, "outbox_failed")

    def enqueue(self, row: Row, first: bool = False) -> None:
        self._open[row.token] = row
        self._queue(row).put(row, first or row.important)
        if not self._ticking:
            self._ticking = True
            spawn(self._tick())

    def _queue(self, row: Row) -> CloudQueue:
        model = self.outbox.routes[row.route].model
        if model not in self.queues:
            self.queues[model], self._probes[model] = CloudQueue(), new_token()
        return self.queues[model]

    def _dispatch(self) -> None:
        now_s, sent = self.outbox.running_s(), not self._stopped
        while sent:
            sent = False
            for queue in self.queues.values():
                if self.uplink.has_room and (row := queue.take(now_s)):
                    sent = True
                    queue.open_requests += 1
                    self.uplink.reserved_bytes += row.size_bytes
                    self._asking[row.token] = asyncio.get_running_loop().create_future()
                    spawn(self._ask(row, queue, row.token, row.rung))

    async def _ask(self, row: Row, queue: CloudQueue, token: bytes, rung: int) -> None:
        """One request. A reply is handled where it arrives, since it may come long after this has given up."""
        receipt = await self._upload(row, token, rung)
        sent_s = self.outbox.running_s()
        self._uploaded.add(token)
        refused = receipt and receipt.refusal
        heard = receipt and receipt.heard and not refused
        timed_out = heard and not await wait(self._asking[token], self._timeout_s * 2 ** int(row.failures))
        self._uploaded.remove(token)
        del self._asking[token]
        queue.open_requests -= 1
        if token in self._open:
            now_s = self.outbox.running_s()
            if timed_out and queue.heard_s > sent_s:  # lost with a worker, or it is a sample that kills them
                queue.overloaded(now_s)
            elif timed_out or not heard:  # a refusal is an outage too, until a probe gets through
                queue.unheard(now_s)
            row.failures += bool(timed_out or refused)
            if (timed_out or refused) and row.failures >= MOST_FAILURES:
                self._give_up(row, "uplink_refused" if refused else "no_answer")
            else:
                row.late |= now_s - row.born_s > LIVE_FOR_S
                if row.late:
                    self._uncache(row)
                self.enqueue(row, first=not (timed_out or row.failures))
        self._dispatch()

    async def _upload(self, row: Row, token: bytes, rung: int) -> Receipt | None:
        """None if the sample cannot be sent, and has been given its final result."""
        route, reserved_bytes = self.outbox.routes[row.route], row.size_bytes
        topic = self.uplink.request_topic(route.model)
        limit_bytes, halved = self.uplink.client.room_bytes(topic) - HEADER_BYTES, False
        if self.outbox.running_s() < self._learnt_limit[1]:
            limit_bytes = min(limit_bytes, self._learnt_limit[0])
        try:
            data = self._cache.get(row.key) or await self.outbox.payload(row)
            if data is None:
                self._give_up(row, "outbox_failed")
                return None
            while True:
                payload = await self.uplink.encode(route, data, rung, limit_bytes)
                self.uplink.reserved_bytes += len(payload) - reserved_bytes
                reserved_bytes = len(payload)
                self._dispatch()
                if not self.uplink.affords(len(payload) + HEADER_BYTES, row.important):
                    self._give_up(row, "budget")
                    return None
                row.sent_bytes += len(payload)
                receipt = await self.uplink.publish(topic, pack_request(token, payload), row.important)
                if not receipt.too_large or len(payload) > limit_bytes or len(payload) < SMALLEST_LIMIT_BYTES:
                    break
                limit_bytes, halved = len(payload) // 2, True  # the broker has a limit that it does not state
            self._alarms.set("requests", receipt.refusal and f"{topic}: {receipt.refusal}")
            if receipt.too_large and len(payload) > limit_bytes:
                self._give_up(row, "too_large")
                return None
            if halved and not receipt.refusal:
                self._learnt_limit = limit_bytes, self.outbox.running_s() + LEARNT_LIMIT_S
            return receipt
        except BadSample as error:
            log.warning("a sample cannot be sent", pipeline=row.pipeline, problem=str(error))
            self._give_up(row, "too_large")
            return None
        finally:
            self.uplink.reserved_bytes -= reserved_bytes
            self._dispatch()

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
                self.queues[model].heard(self.outbox.running_s())
        self._dispatch()

    def _on_reply(self, row: Row, reply: Reply) -> None:
        route, queue, now_s = self.outbox.routes[row.route], self._queue(row), self.outbox.running_s()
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
        result = replace(
            msgspec.msgpack.decode(row.provisional, type=Result),
            **verdict(probabilities, route.labels),
            decided_by="cloud",
            model=f"{route.model}@{reply.model_hash[:8]}",
        )
        row.best_rung = row.rung
        if row.rule.leaves(probabilities, row.rung):
            self._finish(row, result, probabilities)
            return
        self._close(row)
        row.best, row.carried = msgspec.msgpack.encode(result), route.carried(probabilities)
        row.rung, row.token, row.failures = row.rule.next_cloud_rung(row.rung), new_token(), 0
        self.outbox.update(row)
        self.enqueue(row, first=True)

    def _fail(self, row: Row, reason: Reason, problem: str, its_own: bool = False) -> None:
        """Another worker may do better, unless the fault is the sample's own."""
        stray = not its_own and self._queue(row).answered_wrongly(self.outbox.running_s())
        row.failures += STRAY_FAILURE if stray else 1
        if row.failures >= MOST_FAILURES:
            log.warning("the cloud cannot answer for a sample", pipeline=row.pipeline, problem=problem)
            self._give_up(row, reason)

    def _give_up(self, row: Row, reason: Reason) -> asyncio.Future[None]:
        """Finish with the best answer so far."""
        return self._finish(
            row, replace(msgspec.msgpack.decode(row.best or row.provisional, type=Result), reason=reason)
        )

    def _finish(self, row: Row, result: Result, probabilities: Probabilities | None = None) -> asyncio.Future[None]:
        if row.token in self._open:
            self._close(row)
            self._uncache(row)
            decision = Decision(
                row.pipeline,
                row.key,
                replace(result, final=True, late=row.late),
                self.outbox.running_s() - row.born_s,
                row.best_rung,
                probabilities,
                provisional=msgspec.msgpack.decode(row.provisional, type=Result),
                sent_bytes=row.sent_bytes,
            )
            self._finishing[row.key] = spawn(self._remove(row, decision, self._results.decide(decision)))
        return self._finishing.get(row.key) or spawn(asyncio.sleep(0))

    async def _remove(self, row: Row, decision: Decision, receipt: asyncio.Future[Receipt]) -> None:
        await receipt
        route = self.outbox.routes[row.route]
        data = route.forward_sample and decision.result.label in route.forward and await self.outbox.payload(row)
        del self._finishing[row.key]
        self.outbox.remove(row)
        if decision.result.label in route.forward:
            self._forwarder.take(decision, data or b"", route)  # in the same commit as the removal

    def _close(self, row: Row) -> None:
        del self._open[row.token]
        self._queue(row).discard(row)
        self._wake(row.token)

    def _uncache(self, row: Row) -> None:
        self._cached_bytes -= len(self._cache.pop(row.key, b""))

    async def _tick(self) -> None:
        """What time alone brings about. It runs only while samples wait, so an idle gateway sleeps."""
        while self._open:
            await asyncio.sleep(TICK_S)
            now_s = self.outbox.running_s()
            oldest = islice(self.outbox.rows.values(), EXPIRED_PER_TICK)
            for row in [
                row for row in oldest if not row.forward and now_s - row.born_s > self.outbox.settings.max_age_s
            ]:
                self._give_up(row, "too_old")
            for model, queue in self.queues.items():
                for row in queue.demote(now_s - LIVE_FOR_S):
                    self._uncache(row)
                if (
                    self.uplink.client.connected
                    and self.uplink.affords(0, important=True)
                    and queue.should_probe(now_s)
                ):
                    request = self.uplink.request_topic(model)
                    self.uplink.client.publish(request, pack_request(self._probes[model]))
                self._alarms.set(f"workers {model}", "no worker answers" if queue.absent and queue else None)
            self.outbox.save_clock()
            self._dispatch()
        self._ticking = False
