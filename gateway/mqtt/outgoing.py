"""The messages that a client has been given and the broker has not confirmed. No I/O."""

import asyncio
from collections import OrderedDict, deque
from dataclasses import dataclass

# An upload is overdue when it is slower than this. The figure halves after each such cut, so any link gets through.
ASSUMED_BYTES_PER_S = 16_000
SLOWEST_BYTES_PER_S = 250
# Some brokers refuse a message by hanging up. One that is sent alone and has that effect this often is given up.
HANG_UPS_THAT_REFUSE = 3


@dataclass(frozen=True, slots=True)
class Receipt:
    refusal: str | None = None
    too_large: bool = False  # or may be, where the broker hung up without saying why
    heard: bool = True  # False: the broker says that nobody subscribes. True proves nothing.


@dataclass(slots=True)
class Publication:
    topic: str
    payload: bytes
    retain: bool
    receipt: asyncio.Future[Receipt]
    id: str | None = None
    hang_ups: int = 0

    def settle(self, receipt: Receipt) -> None:
        if not self.receipt.done():
            self.receipt.set_result(receipt)


class Outgoing:
    """A client's queue of messages. Topics take turns, so a flood of one pipeline's results delays no other's."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[str, deque[Publication]] = OrderedDict()
        self._again: deque[Publication] = deque()  # unconfirmed when a connection ended; these go first
        self._in_flight: dict[int, Publication] = {}
        self._count = 0
        self._oldest_since_s = 0.0
        self._bytes_per_s: float = ASSUMED_BYTES_PER_S
        self.to_send_singly = 0  # how many of the next publications go one at a time

    def __len__(self) -> int:
        return self._count

    def put(self, publication: Publication) -> None:
        self._waiting.setdefault(publication.topic, deque()).append(publication)
        self._count += 1

    def peek(self, window: int) -> Publication | None:
        """The next to go, if the window has room."""
        if len(self._in_flight) >= (1 if self.to_send_singly else window):
            return None
        publications = self._again or next(iter(self._waiting.values()), self._again)
        return publications[0] if publications else None

    def sent(self, packet_id: int, now_s: float) -> None:
        if not self._in_flight:
            self._oldest_since_s = now_s
        self._in_flight[packet_id] = self._pop()

    def skip(self, receipt: Receipt) -> None:
        self._settle(self._pop(), receipt)

    def confirmed(self, packet_id: int, receipt: Receipt, now_s: float) -> None:
        if packet_id not in self._in_flight:
            return
        if packet_id == next(iter(self._in_flight)):
            rate = len(self._in_flight[packet_id].payload) / max(now_s - self._oldest_since_s, 1e-6)
            self._bytes_per_s = min(max(self._bytes_per_s, rate / 2), ASSUMED_BYTES_PER_S)
            self._oldest_since_s = now_s
        self._settle(self._in_flight.pop(packet_id), receipt)

    def upload_s(self) -> float:
        """How long the oldest message may take. Each is timed from the one before, so a backlog hides no dead link."""
        oldest = next(iter(self._in_flight.values()), None)
        return len(oldest.payload) / self._bytes_per_s if oldest else 0.0

    def is_overdue(self, now_s: float, patience_s: float) -> bool:
        return bool(self._in_flight) and now_s - self._oldest_since_s > patience_s

    def expect_a_slower_link(self) -> None:
        if self.upload_s() > 0.1:
            self._bytes_per_s = max(self._bytes_per_s / 2, SLOWEST_BYTES_PER_S)

    def take_back(self, hung_up: bool) -> None:
        """After a connection has ended. If the broker hung up, one of these may be the cause."""
        unconfirmed = list(self._in_flight.values())
        self._in_flight.clear()
        self._again.extendleft(reversed(unconfirmed))
        if hung_up and self.to_send_singly and unconfirmed:
            unconfirmed[0].hang_ups += 1
            if unconfirmed[0].hang_ups == HANG_UPS_THAT_REFUSE:
                self.skip(Receipt("the broker hangs up each time it is sent", too_large=True))
        self.to_send_singly = len(self._again) if hung_up else 0

    def _pop(self) -> Publication:
        if self._again:
            return self._again.popleft()
        topic, publications = self._waiting.popitem(last=False)
        if len(publications) > 1:
            self._waiting[topic] = publications
        return publications.popleft()

    def _settle(self, publication: Publication, receipt: Receipt) -> None:
        self._count -= 1
        self.to_send_singly = max(0, self.to_send_singly - 1)
        publication.settle(receipt)
