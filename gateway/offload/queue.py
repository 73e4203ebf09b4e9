"""Which sample goes next to one cloud model, and how many requests its workers may have open. No I/O."""

from collections import OrderedDict

from gateway.mqtt.outage import jittered
from gateway.mqtt.requests import new_token
from gateway.offload.row import Row

BACKLOG_SHARE = 0.1  # of the bytes sent, at least
FIRST_WINDOW = 16
LARGEST_WINDOW = 256  # well under the 1,000 messages past which Mosquitto drops them
FIRST_PROBE_S = 0.5
LONGEST_PROBE_S = 15
TRUSTED_FOR_S = 60
PAUSE_AFTER_WRONG_S = 0.5


class CloudQueue:
    """The samples that wait for one cloud model. Live ones go first.

    The window of open requests grows with each reply, and halves at a sign of overload.
    """

    def __init__(self) -> None:
        self.live: OrderedDict[str, Row] = OrderedDict()
        self.backlog: OrderedDict[str, Row] = OrderedDict()
        self.probe_token = new_token()
        self.open_requests = 0
        self.absent = False  # no worker answers, so only probes are sent
        self.heard_s = self.answered_s = self.resume_s = self._halved_s = float("-inf")
        self._window: float = FIRST_WINDOW
        self._probe_s = FIRST_PROBE_S
        self._backlog_credit_bytes = 0.0

    def __len__(self) -> int:
        return len(self.live) + len(self.backlog)

    def put(self, row: Row, first: bool = False) -> None:
        rows = self.backlog if row.late else self.live
        rows[row.key] = row
        if first:
            rows.move_to_end(row.key, last=False)

    def discard(self, row: Row) -> None:
        self.live.pop(row.key, None)
        self.backlog.pop(row.key, None)

    def take(self, now_s: float) -> Row | None:
        if self.absent or now_s < self.resume_s or self.open_requests >= self._window or not self:
            return None
        if not (self.live and self.backlog):
            return (self.live or self.backlog).popitem(last=False)[1]
        if self._backlog_credit_bytes > 0:
            row = self.backlog.popitem(last=False)[1]
            self._backlog_credit_bytes -= row.size_bytes
        else:
            row = self.live.popitem(last=False)[1]
            self._backlog_credit_bytes += row.size_bytes * BACKLOG_SHARE / (1 - BACKLOG_SHARE)
        return row

    def demote(self, born_before_s: float) -> list[Row]:
        """Move live samples that have waited too long to the backlog, and return them."""
        stale = [row for row in self.live.values() if row.born_s < born_before_s]
        for row in stale:
            del self.live[row.key]
            row.late = True
            self.put(row, first=row.important)
        return stale

    def should_probe(self, now_s: float) -> bool:
        if not (self.absent and self and now_s >= self.resume_s):
            return False
        self._probe_s = min(2 * self._probe_s, LONGEST_PROBE_S)
        self.resume_s = now_s + jittered(self._probe_s)
        return True

    def absence_alarm(self, model: str) -> tuple[str | None, str]:
        """The alarm's problem, if samples wait and no worker answers, and its note."""
        problem = f"No worker serves {model}. Start one with `offramp worker`, or correct cloud_model."
        count = "1 sample is" if len(self) == 1 else f"{len(self):,} samples are"
        return problem if self.absent and self else None, f" {count} waiting safely."

    def heard(self, now_s: float) -> None:
        if self.absent:
            self.absent, self.resume_s, self._probe_s = False, now_s, FIRST_PROBE_S
        self.heard_s = now_s

    def answered_wrongly(self, now_s: float, again: bool) -> None:
        """A worker with other labels replied. A pause lets a slower worker with the right labels answer.

        `again` says that no worker has answered well since this sample's last such reply.
        """
        if again or now_s - self.answered_s > TRUSTED_FOR_S:
            self.resume_s = max(self.resume_s, now_s + PAUSE_AFTER_WRONG_S)

    def answered(self, now_s: float) -> None:
        self.answered_s = now_s
        if self.open_requests + 1 >= self._window:
            self._window = min(self._window + 4 / self._window, LARGEST_WINDOW)

    def overloaded(self, now_s: float, wait_s: float = 0) -> None:
        self.resume_s = max(self.resume_s, now_s + jittered(2 * wait_s))
        if now_s - self._halved_s > 1:  # one burst of trouble counts once
            self._window, self._halved_s = max(self._window / 2, 1), now_s

    def unheard(self, now_s: float) -> None:
        if not self.absent:
            self.absent, self.resume_s = True, now_s + jittered(self._probe_s)
