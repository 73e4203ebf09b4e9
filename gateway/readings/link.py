"""The link, measured by how the broker confirms uploads. Workers play no part, so their absence is not a slow link."""

from collections import deque
from dataclasses import dataclass

from gateway.readings.interface import Interface

FIRST_BYTES_PER_S = 16_000
SMOOTHING = 0.25
SATURATED_S = 1  # an upload that took this long shows the link's whole rate, and needs no smoothing
FORGOTTEN_AFTER_S = 30
STALLED_AFTER_S = 5
CUTS_COUNTED_FOR_S = 120


@dataclass(frozen=True)
class Link:
    connected: bool = True
    stalled: bool = False  # nothing has been confirmed for far longer than its size explains
    round_trip_s: float | None = None  # from handing a message over until it is confirmed; None: no recent traffic
    bytes_per_s: float | None = None
    cuts: int = 0  # timeouts and lost connections in the last minutes
    interface: Interface | None = None


@dataclass(frozen=True, eq=False)
class Transfer:
    size_bytes: int
    began_s: float
    confirmed_before: int


class LinkMeter:
    """Measures the uplink's speed and round trip, from how the broker confirms uploads."""

    def __init__(self) -> None:
        self.bytes_per_s: float = FIRST_BYTES_PER_S
        self._round_trip_s: float | None = None
        self._confirmed_bytes = 0
        self._confirmed_s = self._connected_s = float("-inf")
        self._connected = False
        self._uploads: dict[Transfer, None] = {}  # the oldest first
        self._cuts_s: deque[float] = deque(maxlen=16)

    def began(self, size_bytes: int, now_s: float) -> Transfer:
        upload = Transfer(size_bytes, now_s, self._confirmed_bytes)
        self._uploads[upload] = None
        return upload

    def ended(self, upload: Transfer, confirmed: bool, now_s: float) -> None:
        """The rate is what the broker confirmed while this upload was on its way, over the time that took."""
        del self._uploads[upload]
        if not confirmed:
            return
        self._confirmed_bytes += upload.size_bytes
        stale, self._confirmed_s = now_s - self._confirmed_s > FORGOTTEN_AFTER_S, now_s
        if upload.began_s < self._connected_s:
            return  # its time is mostly an outage's
        elapsed_s = max(now_s - upload.began_s, 1e-4)
        rate = (self._confirmed_bytes - upload.confirmed_before) / elapsed_s
        self.bytes_per_s += (1 if elapsed_s > SATURATED_S else SMOOTHING) * (rate - self.bytes_per_s)
        before_s = elapsed_s if stale or self._round_trip_s is None else self._round_trip_s
        self._round_trip_s = before_s + 2 * SMOOTHING * (elapsed_s - before_s)

    def connection_changed(self, connected: bool, now_s: float) -> None:
        if self._connected and not connected:
            self._cuts_s.append(now_s)
        self._connected, self._connected_s, self._round_trip_s = connected, now_s, None

    def read(self, now_s: float, interface: Interface | None = None) -> Link:
        stalled = False
        if oldest := next(iter(self._uploads), None):
            silent_s = now_s - max(oldest.began_s, self._confirmed_s, self._connected_s)
            stalled = silent_s > STALLED_AFTER_S + 2 * oldest.size_bytes / min(self.bytes_per_s, 4 * FIRST_BYTES_PER_S)
        fresh = now_s - self._confirmed_s <= FORGOTTEN_AFTER_S and self._round_trip_s is not None
        cuts = sum(now_s - cut_s < CUTS_COUNTED_FOR_S for cut_s in self._cuts_s)
        round_trip_s, bytes_per_s = (self._round_trip_s, self.bytes_per_s) if fresh else (None, None)
        return Link(self._connected, stalled, round_trip_s, bytes_per_s, cuts, interface)
