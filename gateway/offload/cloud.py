"""What becomes of a local answer: it is published, and may be audited, offloaded or forwarded."""

import asyncio
from dataclasses import replace
from typing import Any

import msgspec

from gateway.model.classifier import Classifier
from gateway.model.decision import Decision
from gateway.model.ladder import Rule
from gateway.offload.admission import Admission
from gateway.offload.auditor import Auditor
from gateway.offload.consent import Consent
from gateway.offload.forwarder import Forwarder
from gateway.offload.offloader import Offloader
from gateway.offload.outbox import Outbox
from gateway.offload.requester import Requester
from gateway.offload.results import Results
from gateway.offload.room import Room
from gateway.offload.row import Row
from gateway.offload.uplink import Uplink
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn


class Cloud:
    def __init__(
        self, outbox: Outbox, uplink: Uplink, results: Results, governor: Governor, alarms: Alarms, timeout_s: float
    ) -> None:
        self._outbox, self._uplink, self._results = outbox, uplink, results
        room, consent = Room(outbox), Consent(governor.pipelines)
        self.requester = Requester(outbox, uplink, consent, alarms, timeout_s)
        self.forwarder = Forwarder(outbox, uplink, room, consent, alarms)
        self.offloader = Offloader(outbox, self.requester, room, results, self.forwarder)
        self.admission = Admission(outbox, uplink, self.requester, governor)
        self.auditor = Auditor(uplink, self.requester, timeout_s)
        results.decisions.add(self.admission.on_decision)
        outbox.on_found = self._resume
        for row in outbox.rows.values():
            self._resume(row)

    async def start(self) -> None:
        if account := self._uplink.account:
            await account.tick(0)
            spawn(self.admission.keep_account(account))
        if not (account and account.budget.exhausted):
            self._uplink.client.start()

    async def stop(self) -> None:
        await self._uplink.client.stop()
        if self._uplink.account:
            await self._uplink.account.stop()
        await self._outbox.flush(0.5)

    def status(self) -> dict[str, object]:
        return {
            "outbox": len(self._outbox.rows),
            "outbox_bytes": self._outbox.size_bytes,
            "budget": self._uplink.account and self._uplink.account.status(),
            "forwarded": self.forwarder.forwarded,
            "not_forwarded": self.forwarder.dropped,
        }

    def answer(self, decision: Decision, classifier: Classifier, rule: Rule) -> asyncio.Future[Any]:
        """The future is done once the broker has the final result, or the outbox has the sample."""
        route = classifier.route
        if decision.sure:
            safe = self._conclude(decision, classifier)
            if route:
                self.auditor.consider(decision, route, classifier.settings.audit)
            return safe
        reason: str | None = "offload_off"
        if route:
            reason = self.admission.declines(decision, route, rule) or self.offloader.declines(decision, rule)
            if reason is None:
                self._results.decide(decision)
                return self.offloader.take(decision, route, rule)
        result = msgspec.structs.replace(decision.result, final=True, reason=reason)
        return self._conclude(replace(decision, result=result), classifier)

    def _conclude(self, decision: Decision, classifier: Classifier) -> asyncio.Future[Any]:
        published, route = self._results.decide(decision), classifier.forwarding
        if not (route and decision.sample and decision.result.label in route.forward):
            return published
        stored = self.forwarder.take(decision, decision.sample.data, route)
        return asyncio.gather(published, stored) if stored else published

    def _resume(self, row: Row) -> None:
        (self.forwarder.enqueue if row.forward else self.offloader.resume)(row)
