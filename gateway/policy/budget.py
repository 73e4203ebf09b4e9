"""Spends a period's bytes on its least certain samples.

The best result comes from one confidence threshold for the whole period. So the budget keeps working out the threshold
that would use up exactly what is left, given the demand that is forecast for the rest of the period.
"""

import math

import msgspec
from msgspec.structs import replace

from gateway.mqtt.wire import Traffic
from gateway.policy.demand import Demand, SavedDemand, position
from gateway.policy.ledger import (
    CLOCK_JUMP_S,
    SECONDS,
    Ledger,
    advanced,
    estimated,
    if_clock_returned,
    opened,
    rescheduled,
    resumed,
)
from gateway.settings.broker import UplinkSettings
from gateway.settings.policy import Period

SEGMENT_BYTES = 1448
SEGMENT_OVERHEAD_BYTES = 78  # 52 of IP and TCP, and as much again for an acknowledgement of every second segment
TLS_RECORD_BYTES = 29
CONNECT_BYTES = 400
TLS_HANDSHAKE_BYTES = 7000
STATUS_BYTES = 1200

CONTROL_SHARE = 0.01  # kept for pushes and reconnections, beside the keepalives and status that are known to come
IMPORTANT_SHARE = 0.03  # kept for important samples, and released as the period ends
AUDIT_SHARE = 0.1
REVIEW_SHARE = 0.01  # a burst could spend everything between two ticks, so the cutoff is worked out again this often


class SavedBudget(msgspec.Struct, frozen=True):
    ledger: Ledger
    demand: SavedDemand
    period: Period
    billing_day: int


def wire_bytes(size_bytes: float, transfers: float, tls: bool) -> float:
    """What a carrier would count for this many bytes of MQTT, in this many reads and writes."""
    segments = size_bytes / SEGMENT_BYTES + transfers
    return size_bytes + segments * SEGMENT_OVERHEAD_BYTES + tls * TLS_RECORD_BYTES * (transfers + size_bytes / 16384)


def traffic_bytes(traffic: Traffic, tls: bool) -> float:
    packets_bytes = wire_bytes(traffic.sent_bytes + traffic.received_bytes, traffic.writes + traffic.reads, tls)
    return packets_bytes + traffic.connects * (CONNECT_BYTES + tls * TLS_HANDSHAKE_BYTES)


class Budget:
    """One period's allowance, and the confidence below which a sample may spend it. No I/O."""

    def __init__(
        self, settings: UplinkSettings, wall_s: float, saved: SavedBudget | None = None, lost: bool = False
    ) -> None:
        assert settings.budget is not None
        self.allowance, self._billing_day = settings.budget, settings.billing_day
        self._period_s = SECONDS[self.allowance.period]
        terms = self.allowance, self._billing_day, wall_s
        self.ledger = resumed(saved.ledger, *terms) if saved else estimated(*terms) if lost else opened(*terms)
        self._unjumped = saved.ledger if saved else None  # the ledger without the clock's jump, until its period ends
        if saved and (saved.period, saved.billing_day) != (self.allowance.period, self._billing_day):
            self.ledger, self._unjumped = rescheduled(saved.ledger, saved.period, *terms), None
        self._demand = Demand(self._period_s, self.allowance.size_bytes, saved.demand if saved else None)
        self._demand.advance(0, wall_s, self.ledger.left_s)
        pings = wire_bytes(4, 2, settings.tls) / (0.75 * settings.keepalive_s)
        self._idle_bytes_per_s = pings + STATUS_BYTES / max(settings.status_interval_s, 60)
        self._cutoff, self._promised_bytes, self._unreviewed_bytes = math.inf, 0.0, 0.0
        self._audit_credit_bytes = self._most_audit_credit_bytes = AUDIT_SHARE * self.allowance.size_bytes / 10

    @property
    def exhausted(self) -> bool:
        """Whether nothing is left, even for control messages."""
        return self.ledger.spent_bytes >= self.allowance.size_bytes

    @property
    def unspent_bytes(self) -> float:
        return self.allowance.size_bytes - self.ledger.spent_bytes

    @property
    def idle_bytes(self) -> float:
        """What keepalives and status take in a whole period."""
        return self._idle_bytes_per_s * self._period_s

    @property
    def rationing(self) -> bool:
        return self._cutoff != math.inf

    def saved(self, margin_bytes: float = 0) -> SavedBudget:
        ledger = replace(self.ledger, spent_bytes=self.ledger.spent_bytes + margin_bytes)
        return SavedBudget(ledger, self._demand.saved(), self.allowance.period, self._billing_day)

    def spend(self, size_bytes: float) -> None:
        self.ledger = replace(self.ledger, spent_bytes=self.ledger.spent_bytes + size_bytes)
        if unjumped := self._unjumped:
            self._unjumped = replace(unjumped, spent_bytes=unjumped.spent_bytes + size_bytes)

    def advance(self, elapsed_s: float, wall_s: float, promised_bytes: float = 0) -> None:
        """`promised_bytes` is what the samples already in the outbox will cost."""
        self._advance_ledger(elapsed_s, wall_s)
        self._demand.advance(elapsed_s, wall_s, self.ledger.left_s)
        self._promised_bytes = promised_bytes
        self._review()
        earned_bytes = AUDIT_SHARE * self.allowance.size_bytes * elapsed_s / self._period_s
        self._audit_credit_bytes = min(self._audit_credit_bytes + earned_bytes, self._most_audit_credit_bytes)

    def room_bytes(self, important: bool = False) -> float:
        """What samples may still use in this period."""
        size_bytes, left_s = self.allowance.size_bytes, self.ledger.left_s
        kept_bytes = CONTROL_SHARE * size_bytes + self._idle_bytes_per_s * left_s
        if not important:
            kept_bytes += IMPORTANT_SHARE * size_bytes * left_s / self._period_s
        return max(0.0, size_bytes - self.ledger.spent_bytes - kept_bytes)

    def admits(self, confidence: float, size_bytes: float, important: bool = False) -> bool:
        """Whether an uncertain sample is worth its bytes. Ask once for each, since this also learns the demand."""
        self._demand.add(0 if important else confidence, size_bytes)
        admitted = size_bytes <= self.room_bytes(important) and (important or position(confidence) < self._cutoff)
        self._unreviewed_bytes += admitted * size_bytes
        if self._unreviewed_bytes > REVIEW_SHARE * self.allowance.size_bytes:
            self._review()
        return admitted

    def admits_audit(self, size_bytes: float) -> bool:
        """It ignores confidence, so that the audits stay a random sample."""
        if self._audit_credit_bytes <= 0 or size_bytes > self.room_bytes():
            return False
        self._audit_credit_bytes -= size_bytes
        self._demand.add(0, size_bytes)
        return True

    def _advance_ledger(self, elapsed_s: float, wall_s: float) -> None:
        jump_s = wall_s - self.ledger.wall_s - elapsed_s
        unjumped = self._unjumped or (self.ledger if jump_s > CLOCK_JUMP_S else None)
        self.ledger = advanced(self.ledger, self.allowance, self._billing_day, elapsed_s, wall_s)
        self._unjumped = None
        if unjumped and elapsed_s < unjumped.left_s:
            self._unjumped = replace(unjumped, left_s=unjumped.left_s - elapsed_s, wall_s=unjumped.wall_s + elapsed_s)
            if jump_s < -CLOCK_JUMP_S:
                self.ledger = if_clock_returned(self.ledger, self._unjumped)

    def _review(self) -> None:
        free_bytes, self._unreviewed_bytes = self.room_bytes() - self._promised_bytes, 0
        self._cutoff = self._demand.cutoff(free_bytes, self.ledger.wall_s, self.ledger.left_s)
