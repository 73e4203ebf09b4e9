"""A sample's path, top to bottom: message, sample, answer, result, acknowledgement."""

import asyncio
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.fields import timestamp
from gateway.inputs.sample import Message, Refusal, Sample
from gateway.learn.site import Site
from gateway.model.classifier import Classifier
from gateway.model.decision import Decision, Refused
from gateway.model.ladder import Rule
from gateway.model.runner import Answer
from gateway.mqtt.connection import Delivery
from gateway.mqtt.intake import JOB_OVERHEAD_BYTES, Intake, Job
from gateway.mqtt.messages import Error, Result, verdict
from gateway.mqtt.sessions import Sessions, Subscription
from gateway.mqtt.topics import Topics
from gateway.offload.cloud import Cloud
from gateway.offload.results import Results
from gateway.process.lifetime import until
from gateway.process.logs import log
from gateway.process.service import watched

MESSAGES_AT_ONCE = 1024  # for an ordered reader
FRAMES_AT_ONCE = 16  # of those that are waiting anyway
SAMPLES_AT_ONCE = 256  # in one run of the model, and in one turn of the event loop
READ_AHEAD_BYTES = 4_000_000  # of samples: a small message can hold thousands of overlapping windows
EXPIRE_EVERY_S = 1.0


@dataclass(frozen=True, slots=True)
class _Item:
    """A sample, or the refusal of one, with the message that waits for its result."""

    job: Job | None
    key: str
    content: Sample | Refusal


class Pipeline:
    def __init__(
        self, name: str, classifier: Classifier, sessions: Sessions, topics: Topics, results: Results, cloud: Cloud
    ) -> None:
        self.name, self.classifier, self.rule = name, classifier, classifier.rule
        self.site: Site | None = None
        self._results, self._cloud = results, cloud
        self._loop = asyncio.get_running_loop()
        self._subscription = Subscription(name, sessions, topics, self._receive)
        self._strikes = sessions.strikes(name)
        self.client = self._subscription.client
        self.client.filters = classifier.filters
        self.intake = Intake(classifier.settings.queue_bytes, self._pause)
        self.client.on_change.append(lambda: None if self.client.connected else self.intake.mark_loss())
        self.client.message_limit_bytes = lambda: self.classifier.settings.max_message_bytes
        self._draining = False
        self._handovers: deque[Iterator[bool]] = deque()

    def start(self, lanes: int) -> None:
        for _ in range(1 if self.classifier.reader.ordered else lanes):
            threading.Thread(target=self._lane, name=f"lane {self.name}", daemon=True).start()
        if self.classifier.filters:
            self.client.start()

    def swap(self, classifier: Classifier) -> None:
        """Between two samples: those that a lane has begun finish under the classifier that took them."""
        if classifier is self.classifier:
            return
        if classifier.reader is self.classifier.reader:
            classifier.reader.adopt(classifier.runner.input)
        else:
            self.intake.mark_loss()
        self.site = None  # until it is known to suit the new classifier
        self.classifier, self.rule = classifier, classifier.rule  # one statement, as in `_lane`, so never a mixed pair
        self._subscription.change_filters(classifier.filters)

    async def stop(self, drain_s: float) -> None:
        """What is not finished in time was not acknowledged, so the broker brings it again."""
        self._draining = True
        self.client.pause(True)
        await until(lambda: self.intake.idle, drain_s)
        self.intake.close()
        await self.client.stop()

    # On the event loop: messages arrive.

    def _receive(self, deliveries: list[Delivery]) -> None:
        received = time.time()  # each has its own running time, which orders them
        self.intake.put([Job(Message(d.topic, d.payload, received, time.monotonic(), d.id), d) for d in deliveries])

    def _pause(self, full: bool) -> None:
        self.client.pause(full or self._draining)

    # In a lane: messages become samples, and samples climb the local rungs.

    def _lane(self) -> None:
        expired_s = time.monotonic()
        while not self.intake.closed:
            ordered = self.classifier.reader.ordered
            most = MESSAGES_AT_ONCE if ordered else min(self.classifier.runner.batch_size, FRAMES_AT_ONCE)
            jobs = self.intake.take(most, EXPIRE_EVERY_S if ordered else None)
            classifier, rule = self.classifier, self.rule
            with self._handling(jobs):
                jobs, items = self._read_some(jobs, classifier)
                if ordered and time.monotonic() - expired_s >= EXPIRE_EVERY_S:
                    expired_s = time.monotonic()
                    items += [_Item(None, _new_key(), content) for content in classifier.reader.expire(expired_s)]
                outcomes = [
                    outcome
                    for start in range(0, len(items), SAMPLES_AT_ONCE)
                    for outcome in self._classify(items[start : start + SAMPLES_AT_ONCE], classifier, rule)
                ]
            if jobs or items:
                steps = self._deliver(jobs, zip(items, outcomes, strict=True), classifier, rule)
                self._loop.call_soon_threadsafe(self._queue, steps)
                del jobs, items, outcomes, steps  # or each idle lane would hold on to its last frame

    @contextmanager
    def _handling(self, jobs: list[Job]) -> Iterator[None]:
        """A lane that is stuck ends the process, and a message that keeps ending it is refused."""
        with watched(f"the pipeline {self.name}"):
            if jobs and jobs[0].repeated and (delivery := jobs[0].delivery):
                with self._strikes.handling(self._subscription.key(delivery, 0)) as jobs[0].fatal:
                    yield
            else:
                yield

    def _read_some(self, jobs: list[Job], classifier: Classifier) -> tuple[list[Job], list[_Item]]:
        """The jobs that were read, and their items. What a message grows by counts against the queue's limit."""
        items: list[_Item] = []
        grown_bytes = count = 0
        while count < len(jobs) and grown_bytes < READ_AHEAD_BYTES:
            job, count = jobs[count], count + 1
            items += (read := self._read(job, classifier))
            if len(read) > 1:
                more_bytes = sum(JOB_OVERHEAD_BYTES + len(getattr(item.content, "data", b"")) for item in read)
                job.size_bytes += more_bytes
                grown_bytes += more_bytes
        if grown_bytes:
            self.intake.revise(grown_bytes, unread=jobs[count:])
        return jobs[:count], items

    def _read(self, job: Job, classifier: Classifier) -> list[_Item]:
        message, reader, limit_bytes = job.message, classifier.reader, classifier.settings.max_message_bytes
        contents: list[Sample | Refusal] = []
        if job.follows_loss and reader.ordered:
            reader.interrupt()
        try:
            if job.fatal:
                raise BadSample("the gateway has crashed or hung on it several times; it may need more memory")
            if job.sent_bytes > min(limit_bytes, len(message.payload)):
                raise BadSample(f"the message has {job.sent_bytes} bytes, over the limit of {limit_bytes}")
            for content in reader.read(message):
                contents.append(content)  # one at a time, to keep what came before a failure
        except Exception as error:
            contents.append(Refusal(self._as_refusal(error), message.topic, message.id))
        delivery = job.delivery
        if delivery and reader.buffers(message, len(contents)):
            job.buffered, delivery = True, None
        if not (delivery and delivery.qos):  # no packet id tells two equal messages at QoS 0 apart
            return [_Item(job, _new_key(), content) for content in contents]
        return [_Item(job, self._subscription.key(delivery, n), content) for n, content in enumerate(contents)]

    def _classify(self, items: list[_Item], classifier: Classifier, rule: Rule) -> Iterator[Decision | Refused]:
        samples = [item.content.data for item in items if isinstance(item.content, Sample)]
        answers = iter(self._climb(samples, classifier, rule) if samples else ())
        for item in items:
            content = item.content
            answer = content.error if isinstance(content, Refusal) else next(answers)
            if isinstance(answer, BadSample):
                error = Error(content.id or item.key, content.topic, str(answer))
                yield Refused(self.name, error, isinstance(answer, BrokenInput))
            else:
                yield self._decision(item, answer, classifier, rule)

    def _climb(self, samples: list[bytes], classifier: Classifier, rule: Rule) -> list[Answer | BadSample]:
        try:
            return classifier.runner.climb(samples, rule)
        except Exception as error:
            if len(samples) > 1:  # one bad sample must not spoil its batch
                return [self._climb([data], classifier, rule)[0] for data in samples]
            classifier.runner.try_out()  # if the model itself has failed, the process ends and the sample comes again
            return [self._as_refusal(error)]

    def _decision(self, item: _Item, answer: Answer, classifier: Classifier, rule: Rule) -> Decision:
        sample, message = item.content, item.job.message if item.job else None
        assert isinstance(sample, Sample)
        probabilities, sure, learnt = answer.probabilities, answer.sure, False
        site = self.site
        if site and classifier is self.classifier and answer.exit == len(classifier.runner.manifest.rungs):
            probabilities, leaves = site.review(answer.probabilities, rule, answer.exit - 1)
            sure = bool(leaves)
            learnt = sure and not (answer.sure and probabilities.argmax() == answer.probabilities.argmax())
        result = Result(
            id=sample.id or item.key,
            time=sample.time or timestamp(message.received if message else time.time()),
            gateway=self._results.gateway,
            topic=sample.topic,
            device=sample.device,
            midstream=sample.midstream,
            **verdict(probabilities, classifier.runner.manifest.labels),
            decided_by="edge",
            exit=answer.exit,
            final=sure,
            model=classifier.runner.model,
            plan=rule.name,
        )
        arrived_s = message.running_s if message else time.monotonic()
        return Decision(
            self.name,
            item.key,
            result,
            time.monotonic() - arrived_s,
            answer.exit - 1,
            answer.probabilities,
            sample,
            sure,
            answer.first_confidence,
            learnt,
            arrived_s=arrived_s,
        )

    def _as_refusal(self, error: Exception) -> BadSample:
        """A fault that one sample sets off costs that sample, and not the pipeline."""
        if isinstance(error, BadSample):
            return error
        log.error("a sample set off a fault", pipeline=self.name, exc_info=error)
        return BadSample(f"the gateway failed on it ({type(error).__name__}); see its log")

    # On the event loop: results leave, and a message is acknowledged once they are all safe.

    def _queue(self, steps: Iterator[bool]) -> None:
        self._handovers.append(steps)
        if len(self._handovers) == 1:
            self._take_a_turn()

    def _take_a_turn(self) -> None:
        """A lane can be thousands of samples ahead, and other pipelines need the loop meanwhile."""
        for _ in range(SAMPLES_AT_ONCE):
            if not next(self._handovers[0], False):
                self._handovers.popleft()
                if not self._handovers:
                    return
        self._loop.call_soon(self._take_a_turn)

    def _deliver(
        self, jobs: list[Job], outcomes: Iterable[tuple[_Item, Decision | Refused]], classifier: Classifier, rule: Rule
    ) -> Iterator[bool]:
        """One sample at each step."""
        for job in jobs:
            job.unsettled += 1  # until its last sample has had its step
        for item, outcome in outcomes:
            safe = (
                self._results.refuse(outcome)
                if isinstance(outcome, Refused)
                else self._cloud.answer(outcome, classifier, rule)
            )
            if item.job:
                item.job.unsettled += 1
                safe.add_done_callback(partial(self._settle, item.job))
            yield True
        for job in jobs:
            job.unsettled -= 1
            if job.delivery and (job.buffered or not job.unsettled):
                job.delivery.ack()
        self.intake.release(sum(job.size_bytes for job in jobs if not job.unsettled))

    def _settle(self, job: Job, _: object) -> None:
        job.unsettled -= 1
        if not job.unsettled:
            if job.delivery:
                job.delivery.ack()
            self.intake.release(job.size_bytes)


def _new_key() -> str:
    """For a sample that no broker will bring again."""
    return secrets.token_hex(10)
