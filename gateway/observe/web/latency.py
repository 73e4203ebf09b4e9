"""A histogram of latencies with no lock, since only the event loop adds to it."""

from bisect import bisect_left

BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60, 600)


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.total_s = 0.0

    def add(self, latency_s: float) -> None:
        self.counts[bisect_left(BOUNDS_S, latency_s)] += 1
        self.total_s += latency_s
