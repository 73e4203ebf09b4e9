"""What people are to be told. It waits in the database, so a restart or a failing service loses none of it."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice, zip_longest

from offramp.hub.fleet import SILENT, Fleet, StoredPeer
from offramp.hub.settings import NotifySettings

SUMMARY_LINES = 12
MOST_SUBJECTS = 100  # of one sender; any more share one row
LONGEST_TITLE = 150
LONGEST_BODY = 400


@dataclass(frozen=True)
class Notice:
    """One thing to tell: an alert, or an alarm that has come or gone."""

    sender: str  # the id of the gateway or worker
    name: str  # the alert's label, or the alarm's name
    title: str
    body: str
    alert: int | None = None
    source: str | None = None

    @property
    def subject(self) -> str:
        """Notices with the same subject share a cooldown."""
        return json.dumps([self.sender, self.source, self.name[:LONGEST_TITLE]])

    def is_for(self, settings: NotifySettings) -> bool:
        names = settings.alarms if self.alert is None else settings.labels
        return _matches(self.sender, settings.gateways) and _matches(self.name, names)


def _matches(text: str, patterns: Iterable[str]) -> bool:
    return any(text == pattern or fnmatchcase(text.casefold(), pattern.casefold()) for pattern in patterns)


def one_line(text: str, length: int) -> str:
    """A gateway's text goes into headers and terminals, where a control character would be a command."""
    return "".join(character if character.isprintable() else " " for character in text[:length])


def _local_time(at_s: float) -> str:
    return time.strftime("%H:%M:%S %Z on %d %b", time.localtime(at_s))


def alert_notice(alert: sqlite3.Row) -> Notice:
    gateway, label, source = alert["gateway"], alert["label"], alert["source"]
    sure = "" if alert["confidence"] is None else f", {alert['confidence']:.0%} sure"
    body = f"Seen at {_local_time(alert['at_s'])}{sure}." + " The alert came late." * alert["late"]
    return Notice(
        gateway, label, f"{label} at {source or alert['pipeline']} ({gateway})", body, alert["number"], source
    )


class AlarmWatch:
    """Finds each problem that has lasted long enough to tell of, and each of those that has gone."""

    def __init__(self, fleet: Fleet, after_s: float) -> None:
        self._fleet, self._after_s = fleet, after_s
        self._since_s: dict[tuple[str, str, str], float] = {}  # by role, id and problem

    def notices(self, peers: Iterable[StoredPeer], now_s: float) -> list[Notice]:
        notices, running_s = [], time.monotonic()
        before, self._since_s = self._since_s, {}
        for peer in peers:
            problems = peer.problems(now_s)
            for name, text in problems.items():
                if name not in peer.notified and (peer.online or name == SILENT):
                    key = peer.role, peer.id, name
                    self._since_s[key] = before.get(key, running_s)
                    if running_s - self._since_s[key] >= self._after_s:
                        self._fleet.to_change(peer.role, peer.id).notified.append(name)
                        notices.append(_raised(peer, name, text))
            for name in [name for name in peer.notified if name not in problems]:
                self._fleet.to_change(peer.role, peer.id).notified.remove(name)
                title = f"{peer.id} is back" if name == SILENT else f"{peer.id}: alarm cleared: {name}"
                notices.append(Notice(peer.id, name, title, f"Since {_local_time(now_s)}."))
        return notices


def _raised(peer: StoredPeer, name: str, text: str) -> Notice:
    if name == SILENT:
        heard = f"was last heard at {_local_time(peer.heard_s)}" if peer.heard_s else "has not been heard by the hub"
        body = f"The {peer.role} {heard}. Check its power and its link."
        return Notice(peer.id, name, f"{peer.id} is silent", body)
    return Notice(peer.id, name, f"{peer.id}: alarm: {name}", text or name)


def queue(db: sqlite3.Connection, notice: Notice, destinations: dict[str, NotifySettings]) -> None:
    """A subject has one row, so an outage of any length needs little space."""
    text = one_line(notice.title, LONGEST_TITLE), one_line(notice.body, LONGEST_BODY)
    held = "SELECT count(*) FROM notices WHERE destination = ? AND sender = ? AND subject != ?"
    for destination in (name for name, settings in destinations.items() if notice.is_for(settings)):
        has_room = db.execute(held, (destination, notice.sender, notice.subject)).fetchone()[0] < MOST_SUBJECTS
        db.execute(
            "INSERT INTO notices VALUES (?, ?, ?, ?, ?, ?, 1, 0) ON CONFLICT (destination, subject) DO UPDATE "
            "SET title = excluded.title, body = excluded.body, alert = excluded.alert, waiting = waiting + 1",
            (destination, notice.subject if has_room else notice.sender, notice.sender, *text, notice.alert),
        )


def due(db: sqlite3.Connection, destination: str, cooldown_s: float, now_s: float, most: int) -> list[sqlite3.Row]:
    """The subjects that have news and are past their cooldown. A clock that was set back holds none up."""
    return db.execute(
        "SELECT * FROM notices WHERE destination = ? AND waiting > 0 AND abs(? - sent_s) >= ? LIMIT ?",
        (destination, now_s, cooldown_s, most),
    ).fetchall()


def mark_sent(db: sqlite3.Connection, rows: Sequence[sqlite3.Row], now_s: float) -> None:
    db.executemany(
        "UPDATE notices SET waiting = waiting - ?, sent_s = ? WHERE destination = ? AND subject = ?",
        [(row["waiting"], now_s, row["destination"], row["subject"]) for row in rows],
    )


def drop_finished(db: sqlite3.Connection, destinations: dict[str, NotifySettings], now_s: float) -> None:
    """Subjects whose cooldown is over, and all that waits for a destination that has left the settings."""
    for (name,) in db.execute("SELECT DISTINCT destination FROM notices").fetchall():
        if settings := destinations.get(name):
            finished = "DELETE FROM notices WHERE destination = ? AND waiting = 0 AND sent_s < ?"
            db.execute(finished, (name, now_s - settings.cooldown_s))
        else:
            db.execute("DELETE FROM notices WHERE destination = ?", (name,))


def text_of(rows: Sequence[sqlite3.Row]) -> tuple[str, str]:
    """The title and the body of one message about all these subjects."""
    if len(rows) == 1:
        (row,) = rows
        return row["title"], row["body"] + f" This is the latest of {row['waiting']:,}." * (row["waiting"] > 1)
    alerts = sum(row["waiting"] for row in rows if row["alert"] is not None)
    alarms = sum(row["alert"] is None for row in rows)
    counts = [f"{n:,} {what}{'s' * (n > 1)}" for n, what in ((alerts, "alert"), (alarms, "alarm change")) if n]
    # Senders take turns, so that one gateway's flood does not push the others' lines out.
    by_sender = defaultdict(list)
    for row in rows:
        by_sender[row["sender"]].append(row)
    in_turns = (row for turn in zip_longest(*by_sender.values()) for row in turn if row)
    shown = list(islice(in_turns, SUMMARY_LINES))
    lines = [row["title"] + f" ({row['waiting']:,} times)" * (row["waiting"] > 1) for row in shown]
    if len(rows) > len(shown):
        lines.append(f"and {len(rows) - len(shown):,} more; see the hub")
    senders = rows[0]["sender"] if len(by_sender) == 1 else f"{len(by_sender):,} machines"
    return f"{' and '.join(counts)} from {senders}", "\n".join(lines)
