"""Which samples make way in a full outbox."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from heapq import merge

from gateway.offload.outbox import Outbox
from gateway.offload.row import Row


class Room:
    """The oldest ordinary samples go, for one that is important or forwarded, or whose pipeline holds far less."""

    evict: Callable[[Row], object]  # gives a row its final result

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._ordinary: defaultdict[str, OrderedDict[str, Row]] = defaultdict(OrderedDict)  # by pipeline and key
        self._leaving_rows = self._leaving_bytes = 0  # they stay in the outbox until the broker has their results

    def entered(self, row: Row) -> None:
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

    def make(self, pipeline: str, size_bytes: int, important: bool) -> bool:
        """Whether there is now room for one more. None makes way in vain."""
        if self._outbox.has_room(size_bytes):
            return True
        hog = self._outbox.crowding_out(pipeline)
        if not (important or hog) or size_bytes > self._outbox.settings.max_bytes:
            return False
        oldest = self._oldest(None if important else hog)
        victims: list[Row] = []
        freed_bytes = self._leaving_bytes
        while not self._outbox.has_room(size_bytes - freed_bytes, rows=1 - self._leaving_rows - len(victims)):
            if (row := next(oldest, None)) is None:
                return False
            victims.append(row)
            freed_bytes += row.size_bytes
        for row in victims:
            self.evict(row)
        return True

    def _oldest(self, pipeline: str | None) -> Iterator[Row]:
        chosen = [rows.values() for name, rows in self._ordinary.items() if pipeline in (None, name)]
        return iter(merge(*chosen, key=lambda row: row.born_s))
