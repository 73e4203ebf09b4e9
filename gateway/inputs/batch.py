"""The messages that a lane handles in one go: reading them, and acknowledging each once its results are safe."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import msgspec

from gateway.inputs.intake import LATE_AFTER_S, Intake, Job, new_key
from gateway.inputs.sample import Reader, Refusal, Sample, TrackEnd
from gateway.process.faults import as_bad_sample
from gateway.process.service import watched

MESSAGES_AT_ONCE = 1024  # for a reader that has one lane
FRAMES_AT_ONCE = 16  # of those that are waiting anyway
READ_AHEAD_BYTES = 4_000_000  # of samples: a small message can hold thousands of overlapping windows
SAMPLE_OVERHEAD_BYTES = 4000  # what Python spends on a sample, until its result is safe
EXPIRE_EVERY_S = 1.0


class Arrival(msgspec.Struct, frozen=True, gc=False):
    """A sample, or the refusal of one, with how it came."""

    content: Sample | Refusal
    key: str = ""  # unique, where the sample's id is the publisher's and may not be
    received: float | None = None  # seconds since the epoch
    arrived_s: float = 0  # `time.monotonic()`
    late: bool = False
    job: Job | None = None  # the message that waits for its result


class Batches:
    """Cuts a pipeline's intake into batches that suit its reader and its model."""

    def __init__(self, pipeline: str, intake: Intake) -> None:
        self._pipeline, self._intake = pipeline, intake
        self._expired_s = time.monotonic()

    def take(self, reader: Reader, model_batch: int) -> "Batch":
        """It waits for work. A reader with state gets an empty batch now and then, to finish what has timed out."""
        most = MESSAGES_AT_ONCE if reader.order == "pipeline" else min(model_batch, FRAMES_AT_ONCE)
        jobs = self._intake.take(most, None if reader.order == "any" else EXPIRE_EVERY_S, reader.order == "source")
        if expires := reader.order != "any" and time.monotonic() - self._expired_s >= EXPIRE_EVERY_S:
            self._expired_s = time.monotonic()
        return Batch(self._pipeline, self._intake, jobs, expires)


class Batch:
    """The jobs that a lane has taken. `guarded` and `read` are for a lane, and the rest is for the event loop."""

    def __init__(self, pipeline: str, intake: Intake, jobs: list[Job], expires: bool) -> None:
        self._pipeline, self._intake, self.jobs, self._expires = pipeline, intake, jobs, expires
        self.track_ends: list[TrackEnd] = []

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A lane that is stuck ends the process, and a message that keeps ending it is refused."""
        with watched(f"the pipeline {self._pipeline}"), self.jobs[0].guarded() if self.jobs else nullcontext():
            yield

    def read(self, reader: Reader) -> list[Arrival]:
        """What a message grows by counts against the intake's limit, so some may be left for the next batch."""
        arrivals: list[Arrival] = []
        grown_bytes = count = 0
        while count < len(self.jobs) and grown_bytes < READ_AHEAD_BYTES:
            job, count = self.jobs[count], count + 1
            arrivals += (read := _read(job, reader, self.track_ends))
            job.unsettled = 1  # until `finish`
            if len(read) > 1:
                more_bytes = sum(SAMPLE_OVERHEAD_BYTES + getattr(each.content, "size_bytes", 0) for each in read)
                job.size_bytes += more_bytes
                grown_bytes += more_bytes
        self.jobs, unread = self.jobs[:count], self.jobs[count:]
        self._intake.finish_reading(self.jobs, grown_bytes, unread)
        if not arrivals and all(job.droppable for job in self.jobs):  # which saves waking the event loop
            self._intake.free(sum(job.size_bytes for job in self.jobs))
            self.jobs = []
        if self._expires:
            now_s = time.monotonic()
            for content in reader.expire(now_s):
                if isinstance(content, TrackEnd):
                    self.track_ends.append(content)
                else:
                    arrivals.append(Arrival(content, new_key(), time.time(), now_s))
        return arrivals

    def wait_for(self, arrival: Arrival, safe: asyncio.Future[Any]) -> None:
        """The arrival's message is not acknowledged until `safe` is done."""
        if job := arrival.job:
            job.unsettled += 1
            safe.add_done_callback(partial(self._settle, job))

    def finish(self) -> None:
        """Every arrival has been through `wait_for`."""
        for job in self.jobs:
            job.unsettled -= 1
            if job.buffered or not job.unsettled:
                job.acknowledge()
        self._intake.release(sum(job.size_bytes for job in self.jobs if not job.unsettled))

    def _settle(self, job: Job, _: object) -> None:
        job.unsettled -= 1
        if not job.unsettled:
            job.acknowledge()
            self._intake.release(job.size_bytes)


def _read(job: Job, reader: Reader, track_ends: list[TrackEnd]) -> list[Arrival]:
    message = job.message
    contents: list[Sample | Refusal] = []
    if job.follows_loss and reader.order == "pipeline":
        reader.interrupt()
    try:
        job.check()
        for content in [message.content] if message.content else reader.read(message):
            if isinstance(content, TrackEnd):
                track_ends.append(content)
            else:
                contents.append(content)  # one at a time, to keep what came before a failure
    except Exception as error:
        contents.append(Refusal(as_bad_sample(error), message.topic, message.id))
    job.buffered = not job.droppable and reader.buffers
    if not contents:
        return []
    late = job.late or time.monotonic() - message.running_s > LATE_AFTER_S
    return [
        Arrival(each, job.key(n), message.received, message.running_s, late, job) for n, each in enumerate(contents)
    ]
