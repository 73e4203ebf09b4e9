"""A pipeline's queue, between the event loop and the threads that classify. It is bounded in bytes."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable

from gateway.inputs.sample import Message
from gateway.mqtt.connection import Delivery

JOB_OVERHEAD_BYTES = 512  # what Python spends on holding one message


class Job:
    """One message, from its arrival until all its results are safe."""

    __slots__ = (
        "buffered",
        "delivery",
        "fatal",
        "follows_loss",
        "message",
        "repeated",
        "sent_bytes",
        "size_bytes",
        "unsettled",
    )

    def __init__(self, message: Message, delivery: Delivery | None = None) -> None:
        self.message = message
        self.delivery = delivery if delivery and delivery.qos else None  # only what needs acknowledging
        self.sent_bytes = delivery.size_bytes if delivery else len(message.payload)  # more, if too large to keep
        self.size_bytes = len(message.payload) + len(message.topic) + len(message.id or "") + JOB_OVERHEAD_BYTES
        self.repeated = bool(delivery and delivery.qos and delivery.repeated)
        self.fatal = False  # earlier processes died of it
        self.follows_loss = False
        self.buffered = False  # only a piece of samples, so acknowledged without waiting for them
        self.unsettled = 0


class Intake:
    """QoS 1 input is held back at the broker, and QoS 0 input is shed, oldest first."""

    def __init__(self, limit_bytes: int, pause: Callable[[bool], None]) -> None:
        self._limit_bytes, self._pause = limit_bytes, pause
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._room = threading.Condition(self._lock)
        self._waiting: deque[Job] = deque()
        self._held_bytes = self._sheddable_bytes = self._taken_bytes = 0
        self._loss = self.closed = False
        self._idle_lanes = self.shed = 0

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._taken_bytes)

    def put(self, jobs: Iterable[Job]) -> None:
        """On the event loop."""
        with self._lock:
            for job in jobs:
                self._append(job)
                while self._sheddable_bytes > max(self._limit_bytes, job.size_bytes) and not job.delivery:
                    self._shed_oldest()
            self._work.notify(len(self._waiting))
        self._pause(self._held_bytes > self._limit_bytes)

    def feed(self, job: Job) -> None:
        """From the thread of a local source, which waits for room."""
        with self._lock:
            self._room.wait_for(lambda: self._sheddable_bytes < self._limit_bytes / 2 or self.closed)
            self._append(job)
            self._work.notify()

    def mark_loss(self) -> None:
        """Messages may be missing ahead of the next one to arrive."""
        self._loss = True

    def take(self, most: int, timeout_s: float | None) -> list[Job]:
        """From a lane, which leaves each idle lane a share. It waits while too many results are still on their way."""
        jobs: list[Job] = []
        with self._lock:
            self._idle_lanes += 1
            self._work.wait_for(lambda: self._has_work() or self.closed, timeout_s)
            most = min(most, math.ceil(len(self._waiting) / self._idle_lanes))
            self._idle_lanes -= 1
            while len(jobs) < most and self._has_work():
                if jobs and (jobs[0].repeated or self._waiting[0].repeated):
                    break  # it goes alone, so that a crash can be laid at its door
                jobs.append(job := self._waiting.popleft())
                self._count(job, -job.size_bytes)
                self._taken_bytes += job.size_bytes
            self._room.notify()
        return jobs

    def revise(self, grown_bytes: int, unread: list[Job]) -> None:
        """From a lane: the jobs that it has read have grown, and it gives the rest back."""
        with self._lock:
            self._taken_bytes += grown_bytes
            for job in reversed(unread):
                self._waiting.appendleft(job)
                self._count(job, job.size_bytes)
                self._taken_bytes -= job.size_bytes

    def release(self, size_bytes: int) -> None:
        """On the event loop, once jobs that were taken are done with."""
        with self._lock:
            stalled = self._taken_bytes >= self._limit_bytes
            self._taken_bytes -= size_bytes
            if stalled:
                self._work.notify_all()
        self._pause(self._held_bytes > self._limit_bytes)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._work.notify_all()
            self._room.notify_all()

    def _has_work(self) -> bool:
        return bool(self._waiting) and self._taken_bytes < self._limit_bytes

    def _append(self, job: Job) -> None:
        job.follows_loss, self._loss = self._loss, False
        self._waiting.append(job)
        self._count(job, job.size_bytes)

    def _count(self, job: Job, size_bytes: int) -> None:
        if job.delivery:
            self._held_bytes += size_bytes
        else:
            self._sheddable_bytes += size_bytes

    def _shed_oldest(self) -> None:
        at = next(at for at, job in enumerate(self._waiting) if not job.delivery)
        self._sheddable_bytes -= self._waiting[at].size_bytes
        del self._waiting[at]
        self._waiting[at].follows_loss = True
        self.shed += 1
