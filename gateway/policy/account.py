"""The budget in a running gateway."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address, ip_network
from typing import Literal

import msgspec

from gateway.mqtt.client import Client
from gateway.mqtt.wire import Traffic
from gateway.policy.budget import Budget, SavedBudget, traffic_bytes, wire_bytes
from gateway.policy.ledger import CLOCK_JUMP_S
from gateway.process.alarms import Alarms
from gateway.process.state import StateFolder
from gateway.settings.broker import UplinkSettings
from gateway.settings.policy import Period

# The saved total is this much above what was spent, so a crash can waste a little of the budget but never refill it.
SAVED_AHEAD_SHARE = 0.005
SAVED_EVERY_S = 900
EXCHANGE_BYTES = 450  # a request's topic and header, its reply, and both acknowledgements
EXCHANGE_TRANSFERS = 4

# What a message may draw on. An important sample may use its own reserve, and a forwarded result all that is left.
Priority = Literal["ordinary", "important", "result"]


class BudgetStatus(msgspec.Struct, frozen=True):
    bytes: int
    period: Period
    spent_bytes: int
    renews_in_h: float
    rationing: bool


def is_off_site(traffic: Traffic) -> bool:
    """Whether the broker has a public address that is not on the gateway's own network."""
    if not (traffic.broker_address and traffic.local_address):
        return False
    broker = ip_address(traffic.broker_address)
    own_network = ip_network((traffic.local_address, 24 if broker.version == 4 else 64), strict=False)
    return broker.is_global and broker not in own_network


class Account:
    """Charges all that leaves or enters the site to the budget, and keeps the total on disk.

    `client` is the uplink. `output` is on `[broker]`, and its traffic includes the pipelines' input.
    """

    def __init__(
        self, settings: UplinkSettings, client: Client, output: Client, state: StateFolder, alarms: Alarms
    ) -> None:
        self._output, self._off_site = output, False
        self._client, self._state, self._alarms, self._tls = client, state, alarms, settings.tls
        self._budget = Budget(settings, time.time(), state.read("budget", SavedBudget), state.was_damaged("budget"))
        self._margin_bytes = SAVED_AHEAD_SHARE * self._budget.allowance.size_bytes
        self._charged_bytes = self._saved_bytes = self._unconfirmed_bytes = 0.0
        self._ticked_s, self._saved_s, self._saved_wall_s = time.monotonic(), float("-inf"), 0.0
        self._saving = asyncio.Lock()
        self._suspended = False

    @property
    def budget(self) -> Budget:
        """Up to date with all that has been sent and received."""
        total_bytes = self._total_bytes()
        self._budget.spend(total_bytes - self._charged_bytes)
        self._charged_bytes = total_bytes
        return self._budget

    def _total_bytes(self) -> float:
        total_bytes = traffic_bytes(self._client.traffic, self._tls)
        return total_bytes + (traffic_bytes(self._output.traffic, self._output.broker.tls) if self._off_site else 0)

    def cost_bytes(self, payload_bytes: float) -> float:
        """What it costs to send this much and to receive the reply."""
        return wire_bytes(payload_bytes + EXCHANGE_BYTES, EXCHANGE_TRANSFERS, self._tls)

    def affords(self, payload_bytes: int, priority: Priority) -> bool:
        budget = self.budget
        room_bytes = budget.unspent_bytes if priority == "result" else budget.room_bytes(priority == "important")
        return self.cost_bytes(payload_bytes) + self._unconfirmed_bytes <= room_bytes

    @asynccontextmanager
    async def spending(self, payload_bytes: int) -> AsyncIterator[None]:
        """Wraps an upload, which begins only once the total on disk covers it."""
        cost_bytes = self.cost_bytes(payload_bytes)
        self._unconfirmed_bytes += cost_bytes
        try:
            await self._save_ahead()
            yield
        finally:
            self._unconfirmed_bytes -= cost_bytes

    async def tick(self, promised_bytes: float) -> None:
        self._off_site = self._off_site or is_off_site(self._output.traffic)
        now_s, budget = time.monotonic(), self.budget
        budget.advance(now_s - self._ticked_s, time.time(), promised_bytes)
        self._ticked_s = now_s
        await self._save_ahead()
        self._alarms.set("budget", self._problem())
        if budget.exhausted != self._suspended:
            self._suspended = budget.exhausted
            if self._suspended:
                await self._client.stop()
            else:
                self._client.start()

    async def stop(self) -> None:
        async with self._saving:
            await self._save(0)

    def _problem(self) -> str | None:
        if self._budget.exhausted:
            rest = "; input and results still cross the link, because [broker] is not on site" * self._off_site
            return f"it is spent, so the uplink is closed until it renews{rest}"
        if self._budget.idle_bytes >= self._budget.allowance.size_bytes:
            need = f"{self._budget.idle_bytes / 1000:,.0f} kB each {self._budget.allowance.period}"
            return f"keepalives and status alone take {need}; raise it, or uplink.keepalive_s and status_interval_s"
        return None

    async def _save_ahead(self) -> None:
        async with self._saving:
            ahead_bytes = self._saved_bytes - self.budget.ledger.spent_bytes - self._unconfirmed_bytes
            age_s = time.monotonic() - self._saved_s
            # A jump is saved at once, or the next start would take it for time that the gateway was off.
            jumped = abs(self._budget.ledger.wall_s - self._saved_wall_s - age_s) > CLOCK_JUMP_S
            if not 0 <= ahead_bytes <= 2 * self._margin_bytes or age_s > SAVED_EVERY_S or jumped:
                await self._save(self._unconfirmed_bytes + self._margin_bytes)

    async def _save(self, margin_bytes: float) -> None:
        saved = self.budget.saved(margin_bytes)
        self._saved_bytes, self._saved_wall_s = saved.ledger.spent_bytes, saved.ledger.wall_s
        self._saved_s = time.monotonic()
        await asyncio.to_thread(self._state.write, "budget", saved)

    def status(self) -> BudgetStatus:
        budget, uncharged_bytes = self._budget, self._total_bytes() - self._charged_bytes
        spent_bytes, left_h = round(budget.ledger.spent_bytes + uncharged_bytes), round(budget.ledger.left_s / 3600, 1)
        return BudgetStatus(budget.allowance.size_bytes, budget.allowance.period, spent_bytes, left_h, budget.rationing)

    @property
    def rationing(self) -> bool:
        return self._budget.rationing
