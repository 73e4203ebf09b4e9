"""A pipeline's queue, between its sources and the threads that classify. It is bounded in bytes."""

import heapq
import math
import secrets
import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from gateway.inputs.sample import Message

JOB_OVERHEAD_BYTES = 512  # what Python spends on holding one message
LATE_AFTER_S = 5  # a sample that has waited longer is marked `late`
LARGEST_SHARE = 0.75  # of the limit, the most that one message counts as, so that a huge frame can wait beside others


def new_key() -> str:
    """For a sample that nothing will bring again."""
    return secrets.token_hex(10)


@dataclass(slots=True, eq=False)
class Job:
    """One message, from its arrival until all its results are safe. A source that acknowledges has a subclass."""

    message: Message
    droppable: bool
    late: bool = False
    repeated: bool = False  # it was delivered before, so it may be what ended an earlier process
    size_bytes: int = JOB_OVERHEAD_BYTES  # and its message's
    counted_bytes: int = 0  # against the limit, if it is droppable
    number: int = 0  # its place in the order of arrival
    follows_loss: bool = False
    buffered: bool = False  # it is only a part of some sample, so it is acknowledged without waiting for a result
    unsettled: int = 0  # results that are not safe yet

    def __post_init__(self) -> None:
        self.size_bytes += len(self.message.payload) + len(self.message.topic) + len(self.message.id or "")

    def guarded(self) -> AbstractContextManager[object]:
        """Around all of a lane's work on it."""
        return nullcontext()

    def check(self) -> None:
        """Raises `BadSample` if it must not be read."""

    def key(self, index: int) -> str:
        """A unique name for the sample at this index in the message."""
        return new_key()

    def acknowledge(self) -> None:
        """On the event loop."""


class Intake:
    """A pipeline's queue. When it is full, sources that can wait are held back, and other messages are shed."""

    def __init__(self, limit_bytes: int, hold_back: Callable[[bool], None]) -> None:
        self._limit_bytes, self._hold_back = limit_bytes, hold_back
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._room = threading.Condition(self._lock)
        self._waiting: OrderedDict[Job, None] = OrderedDict()
        self._by_topic: _ByTopic | None = None
        self._largest_bytes = max(1, int(LARGEST_SHARE * limit_bytes))
        self._being_read: set[str] = set()  # topics that a lane has to itself
        self._held_bytes = self._droppable_bytes = self._taken_bytes = 0
        self._last_put = self._last_taken = self._idle_lanes = self.shed = 0
        self.closed = False

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._taken_bytes)

    def longest_wait_s(self) -> float:
        with self._lock:
            oldest = next(iter(self._waiting), None)
        return time.monotonic() - oldest.message.running_s if oldest else 0

    def put(self, jobs: Iterable[Job]) -> None:
        """On the event loop; or from any thread, if they are droppable."""
        with self._lock:
            held_bytes = self._held_bytes
            for job in jobs:
                self._append(job)
            if self._droppable_bytes > self._limit_bytes:
                self._shed()
            self._work.notify(len(self._waiting))
            filled = self._held_bytes > max(held_bytes, self._limit_bytes)
        if filled:
            self._hold_back(True)

    def feed(self, job: Job) -> None:
        """From the thread of a source that blocks: it waits for room."""
        with self._lock:
            self._room.wait_for(lambda: self._held_bytes < self._limit_bytes / 2 or self.closed)
            self._append(job)
            self._work.notify()

    def mark_loss(self) -> None:
        """Messages may be missing ahead of the next one to arrive."""
        with self._lock:
            self._last_put += 1

    def take(self, most: int, timeout_s: float | None, by_source: bool = False) -> list[Job]:
        """From a lane, which leaves each idle lane a share. It waits while too many results are still on their way.

        With `by_source`, no other lane gets a message on these topics until `finish_reading`.
        """
        jobs: list[Job] = []
        with self._lock:
            self._idle_lanes += 1
            self._work.wait_for(lambda: self._next() or self.closed, timeout_s)
            most = min(most, math.ceil(len(self._waiting) / self._idle_lanes))
            self._idle_lanes -= 1
            while len(jobs) < most and (job := self._next()):
                if jobs and (jobs[0].repeated or job.repeated):
                    break  # it goes alone, so that a crash can be traced to it
                self._remove(job)
                job.follows_loss |= job.number != self._last_taken + 1
                self._last_taken = job.number
                self._taken_bytes += job.size_bytes
                jobs.append(job)
            if by_source:
                self._being_read.update(job.message.topic for job in jobs)
            self._room.notify()
        return jobs

    def finish_reading(self, read: list[Job], grown_bytes: int, unread: list[Job]) -> None:
        """From a lane. The jobs that it read have grown into samples, and it gives the others back."""
        with self._lock:
            self._taken_bytes += grown_bytes
            for job in reversed(unread):
                self._taken_bytes -= job.size_bytes
                self._last_taken = job.number - 1
                self._add(job, first=True)
            if self._being_read:
                self._being_read.difference_update(job.message.topic for job in read + unread)
                self._work.notify(len(self._waiting))

    def free(self, size_bytes: int) -> None:
        """From any thread, once droppable jobs that were taken are done with."""
        with self._lock:
            stalled = self._taken_bytes >= self._limit_bytes
            self._taken_bytes -= size_bytes
            if stalled:
                self._work.notify_all()

    def release(self, size_bytes: int) -> None:
        """The same for any jobs, on the event loop. Sources that were held back may resume."""
        self.free(size_bytes)
        self._hold_back(self._held_bytes > self._limit_bytes)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._work.notify_all()
            self._room.notify_all()

    def _next(self) -> Job | None:
        if self._taken_bytes < self._limit_bytes:
            for job in self._waiting:
                if job.message.topic not in self._being_read:
                    return job
        return None

    def _append(self, job: Job) -> None:
        job.number = self._last_put = self._last_put + 1
        job.counted_bytes = job.size_bytes if job.size_bytes < self._largest_bytes else self._largest_bytes
        self._add(job)

    def _add(self, job: Job, first: bool = False) -> None:
        self._waiting[job] = None
        if first:
            self._waiting.move_to_end(job, last=False)
        if not job.droppable:
            self._held_bytes += job.size_bytes
            return
        self._droppable_bytes += job.counted_bytes
        if self._by_topic is not None:
            self._by_topic.add(job, first)

    def _remove(self, job: Job) -> None:
        """It is the oldest of its topic."""
        del self._waiting[job]
        if not job.droppable:
            self._held_bytes -= job.size_bytes
            return
        self._droppable_bytes -= job.counted_bytes
        if self._by_topic is not None:
            self._by_topic.remove(job)
            if not self._droppable_bytes:
                self._by_topic = None

    def _shed(self) -> None:
        """The oldest messages of the topic that holds the most go first, so one greedy camera costs no other."""
        if self._by_topic is None:
            self._by_topic = _ByTopic(job for job in self._waiting if job.droppable)
        for job in self._by_topic.in_order_of_shedding():
            self._remove(job)
            self.shed += 1
            if self._droppable_bytes <= self._limit_bytes:
                return


class _ByTopic:
    """The droppable jobs of each topic. It is kept only during an overload, because it costs time for each message."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs: defaultdict[str, deque[Job]] = defaultdict(deque)
        self._bytes: defaultdict[str, int] = defaultdict(int)
        for job in jobs:
            self.add(job)

    def add(self, job: Job, first: bool = False) -> None:
        jobs = self._jobs[job.message.topic]
        jobs.insert(0 if first else len(jobs), job)
        self._bytes[job.message.topic] += job.counted_bytes

    def remove(self, job: Job) -> None:
        topic = job.message.topic
        self._jobs[topic].popleft()
        self._bytes[topic] -= job.counted_bytes
        if not self._jobs[topic]:
            del self._jobs[topic], self._bytes[topic]

    def in_order_of_shedding(self) -> Iterator[Job]:
        """Each must be removed before the next is asked for."""

        def rank(topic: str) -> tuple[int, int, str]:
            return -self._bytes[topic], self._jobs[topic][0].number, topic

        largest = sorted(map(rank, self._jobs))
        while largest:
            topic = heapq.heappop(largest)[2]
            yield self._jobs[topic][0]
            if topic in self._jobs:
                heapq.heappush(largest, rank(topic))
