"""Deletes what has passed a limit on age or size."""

import sqlite3

from offramp.hub.settings import Limits

DAY_S = 86400
ROWS_AT_ONCE = 200  # so that one transaction is short
# Within one gateway, what goes first. Samples that a person has checked go last.
FIRST_TO_GO = {"alerts": "at_s", "history": "number", "samples": "labelled_s, number"}


def trim(db: sqlite3.Connection, table: str, limits: Limits, now_s: float) -> bool:
    """Returns whether there is more to delete. The gateway that holds most makes room, so a flood costs no other."""
    expired = f"DELETE FROM {table} WHERE number IN (SELECT number FROM {table} WHERE received_s < ? LIMIT ?)"
    if db.execute(expired, (now_s - limits.max_age_days * DAY_S, ROWS_AT_ONCE)).rowcount == ROWS_AT_ONCE:
        return True
    held = dict(db.execute("SELECT gateway, size_bytes FROM usage WHERE kind = ?", (table,)).fetchall())
    excess_bytes = sum(held.values()) - limits.max_bytes
    first = f"SELECT number, size_bytes FROM {table} WHERE gateway = ? ORDER BY {FIRST_TO_GO[table]} LIMIT 1"
    for _ in range(ROWS_AT_ONCE):
        if excess_bytes <= 0:
            return False
        gateway = max(held, key=held.__getitem__)
        number, size_bytes = db.execute(first, (gateway,)).fetchone()
        db.execute(f"DELETE FROM {table} WHERE number = ?", (number,))
        held[gateway] -= size_bytes
        excess_bytes -= size_bytes
    return True
