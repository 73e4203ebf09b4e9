"""Who is in the fleet: from retained status, from a roll call, and from the index."""

import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gateway.errors import OfframpError
from gateway.fleet.push import ALL, FleetTopics, single, targets_of
from gateway.fleet.report import Report
from gateway.mqtt.connection import Delivery
from gateway.mqtt.topics import Topics
from gateway.process.lifetime import until
from gateway.settings.daemon import Brokers
from offramp.channel import Channel, open_channel
from offramp.fleet.index import Index, unpack_index

ECHO_PATIENCE_S = 10
ROLL_CALL_S = 3  # long enough for a gateway on a satellite link


class _Pipeline(msgspec.Struct, frozen=True):
    model: str = ""
    plan: str = ""
    samples: int = 0
    offloaded: int = 0


class StatusSummary(msgspec.Struct, frozen=True):
    """The part of a status that the operator's commands rely on."""

    online: bool = False
    fleet: Report = msgspec.field(default_factory=Report)
    pipelines: dict[str, _Pipeline] = {}
    alarms: dict[str, str] = {}

    @property
    def samples(self) -> int:
        return sum(pipeline.samples for pipeline in self.pipelines.values())


@dataclass(frozen=True)
class Peer:
    """A gateway or a worker, as last heard of."""

    known: StatusSummary = field(default_factory=StatusSummary)
    status: dict[str, Any] = field(default_factory=dict)
    answered: bool = False  # whether it published just now: a retained status can outlive its sender


class Roster:
    """The gateways and workers on a broker, and the index that goes with them."""

    channel: Channel

    def __init__(self, root: str, target: str) -> None:
        self.root, self.target, self.topics = root, target, FleetTopics(root)
        self.gateways: dict[str, Peer] = {}
        self.workers: dict[str, Peer] = {}
        self.index = Index(writer=secrets.token_hex(4))
        self._own_uses: dict[str, Mapping[str, int]] = {}
        self._had_retained_status = False

    @property
    def members(self) -> dict[str, Peer]:
        """The gateways that the target reaches."""
        peers = sorted(self.gateways.items())
        return {id: peer for id, peer in peers if self.target in targets_of(id, peer.known.fleet.groups)}

    @property
    def retained(self) -> bytes:
        """The target's push, as the broker holds it."""
        return self.channel.latest.get(self.topics.push(self.target), b"")

    def receive(self, delivery: Delivery) -> None:
        role, _, rest = delivery.topic.removeprefix(f"{self.root}/").partition("/")
        if delivery.topic == self.topics.index:
            self._take_index(unpack_index(delivery.payload))
        if role == "fleet":
            return
        peers, id = self.gateways if role == "gateway" else self.workers, rest.removesuffix("/status")
        try:
            status = msgspec.json.decode(delivery.payload, type=dict[str, Any])
            peers[id] = Peer(msgspec.convert(status, StatusSummary), status, not delivery.retained)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return  # a cleared status, or another program's message
        self._had_retained_status |= delivery.retained and role == "gateway"

    async def call(self, wait_for_all: bool) -> None:
        """Retained messages come ahead of the call's own echo. Where none of them is a status, it waits for answers."""
        channel, began_s = self.channel, time.monotonic()
        await channel.publish(self.topics.call, self.target.encode(), retain=False)
        if not await until(lambda: self.topics.call in channel.latest, ECHO_PATIENCE_S):
            raise OfframpError(f"{self.topics.call}: the broker does not pass it on; check this login's rights")

        def is_complete() -> bool:
            peers = [*self.members.values(), *self.workers.values()]
            all_answered = all(peer.answered or not peer.known.online for peer in peers)
            return self._had_retained_status and bool(self.members) and (all_answered or not wait_for_all)

        await until(is_complete, ROLL_CALL_S + 2 * (time.monotonic() - began_s))
        for id, groups in self.index.gateways.items():
            self.gateways.setdefault(id, Peer(StatusSummary(fleet=Report(groups))))

    def use(self, holder: str, sizes: Mapping[str, int]) -> None:
        """Note which bundles a topic or a target needs on the broker, in place of those that it did."""
        self._own_uses[holder] = sizes
        self.index.sizes |= sizes
        self.index.uses[holder] = list(sizes)
        if not sizes:
            del self.index.uses[holder]

    def _take_index(self, index: Index) -> None:
        """Another operator may be at work, on another target."""
        if index.writer != self.index.writer:
            index.writer, index.version = self.index.writer, max(index.version, self.index.version)
            self.index = index
            for holder, sizes in self._own_uses.items():
                self.use(holder, sizes)

    async def save_index(self) -> None:
        self.index.gateways |= {id: peer.known.fleet.groups for id, peer in self.gateways.items() if peer.status}
        await self.channel.publish(self.topics.index, self.index.pack())


@asynccontextmanager
async def open_roster(brokers: Brokers, target: str, with_workers: bool = False) -> AsyncIterator[Roster]:
    """On the uplink's broker. Only with workers does it wait until every status is fresh."""
    roster, topics = Roster(brokers.root, target), Topics(brokers.root)
    fleet = roster.topics
    id = target.removeprefix(single("")) if target.startswith(single("")) else "+"
    workers: Sequence[str] = [topics.worker_status("+")] if with_workers and target == ALL else []
    filters = [topics.status(id), *workers, fleet.index, fleet.push(target), fleet.previous(target), fleet.call]
    async with open_channel(brokers.uplink, filters, roster.receive) as roster.channel:
        await roster.call(wait_for_all=with_workers)
        yield roster
