"""Which samples are evicted from a full outbox."""

from collections import OrderedDict, defaultdict
from heapq import merge

from gateway.offload.outbox import Outbox
from gateway.offload.row import Row


class Eviction:
    """Picks the oldest ordinary samples, for one that is important or whose pipeline holds far less."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._ordinary: defaultdict[str, OrderedDict[str, Row]] = defaultdict(OrderedDict)  # by pipeline and key
        self._leaving_rows = self._leaving_bytes = 0  # they stay in the outbox until the broker has their results

    def add(self, row: Row) -> None:
        if not row.important:
            self._ordinary[row.pipeline][row.key] = row

    def protect(self, row: Row) -> None:
        self._ordinary[row.pipeline].pop(row.key, None)

    def leaving(self, row: Row) -> None:
        self.protect(row)
        self._leaving_rows += 1
        self._leaving_bytes += row.size_bytes

    def left(self, row: Row) -> None:
        self._leaving_rows -= 1
        self._leaving_bytes -= row.size_bytes

    def victims(self, pipeline: str, size_bytes: int, important: bool) -> list[Row] | None:
        """Those that must go to make room for one more row. None if that cannot free enough."""
        if self._outbox.has_room(size_bytes):
            return []
        largest = self._outbox.crowding_out(pipeline)
        if not (important or largest) or size_bytes > self._outbox.settings.max_bytes:
            return None
        candidates = [rows.values() for name, rows in self._ordinary.items() if important or name == largest]
        oldest = iter(merge(*candidates, key=lambda row: row.born_s))
        victims: list[Row] = []
        freed_bytes = self._leaving_bytes
        while not self._outbox.has_room(size_bytes - freed_bytes, rows=1 - self._leaving_rows - len(victims)):
            if (row := next(oldest, None)) is None:
                return None
            victims.append(row)
            freed_bytes += row.size_bytes
        return victims
