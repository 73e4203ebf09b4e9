"""Alerts: one row for each event, however often and in whichever order its start and its end arrive."""

import sqlite3
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from offramp.hub.database import ROW_BYTES

MAX_ALERT_BYTES = 2_000_000  # the most that a gateway sends by default
LONGEST_TEXT = 300
LONGEST_DELAY_S = 365 * 86400  # an older start is from a clock that was never set
JPEG_SIGNATURE = b"\xff\xd8\xff"

Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Alert(msgspec.Struct, frozen=True):
    """The message. Its `gateway` is not read: only the topic, which the broker checks, says who sent it."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_TEXT)]
    phase: Literal["start", "end"]
    label: str
    start: Time
    end: Time | None = None
    source: str = ""
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    decided_by: str = ""
    late: bool = False
    picture: object = None

    def jpeg(self) -> bytes:
        """Empty unless it is a JPEG. A bad picture does not cost the alert."""
        with suppress(ValueError):
            if isinstance(self.picture, str) and (picture := b64decode(self.picture)).startswith(JPEG_SIGNATURE):
                return picture
        return b""


decode_alert = msgspec.json.Decoder(Alert).decode


def store_alert(db: sqlite3.Connection, gateway: str, pipeline: str, alert: Alert, now_s: float) -> sqlite3.Row | None:
    """Returns the event's row if this is the first message about it."""
    start_s, key = alert.start.timestamp(), (gateway, pipeline[:LONGEST_TEXT], alert.id)
    at_s = start_s if now_s - LONGEST_DELAY_S < start_s < now_s else now_s  # a wrong clock must not pin or hide it
    lasted_s = max(0, alert.end.timestamp() - start_s) if alert.end else None
    source, label, decided_by = (text[:LONGEST_TEXT] for text in (alert.source, alert.label, alert.decided_by))
    is_new = db.execute(
        "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (*key, source, label, alert.confidence, decided_by, alert.late, at_s, lasted_s, now_s, ROW_BYTES),
    ).rowcount
    row = db.execute("SELECT * FROM alerts WHERE gateway = ? AND pipeline = ? AND id = ?", key).fetchone()
    ends = lasted_s is not None and row["lasted_s"] is None
    if ends:
        db.execute("UPDATE alerts SET lasted_s = ? WHERE number = ?", (lasted_s, row["number"]))
    if (ends or row["size_bytes"] == ROW_BYTES) and (jpeg := alert.jpeg()):  # the end has the best picture
        db.execute("REPLACE INTO pictures VALUES (?, ?)", (row["number"], jpeg))
        db.execute("UPDATE alerts SET size_bytes = ? WHERE number = ?", (ROW_BYTES + len(jpeg), row["number"]))
    return row if is_new else None


@dataclass(frozen=True)
class Search:
    """Which alerts to list. An empty field matches all."""

    gateway: str = ""
    source: str = ""
    label: str = ""
    from_s: float | None = None
    to_s: float | None = None
    older_than: int | None = None  # the number of the last alert on the page before


def find_alerts(db: sqlite3.Connection, search: Search, most: int) -> list[sqlite3.Row]:
    """The newest first."""
    conditions = {
        "gateway = ?": search.gateway,
        "source = ?": search.source,
        "label = ?": search.label,
        "at_s >= ?": search.from_s,
        "at_s < ?": search.to_s,
        "(at_s, number) < (SELECT at_s, number FROM alerts WHERE number = ?)": search.older_than,
    }
    used = {condition: value for condition, value in conditions.items() if value not in ("", None)}
    return db.execute(
        f"SELECT *, size_bytes > {ROW_BYTES} AS has_picture FROM alerts WHERE {' AND '.join(used) or 'TRUE'} "
        "ORDER BY at_s DESC, number DESC LIMIT ?",
        (*used.values(), most),
    ).fetchall()


def choices(db: sqlite3.Connection, column: Literal["gateway", "source", "label"], most: int) -> list[str]:
    """The column's different values. Each is one step in its index, where DISTINCT would read every alert."""
    query = f"""WITH RECURSIVE found (value) AS (
        SELECT '' UNION ALL SELECT (SELECT min({column}) FROM alerts WHERE {column} > value) FROM found
        WHERE value IS NOT NULL LIMIT ?
    ) SELECT value FROM found WHERE value > '' """
    return [value for (value,) in db.execute(query, (most + 1,))]


def picture_of(db: sqlite3.Connection, number: int) -> bytes | None:
    row = db.execute("SELECT jpeg FROM pictures WHERE alert = ?", (number,)).fetchone()
    return row["jpeg"] if row else None
