"""Whether an uncertain sample may go to the cloud: the budget decides first, and then the link."""

import asyncio
import time
from collections import defaultdict
from typing import Literal

from gateway.model.decision import Completion, Decision, Listener
from gateway.model.ladder import Rule, confidence
from gateway.model.route import Route
from gateway.offload.outbox import Outbox
from gateway.offload.uplink import Uplink
from gateway.policy.account import Account
from gateway.policy.congestion import Congestion
from gateway.policy.governor import TICK_S, Governor

SMOOTHING = 0.05


class Admission(Listener):
    """Decides whether the budget and the link have room for an uncertain sample."""

    def __init__(self, outbox: Outbox, uplink: Uplink, governor: Governor) -> None:
        self._outbox, self._uplink, self._governor = outbox, uplink, governor
        self._congestion = Congestion()
        self._sent_bytes: dict[str, float] = {}  # for each recently offloaded sample, by pipeline
        self._declined_share: defaultdict[str, float] = defaultdict(float)

    def declines(
        self, decision: Decision, route: Route, rule: Rule, important: bool, backed_up: bool
    ) -> Literal["budget", "link"] | None:
        account, poor = self._uplink.account, self._governor.conditions.link == "poor"
        if not (account or poor):
            self._declined_share.clear()
            return None
        sureness = 0.0 if decision.result.unfamiliar else float(confidence(decision.probabilities, rule.measure))
        size_bytes = self._expected_bytes(decision, route, rule)
        upload_s = size_bytes / self._uplink.meter.bytes_per_s
        reason: Literal["budget", "link"] | None = None
        if account and not account.budget.admits(sureness, account.cost_bytes(size_bytes), important):
            reason = "budget"
        elif poor and not self._congestion.admits(sureness, upload_s, backed_up, important, time.monotonic()):
            reason = "link"
        self._declined_share[decision.pipeline] += SMOOTHING * (bool(reason) - self._declined_share[decision.pipeline])
        return reason

    def declined_share(self, pipeline: str) -> float:
        """Of the pipeline's recent uncertain samples, those that the budget or the link kept local."""
        account = self._uplink.account
        limited = (account and account.rationing) or self._governor.conditions.link == "poor"
        return self._declined_share.get(pipeline, 0) if limited else 0

    def on_completion(self, completion: Completion) -> None:
        if completion.sent_bytes:
            before = self._sent_bytes.get(completion.pipeline, completion.sent_bytes)
            self._sent_bytes[completion.pipeline] = before + SMOOTHING * (completion.sent_bytes - before)

    async def keep_account(self, account: Account) -> None:
        outbox = self._outbox
        while True:
            await asyncio.sleep(TICK_S)
            stored_bytes = outbox.size_bytes / max(len(outbox.rows), 1)
            each_bytes = min(stored_bytes, max(self._sent_bytes.values(), default=stored_bytes))
            await account.tick(len(outbox.rows) * account.cost_bytes(each_bytes))

    def _expected_bytes(self, decision: Decision, route: Route, rule: Rule) -> float:
        stored_bytes = min(decision.sample.size_bytes, self._uplink.client.max_packet_bytes)
        first = route.cloud_rungs[rule.next_cloud_rung(route.local_rungs - 1) - route.local_rungs]
        if route.region is None and first.copy is None:
            return stored_bytes
        plan = self._governor.plan_of(decision.pipeline)
        planned_bytes = plan.sent_bytes / plan.offload_share if plan and plan.offload_share else stored_bytes
        return self._sent_bytes.get(decision.pipeline, planned_bytes)
