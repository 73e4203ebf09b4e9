"""What the hub knows of each gateway and worker, from their statuses."""

import sqlite3
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

import msgspec

from gateway.fleet.report import Report
from offramp.hub.database import ROW_BYTES

MAX_STATUS_BYTES = 256_000
MOST_ALARMS = 50  # of one peer
LOW_BATTERY_PERCENT = 15
HISTORY_EVERY_S = 600  # and at each change of a model, a plan or an alarm
REFUSAL_SHOWN_S = 3600
SILENT = "silent"

Role = Literal["gateway", "worker", "hub"]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Battery(msgspec.Struct, frozen=True):
    percent: Annotated[float, msgspec.Meta(ge=0, le=1000)]
    plugged: bool | None = None


class ReportedBudget(msgspec.Struct, frozen=True):
    bytes: Count
    spent_bytes: Count
    period: str = ""


class ReportedPipeline(msgspec.Struct, frozen=True):
    model: str = ""
    plan: str = ""
    why: str | None = None
    samples: Count = 0
    errors: Count = 0
    offloaded: Count = 0
    sent_bytes: Count = 0
    cameras: dict[str, object] = {}


class PeerStatus(msgspec.Struct, frozen=True):
    """The part of a gateway's or a worker's status that the hub uses."""

    online: bool = False
    version: str = ""  # empty in a last will
    alarms: dict[str, str] = {}
    config_version: Count = 0
    fleet: Report = msgspec.field(default_factory=Report)
    battery: Battery | None = None
    budget: ReportedBudget | None = None
    outbox: Count = 0
    pipelines: dict[str, ReportedPipeline] = {}
    models: dict[str, str] = {}
    answered: Count = 0

    @property
    def headline(self) -> object:
        return self.online, sorted(self.alarms), [(each.model, each.plan) for each in self.pipelines.values()]

    @property
    def cameras(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.pipelines.values() for name in each.cameras))

    @property
    def samples(self) -> int:
        return sum(each.samples for each in self.pipelines.values())


def decode_status(payload: bytes) -> PeerStatus:
    """It keeps nothing that has no fixed type, because such a value may be nested too deeply to be saved."""
    status = msgspec.json.decode(payload, type=PeerStatus)
    status.fleet.limits.clear()
    for pipeline in status.pipelines.values():
        pipeline.cameras.update(dict.fromkeys(pipeline.cameras))  # only their names are kept
    return status


class StoredPeer(msgspec.Struct):
    """A gateway, a worker or the hub itself, as the database stores it."""

    role: Role
    id: str
    status: PeerStatus = msgspec.field(default_factory=PeerStatus)
    heard_s: float = 0
    unanswered: bool = False  # its retained status says online, but it did not answer a roll call
    refusal: tuple[float, str] | None = None  # when and why the hub last refused one of its messages
    notified: list[str] = []  # the problems that people have been told of
    recorded_s: float = 0  # when its status last went into the history

    @property
    def online(self) -> bool:
        return self.status.online and not self.unanswered

    def problems(self, now_s: float) -> dict[str, str]:
        """Its own alarms, and those that only the hub can see."""
        problems, battery = {}, self.status.battery
        if not self.online:
            problems[SILENT] = "it does not answer; check its power and its link"
        if battery and battery.percent <= LOW_BATTERY_PERCENT and not battery.plugged:
            problems["battery"] = f"it is at {battery.percent:.0f}%"
        if self.refusal and now_s - self.refusal[0] < REFUSAL_SHOWN_S:
            problems["messages"] = self.refusal[1]
        return problems | dict(islice(self.status.alarms.items(), MOST_ALARMS))


class Fleet:
    """Every peer, in memory. It collects changes until `changes` hands them over for saving."""

    def __init__(self, saved: list[StoredPeer]) -> None:
        self.peers = {(peer.role, peer.id): peer for peer in saved}
        self._changed: set[tuple[Role, str]] = set()
        self._history: list[tuple[str, PeerStatus, float]] = []

    def __iter__(self) -> Iterator[StoredPeer]:
        return iter(self.peers.values())

    def to_change(self, role: Role, id: str) -> StoredPeer:
        """The peer, which will be saved again."""
        self._changed.add((role, id))
        return self.peers.setdefault((role, id), StoredPeer(role, id))

    def forget(self, role: Role, id: str) -> None:
        self._changed.add((role, id))
        self.peers.pop((role, id), None)

    def hear(self, role: Role, id: str, status: PeerStatus, retained: bool, now_s: float) -> None:
        peer = self.to_change(role, id)
        before = peer.status
        if not status.online and not status.version:  # a last will has no details, so the last known stay
            status = msgspec.structs.replace(before, online=False)
        if retained and status == before and (peer.heard_s or peer.recorded_s):
            return
        restarted = status.samples < before.samples
        if restarted:
            self._history.append((id, before, peer.heard_s))  # its last counts, before they began again
        peer.status, peer.unanswered = status, False
        if status.online or not retained:  # the broker does not say how long it has kept a last will
            peer.heard_s = now_s
        is_news = restarted or status.headline != before.headline or now_s - peer.recorded_s >= HISTORY_EVERY_S
        if role == "gateway" and is_news:
            peer.recorded_s = now_s
            self._history.append((id, status, now_s))

    def hear_alert(self, id: str, at_s: float) -> None:
        """`at_s` is the alert's own time, because it may have waited at the broker since the gateway went."""
        if (peer := self.peers.get(("gateway", id))) and at_s > peer.heard_s:
            self.to_change("gateway", id).heard_s = at_s

    def changes(self) -> "UnsavedChanges":
        peers = {key: msgspec.json.encode(self.peers[key]) if key in self.peers else None for key in self._changed}
        changes, self._changed, self._history = UnsavedChanges(peers, self._history), set(), []
        return changes


class UnsavedChanges(msgspec.Struct, frozen=True):
    """What the database lacks of the fleet."""

    peers: dict[tuple[Role, str], bytes | None]  # None: it is forgotten
    history: list[tuple[str, PeerStatus, float]]

    def save(self, db: sqlite3.Connection) -> None:
        for key, peer in self.peers.items():
            if peer:
                db.execute("REPLACE INTO peers VALUES (?, ?, ?)", (*key, peer))
            else:
                db.execute("DELETE FROM peers WHERE role = ? AND id = ?", key)
        for id, status, received_s in self.history:
            text = msgspec.json.encode(status)
            db.execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?)", (id, text, received_s, len(text) + ROW_BYTES))


def saved_peers(db: sqlite3.Connection) -> list[StoredPeer]:
    return [msgspec.json.decode(peer, type=StoredPeer) for (peer,) in db.execute("SELECT peer FROM peers")]
