"""Charges the uplink's traffic to the budget, and keeps the total on disk."""

import asyncio
import time

from gateway.mqtt.client import Client
from gateway.policy.budget import Budget, SavedBudget, traffic_bytes, wire_bytes
from gateway.process.alarms import Alarms
from gateway.process.state import StateFolder
from gateway.settings.broker import UplinkSettings

# The disk is told of this much more than was spent, so a crash can waste a little of the budget but never refill it.
SAVED_AHEAD_SHARE = 0.005
SAVED_EVERY_S = 900
EXCHANGE_BYTES = 450  # a request's topic and header, its reply, and both acknowledgements
EXCHANGE_TRANSFERS = 4


class Account:
    def __init__(self, settings: UplinkSettings, client: Client, state: StateFolder, alarms: Alarms) -> None:
        self._client, self._state, self._alarms, self._tls = client, state, alarms, settings.tls
        self._budget = Budget(settings, time.time(), state.read("budget", SavedBudget))
        self._margin_bytes = SAVED_AHEAD_SHARE * self._budget.allowance.size_bytes
        self._charged_bytes = self._saved_bytes = 0.0
        self._ticked_s, self._saved_s = time.monotonic(), float("-inf")
        self._suspended = False

    @property
    def budget(self) -> Budget:
        """Up to date with all that has crossed the uplink."""
        total_bytes = traffic_bytes(self._client.traffic, self._tls)
        self._budget.spend(total_bytes - self._charged_bytes)
        self._charged_bytes = total_bytes
        return self._budget

    def cost_bytes(self, payload_bytes: float) -> float:
        """Of sending this much, and hearing back."""
        return wire_bytes(payload_bytes + EXCHANGE_BYTES, EXCHANGE_TRANSFERS, self._tls)

    async def tick(self, promised_bytes: float) -> None:
        now_s, budget = time.monotonic(), self.budget
        budget.advance(now_s - self._ticked_s, time.time(), promised_bytes)
        self._ticked_s = now_s
        ahead_bytes = self._saved_bytes - budget.ledger.spent_bytes
        if not 0 <= ahead_bytes <= 2 * self._margin_bytes or now_s - self._saved_s > SAVED_EVERY_S:
            await self.save(self._margin_bytes)
        if budget.exhausted != self._suspended:
            self._suspended = budget.exhausted
            self._alarms.set("budget", "it is spent, so the uplink is closed until it renews" * self._suspended or None)
            if self._suspended:
                await self._client.stop()
            else:
                self._client.start()

    async def save(self, margin_bytes: float = 0) -> None:
        saved = self.budget.saved(margin_bytes)
        self._saved_bytes, self._saved_s = saved.ledger.spent_bytes, time.monotonic()
        await asyncio.to_thread(self._state.write, "budget", saved)

    def status(self) -> dict[str, object]:
        budget = self._budget
        return {
            "bytes": budget.allowance.size_bytes,
            "period": budget.allowance.period,
            "spent_bytes": round(self.budget.ledger.spent_bytes),
            "renews_in_h": round(budget.ledger.left_s / 3600, 1),
            "rationing": budget.rationing,
        }
