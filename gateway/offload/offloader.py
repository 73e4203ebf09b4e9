"""An uncertain sample's path, from the outbox to its final result. The gateway owns every timeout and retry."""

import asyncio
from collections import OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable
from itertools import islice

from msgspec.structs import replace

from gateway.inputs.intake import LATE_AFTER_S
from gateway.model.decision import Completion, Decision, Refused
from gateway.model.ladder import Probabilities, Rule
from gateway.model.route import Route, cloud_answer
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Error, Result
from gateway.mqtt.requests import Reply
from gateway.offload.eviction import Eviction
from gateway.offload.outbox import Outbox
from gateway.offload.permissions import Permissions
from gateway.offload.queue import CloudQueue
from gateway.offload.request import Reason, Sending, count_no_reply, count_wrong_reply, report_mismatch, send_request
from gateway.offload.results import Results
from gateway.offload.row import Row, new_row, unpack_result
from gateway.offload.uplink import Uplink
from gateway.offload.waiting import State, WaitingSample
from gateway.process.alarms import Alarms
from gateway.process.crashes import CRASHED_TOO_OFTEN
from gateway.process.lifetime import Chore, spawn, wait

TICK_S = 0.25
CHECKED_PER_TICK = 500
CACHE_BYTES = 16_000_000
LONGEST_BUSY_S = 60


class Offloader:
    """The one owner of the samples that wait for the cloud. `waiting.py` has their states.

    `forward` is given each final result with its sample, as the sample leaves the outbox.
    """

    def __init__(
        self,
        outbox: Outbox,
        uplink: Uplink,
        results: Results,
        permissions: Permissions,
        alarms: Alarms,
        timeout_s: float,
        forward: Callable[[Completion, bytes, Route], object],
    ) -> None:
        self._outbox, self._uplink, self._results, self._permissions = outbox, uplink, results, permissions
        self._alarms, self._timeout_s, self._forward = alarms, timeout_s, forward
        self._samples: OrderedDict[str, WaitingSample] = OrderedDict()  # by key, the oldest first
        self._by_token: dict[bytes, WaitingSample] = {}  # those that a reply can still change
        self._queues: defaultdict[str, CloudQueue] = defaultdict(CloudQueue)  # by cloud model
        self._unchecked: deque[WaitingSample] = deque()  # against the settings in force
        self._eviction = Eviction(outbox)
        self._cached_bytes = 0
        self._ticker, self._stopped = Chore(self._tick), False

    def awaits_replies(self) -> bool:
        return any(queue.open_requests for queue in self._queues.values())

    def is_behind(self, model: str) -> bool:
        return bool(self._queues.get(model))

    @property
    def backed_up(self) -> bool:
        """Whether samples wait for their turn, and not for a worker to appear."""
        return any(queue and not queue.absent for queue in self._queues.values())

    def holds(self, key: str) -> bool:
        return key in self._samples

    def keep_until(self, key: str, saved: asyncio.Future[bool]) -> None:
        """For a listener that hears a `Completion`: the sample stays in the outbox until this is done."""
        self._samples[key].kept_until = saved

    def make_room(self, pipeline: str, size_bytes: int, important: bool) -> bool:
        """Whether the outbox now has room for one more row. Evicts nothing unless that frees enough space."""
        victims = self._eviction.victims(pipeline, size_bytes, important)
        for row in victims or ():
            self._give_up(self._samples[row.key], "outbox_full")
        return victims is not None

    def take(self, decision: Decision, route: Route, rule: Rule, important: bool) -> asyncio.Future[None]:
        """Take on a sample whose provisional result is out. The future is done once a crash can no longer lose it."""
        if sample := self._samples.get(decision.key):  # a redelivery joins its open row
            return spawn(self._secure(sample, self._outbox.update(sample.row)))
        data = decision.sample.data
        row = new_row(decision, route, rule, important, born_s=self._outbox.running_s() - decision.latency_s)
        committed = self._outbox.add(row, data, route)
        sample = self._adopt(row)
        if not row.late and self._cached_bytes + len(data) <= CACHE_BYTES:
            sample.data, self._cached_bytes = data, self._cached_bytes + len(data)
        self.dispatch()
        return spawn(self._secure(sample, committed))

    def resume(self, row: Row) -> None:
        """A row that an earlier process left."""
        row.late = True
        self._unchecked.append(self._adopt(row))

    def dispatch(self) -> None:
        """Send as many requests as the uplink and the workers have room for. Cloud models take turns."""
        now_s, sent = self._outbox.running_s(), not self._stopped
        while sent:
            sent = False
            for queue in self._queues.values():
                if self._uplink.has_room and (row := queue.take(now_s)):
                    sample, sent = self._samples[row.key], True
                    sample.state, sample.request = State.SENDING, asyncio.get_running_loop().create_future()
                    queue.open_requests += 1
                    sending = send_request(sample, self._outbox, self._uplink, self._permissions)
                    spawn(self._ask(sample, sample.request, queue, sending))

    def on_reply(self, reply: Reply) -> None:
        """It may come long after its request has timed out."""
        now_s = self._outbox.running_s()
        if sample := self._by_token.get(reply.token):
            self._read_reply(sample, reply, now_s)
        for queue in self._queues.values():
            if queue.probe_token == reply.token:
                queue.heard(now_s)
        self.dispatch()

    def on_link_change(self) -> None:
        """Replies that were sent while the uplink was away are gone, so their requests go again."""
        if self.awaits_replies():
            for sample in self._samples.values():
                if sample.state is State.ASKED:
                    sample.stop_waiting()
        self.dispatch()

    def on_settings(self) -> None:
        self._unchecked = deque(self._samples.values())
        self._alarms.set("requests", None)
        for model in self._queues:
            self._alarms.set(f"cloud model {model}", None)  # the next reply raises it again if it still holds

    def stop(self) -> None:
        self._stopped = True

    def _adopt(self, row: Row) -> WaitingSample:
        route = self._outbox.routes[row.route]
        sample = self._samples[row.key] = WaitingSample(row, route, route.model)
        self._eviction.add(row)
        self._enqueue(sample)
        self._ticker.request()
        return sample

    async def _secure(self, sample: WaitingSample, committed: asyncio.Future[bool]) -> None:
        if not await committed:
            await self._give_up(sample, "outbox_failed")

    def _enqueue(self, sample: WaitingSample, first: bool = False) -> None:
        sample.state, self._by_token[sample.row.token] = State.QUEUED, sample
        self._queues[sample.model].put(sample.row, first or sample.row.important)

    def _close_request(self, sample: WaitingSample) -> None:
        """It leaves its queue, and its token is no longer accepted."""
        del self._by_token[sample.row.token]
        self._queues[sample.model].discard(sample.row)
        sample.stop_waiting()
        sample.request = None

    def _uncache(self, sample: WaitingSample) -> None:
        sample.data, self._cached_bytes = None, self._cached_bytes - len(sample.data or b"")

    async def _ask(
        self, sample: WaitingSample, request: asyncio.Future[None], queue: CloudQueue, sending: Sending
    ) -> None:
        """One try. If a reply has moved the sample on meanwhile, `request` is no longer the sample's."""
        row, receipt, timed_out = sample.row, await sending, False
        sent_s = self._outbox.running_s()
        if isinstance(receipt, Receipt):
            topic = self._uplink.request_topic(sample.model)
            self._alarms.set("requests", receipt.refusal and f"{topic}: {receipt.refusal}")
            if sample.request is request and receipt.heard and not receipt.refusal:
                sample.state = State.ASKED
                timed_out = not await wait(request, self._timeout_s * 2 ** int(row.failures))
        queue.open_requests -= 1
        if sample.request is request:
            if isinstance(receipt, Receipt):
                self._retry(sample, receipt, timed_out, sent_s)
            else:
                self._give_up(sample, receipt)
        self.dispatch()

    def _retry(self, sample: WaitingSample, receipt: Receipt, timed_out: bool, sent_s: float) -> None:
        row, queue, now_s = sample.row, self._queues[sample.model], self._outbox.running_s()
        if reason := count_no_reply(sample, queue, receipt, timed_out, sent_s, now_s):
            self._give_up(sample, reason)
            return
        row.late |= now_s - row.born_s > LATE_AFTER_S
        if row.late:
            self._uncache(sample)
        sample.request = None
        self._enqueue(sample, first=not (row.failures or sample.wrong_replies))

    def _read_reply(self, sample: WaitingSample, reply: Reply, now_s: float) -> None:
        row, route, queue = sample.row, sample.route, self._queues[sample.model]
        queue.heard(now_s)
        sample.stop_waiting()
        if reply.retry_after_s is not None:
            queue.overloaded(now_s, max(0.05, min(LONGEST_BUSY_S, reply.retry_after_s)))
            return
        report_mismatch(sample, reply, self._alarms)
        try:
            probabilities = route.probabilities(reply, row.rung, row.carried)
        except ValueError as error:
            if reason := count_wrong_reply(sample, queue, reply, str(error), now_s):
                self._give_up(sample, reason)
            return
        queue.answered(now_s)
        self._take_answer(sample, reply, probabilities)

    def _take_answer(self, sample: WaitingSample, reply: Reply, probabilities: Probabilities) -> None:
        """It is final if the plan says so. Otherwise the sample climbs to the next cloud rung."""
        row, route = sample.row, sample.route
        local = unpack_result(row.provisional)
        result, leaves = cloud_answer(local, sample.model, reply, probabilities, route, row.rule, row.rung)
        row.best_rung = row.rung
        if row.rule.may_be_important(probabilities):
            row.important = True
            self._eviction.protect(row)
        if leaves:
            self._finish(sample, result, None if result.is_unknown else probabilities)
            return
        self._close_request(sample)
        row.climb(result, route.carried(probabilities))
        self._outbox.update(row)
        self._enqueue(sample, first=True)

    def _give_up(self, sample: WaitingSample, reason: Reason) -> asyncio.Future[None]:
        """Finish with the best answer so far."""
        if sample.finished:
            return sample.finished
        result = replace(unpack_result(sample.row.best or sample.row.provisional), reason=reason)
        if reason == "crashes":
            error = Error(result.id or "", result.topic or "", f"it cannot be sent to the cloud: {CRASHED_TOO_OFTEN}")
            self._results.publish(Refused(sample.row.pipeline, error))
        return self._finish(sample, result, None)

    def _finish(self, sample: WaitingSample, result: Result, cloud: Probabilities | None) -> asyncio.Future[None]:
        row = sample.row
        self._close_request(sample)
        self._uncache(sample)
        self._eviction.leaving(row)
        result, latency_s = replace(result, final=True, late=row.late), self._outbox.running_s() - row.born_s
        completion = Completion(row.pipeline, row.key, result, cloud, row.best_rung, latency_s, row.sent_bytes)
        sample.state = State.FINISHING
        sample.finished = spawn(self._remove(sample, completion, self._results.publish(completion)))
        return sample.finished

    async def _remove(self, sample: WaitingSample, completion: Completion, published: Awaitable[Receipt]) -> None:
        await published
        if sample.kept_until:
            await sample.kept_until
        row, route = sample.row, sample.route
        forwards = completion.result.label in route.forward
        data = forwards and route.forward_sample and await self._outbox.payload(row)
        del self._samples[row.key]
        self._eviction.left(row)
        self._outbox.remove(row)
        if forwards:
            self._forward(completion, data or b"", route)  # in the same commit as the removal

    async def _tick(self) -> None:
        """Timeouts, probes and alarms. It runs only while samples wait, so an idle gateway sleeps."""
        while self._samples:
            await asyncio.sleep(TICK_S)
            now_s = self._outbox.running_s()
            unchecked = [self._unchecked.popleft() for _ in range(min(len(self._unchecked), CHECKED_PER_TICK))]
            for sample in [*islice(self._samples.values(), CHECKED_PER_TICK), *unchecked]:
                self._check(sample, now_s)
            for model, queue in self._queues.items():
                for row in queue.demote(now_s - LATE_AFTER_S):
                    self._uncache(self._samples[row.key])
                if self._uplink.client.connected and self._uplink.affords(0, "important") and queue.should_probe(now_s):
                    self._uplink.probe(model, queue.probe_token)
                self._alarms.set(f"workers {model}", *queue.absence_alarm(model))
            self._outbox.save_clock()
            self.dispatch()
        self._unchecked.clear()

    def _check(self, sample: WaitingSample, now_s: float) -> None:
        """Against its age and today's settings. If no worker serves its cloud model, it asks the pipeline's new one."""
        row = sample.row
        if now_s - row.born_s > self._outbox.settings.max_age_s:
            self._give_up(sample, "too_old")
        elif reason := self._permissions.bars_request(row.pipeline, sample.route):
            self._give_up(sample, reason)
        elif sample.state is State.QUEUED and self._queues[sample.model].absent:
            model = self._permissions.cloud_model_for(row.pipeline, sample.route)
            if model and model != sample.model:
                self._queues[sample.model].discard(row)
                sample.model = model
                self._enqueue(sample)
