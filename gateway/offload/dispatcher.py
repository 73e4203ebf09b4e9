"""What becomes of a local answer: it is published, and may be audited, offloaded or forwarded."""

import asyncio
import random
from typing import Any

from gateway.model.classifier import Classifier
from gateway.model.decision import Completion, Decision, Refused
from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.mqtt.client import Client
from gateway.mqtt.connection import Delivery
from gateway.mqtt.requests import unpack_reply
from gateway.offload.admission import Admission
from gateway.offload.auditor import Auditor
from gateway.offload.forwarder import Forwarder
from gateway.offload.offloader import Offloader
from gateway.offload.outbox import Outbox
from gateway.offload.permissions import Permissions
from gateway.offload.results import Results
from gateway.offload.row import Forward, Stored
from gateway.offload.uplink import Uplink
from gateway.policy.account import Account
from gateway.policy.governor import Governor
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings


class Dispatcher:
    """Takes each outcome from the pipelines, and holds the parts that carry it further."""

    def __init__(
        self,
        settings: GatewaySettings,
        results: Results,
        client: Client,
        governor: Governor,
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self.gateway, self._results = settings.id, results
        self.takes_replies = True  # a sample whose reply is not taken stays in the outbox
        permissions, timeout_s = Permissions(governor.pipelines), settings.uplink.timeout_s
        account = Account(settings.uplink, client, results.client, state, alarms) if settings.uplink.budget else None
        self.outbox = outbox = Outbox(settings.state_dir / "outbox.db", settings.outbox, alarms, self._resume)
        self.uplink = uplink = Uplink(
            client, results, governor.meter, account, state, lambda: self.offloader.dispatch()
        )
        self.offloader: Offloader = Offloader(outbox, uplink, results, permissions, alarms, timeout_s, self._forward)
        self.forwarder = Forwarder(outbox, uplink, permissions, state, alarms, self.offloader.make_room)
        self.admission = Admission(outbox, uplink, governor)
        self._auditor = Auditor(uplink, permissions, timeout_s, results.listeners.tell)
        results.listeners.append(self.admission)
        client.listen([results.topics.reply(settings.id)], self._on_messages)
        client.watch(self.offloader.on_link_change)
        outbox.load()

    def answer(self, outcome: Decision | Refused, classifier: Classifier, rule: Rule) -> asyncio.Future[Any]:
        """The future is done once the broker has the final result or the error, or the outbox has the sample."""
        if isinstance(outcome, Refused):
            return self._results.publish(outcome)
        route = classifier.route
        if outcome.sure:
            safe = self._conclude(outcome, classifier)
            if route and random.random() < classifier.audit_share and not self.offloader.is_behind(route.model):
                self._auditor.audit(outcome, route)
            return safe
        if route is None:
            return self._conclude(outcome.kept_local("offload_off"), classifier)
        important = bool(rule.important and rule.may_be_important(outcome.probabilities))
        if reason := self._why_not_offload(outcome, route, rule, important):
            return self._conclude(outcome.kept_local(reason), classifier)
        self._results.publish(outcome)
        return self.offloader.take(outcome, route, rule, important)

    def on_settings(self, settings: GatewaySettings) -> None:
        self.outbox.settings = settings.outbox
        self.uplink.withdraw_forbidden()
        self.offloader.on_settings()
        self.forwarder.check_held()

    async def start(self) -> None:
        if account := self.uplink.account:
            await account.tick(0)
            spawn(self.admission.keep_account(account))
        if not (account and account.budget.exhausted):
            self.uplink.client.start()

    async def stop(self) -> None:
        await self.uplink.client.stop()
        if self.uplink.account:
            await self.uplink.account.stop()
        await self.outbox.flush(0.5)

    def _why_not_offload(self, decision: Decision, route: Route, rule: Rule, important: bool) -> str | None:
        if self.offloader.holds(decision.key):
            return None
        if reason := self.admission.declines(decision, route, rule, important, self.offloader.backed_up):
            return reason
        has_room = self.offloader.make_room(decision.pipeline, decision.sample.size_bytes, important)
        return None if has_room else "outbox_full"

    def _conclude(self, decision: Decision, classifier: Classifier) -> asyncio.Future[Any]:
        published, route = self._results.publish(decision), classifier.forwarding
        if not (route and decision.result.label in route.forward):
            return published
        stored = self.forwarder.take(decision, decision.sample.data if route.forward_sample else b"", route)
        return asyncio.gather(published, stored) if stored else published

    def _forward(self, completion: Completion, data: bytes, route: Route) -> None:
        self.forwarder.take(completion, data, route)

    def _resume(self, row: Stored) -> None:
        if isinstance(row, Forward):
            self.forwarder.enqueue(row)
        else:
            self.offloader.resume(row)

    def _on_messages(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            if self.takes_replies and (reply := unpack_reply(delivery.payload)):
                self.offloader.on_reply(reply)
                self._auditor.on_reply(reply)
