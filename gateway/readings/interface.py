"""What the system knows of the network interface that carries the uplink."""

from dataclasses import dataclass
from pathlib import Path

import psutil

WIRELESS = Path("/proc/net/wireless")
FEWEST_PACKETS = 50  # to judge a share of errors by


@dataclass(frozen=True)
class Interface:
    name: str
    up: bool
    error_share: float
    wifi_dbm: float | None


class InterfaceWatch:
    def __init__(self) -> None:
        self._name: str | None = None
        self._packets = self._errors = 0
        self._error_share = 0.0

    def read(self, local_address: str | None) -> Interface | None:
        """Of the interface that has, or last had, this address. It can block."""
        try:
            for name, addresses in psutil.net_if_addrs().items():
                if name != self._name and any(each.address == local_address for each in addresses):
                    self._name, self._packets = name, 0
            if self._name is None:
                return None
            stats, counters = psutil.net_if_stats()[self._name], psutil.net_io_counters(pernic=True)[self._name]
        except (OSError, KeyError):  # one interface's failure, or its removal, fails the whole call
            return None
        packets, errors = counters.packets_sent + counters.packets_recv, counters.errin + counters.errout
        if packets >= self._packets + FEWEST_PACKETS:
            self._error_share = (errors - self._errors) / (packets - self._packets) if self._packets else 0.0
            self._packets, self._errors = packets, errors
        return Interface(self._name, stats.isup, self._error_share, wifi_dbm(self._name))


def wifi_dbm(name: str, wireless: Path = WIRELESS) -> float | None:
    try:
        rows = (line.split() for line in wireless.read_text().splitlines()[2:])
        level = next(float(row[3]) for row in rows if row[0] == f"{name}:")
    except (OSError, ValueError, IndexError, StopIteration):
        return None
    return level if -120 < level < 0 else None  # -256 is no reading, and some dongles give 0 to 100
