"""An uncertain sample's path, from the outbox to its final result."""

import asyncio

import msgspec
from msgspec.structs import replace

from gateway.model.decision import Decision
from gateway.model.ladder import Probabilities, Rule
from gateway.model.route import Route
from gateway.mqtt.client import Receipt
from gateway.mqtt.messages import Result, verdict
from gateway.mqtt.requests import new_token
from gateway.offload.forwarder import Forwarder
from gateway.offload.outbox import Outbox
from gateway.offload.requester import Reason, Requester
from gateway.offload.results import Results
from gateway.offload.room import Room
from gateway.offload.row import Row
from gateway.process.lifetime import spawn


class Offloader:
    def __init__(
        self, outbox: Outbox, requester: Requester, room: Room, results: Results, forwarder: Forwarder
    ) -> None:
        self._outbox, self._requester, self._room = outbox, requester, room
        self._results, self._forwarder = results, forwarder
        self._finishing: dict[str, asyncio.Future[None]] = {}  # by key
        requester.on_answer, requester.give_up = self._on_answer, self._give_up
        room.evict = lambda row: self._give_up(row, "outbox_full")

    def declines(self, decision: Decision, rule: Rule) -> Reason | None:
        assert decision.sample is not None
        assert decision.probabilities is not None
        size_bytes = len(decision.sample.data)
        if decision.key in self._outbox.rows or self._outbox.has_room(size_bytes):
            return None
        important = bool(rule.may_be_important(decision.probabilities))
        return None if self._room.make(decision.pipeline, size_bytes, important) else "outbox_full"

    def take(self, decision: Decision, route: Route, rule: Rule) -> asyncio.Future[None]:
        """Take on a sample whose provisional result is out. The future is done once a crash can no longer lose it."""
        assert decision.sample is not None
        assert decision.probabilities is not None
        if row := self._outbox.rows.get(decision.key):  # a redelivery joins its open row
            return spawn(self._secure(row, self._outbox.update(row)))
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
            born_s=self._outbox.running_s() - decision.latency_s,
            best_rung=decision.rung,
            important=bool(rule.may_be_important(decision.probabilities)),
        )
        committed = self._outbox.add(row, data, route)
        self._room.entered(row)
        self._requester.ask(row, data)
        return spawn(self._secure(row, committed))

    def resume(self, row: Row) -> None:
        """A row that the outbox held at the start."""
        self._room.entered(row)
        self._requester.enqueue(row)

    async def _secure(self, row: Row, committed: asyncio.Future[bool]) -> None:
        if not await committed:
            await self._give_up(row, "outbox_failed")

    def _on_answer(self, row: Row, probabilities: Probabilities, model_hash: str) -> None:
        route = self._outbox.routes[row.route]
        result = replace(
            msgspec.msgpack.decode(row.provisional, type=Result),
            **verdict(probabilities, route.labels),
            decided_by="cloud",
            model=f"{route.model}@{model_hash[:8]}",
        )
        row.best_rung = row.rung
        if row.rule.may_be_important(probabilities):
            row.important = True
            self._room.protect(row)
        if row.rule.leaves(probabilities, row.rung):
            self._finish(row, result, probabilities)
            return
        self._requester.close(row)
        row.best, row.carried = msgspec.msgpack.encode(result), route.carried(probabilities)
        row.rung, row.token, row.failures = row.rule.next_cloud_rung(row.rung), new_token(), 0
        self._outbox.update(row)
        self._requester.enqueue(row, first=True)

    def _give_up(self, row: Row, reason: Reason) -> asyncio.Future[None]:
        """Finish with the best answer so far."""
        return self._finish(
            row, replace(msgspec.msgpack.decode(row.best or row.provisional, type=Result), reason=reason)
        )

    def _finish(self, row: Row, result: Result, probabilities: Probabilities | None = None) -> asyncio.Future[None]:
        if self._requester.is_open(row):
            self._requester.close(row)
            self._requester.uncache(row)
            self._room.leaving(row)
            decision = Decision(
                row.pipeline,
                row.key,
                replace(result, final=True, late=row.late),
                self._outbox.running_s() - row.born_s,
                row.best_rung,
                probabilities,
                provisional=msgspec.msgpack.decode(row.provisional, type=Result),
                sent_bytes=row.sent_bytes,
            )
            self._finishing[row.key] = spawn(self._remove(row, decision, self._results.decide(decision)))
        return self._finishing.get(row.key) or spawn(asyncio.sleep(0))

    async def _remove(self, row: Row, decision: Decision, receipt: asyncio.Future[Receipt]) -> None:
        await receipt
        route = self._outbox.routes[row.route]
        data = route.forward_sample and decision.result.label in route.forward and await self._outbox.payload(row)
        del self._finishing[row.key]
        self._room.left(row)
        self._outbox.remove(row)
        if decision.result.label in route.forward:
            self._forwarder.take(decision, data or b"", route)  # in the same commit as the removal
