"""A pipeline: messages from its sources are read, climb the local rungs, and are answered."""

import asyncio
import threading
import time
from collections.abc import Iterator, Mapping, Sequence

from gateway.inputs.batch import Arrival, Batch, Batches
from gateway.inputs.intake import LATE_AFTER_S, Intake
from gateway.inputs.source import Effort, Source
from gateway.model.classifier import Classifier
from gateway.model.decide import Decider, Learnt
from gateway.model.decision import Decision, Ended, Listeners, Refused
from gateway.mqtt.messages import Result
from gateway.offload.dispatcher import Dispatcher
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn, until
from gateway.process.turns import Turns

ALARM_LASTS_S = 5  # after the last sign of overload, so that it does not flicker
SHEDDING = "input comes faster than it is classified, and some is dropped; send less, or use a smaller model"
BEHIND = (
    f"input has waited over {LATE_AFTER_S} s, so results are late, and a broker whose queue fills drops input "
    "without telling; send less, or use a smaller model"
)


class Pipeline:
    """One `[pipelines.NAME]` table at work: its sources, its queue, and the lanes that classify."""

    def __init__(
        self,
        name: str,
        classifier: Classifier,
        sources: Sequence[Source],
        dispatcher: Dispatcher,
        listeners: Listeners,
        alarms: Alarms,
    ) -> None:
        self.name, self.classifier, self.rule, self.sources = name, classifier, classifier.rule, sources
        self.learnt: Learnt | None = None
        self.intake = Intake(classifier.settings.queue_bytes, self._hold_back)
        self._batches, self._turns = Batches(name, self.intake), Turns()
        self._dispatcher, self._listeners, self._alarms = dispatcher, listeners, alarms
        self.effort: Effort = "full"
        self._problems: Mapping[str, str] = {}
        self._draining = False

    def _run_lane(self) -> None:
        while not self.intake.closed:
            self._handle(self._batches.take(self.classifier.reader, self.classifier.runner.batch_size))

    def _handle(self, batch: Batch) -> None:
        """A sample's path: read, climb, answer. It runs in a lane, which is a thread."""
        classifier, rule, learnt = self.classifier, self.rule, self.learnt
        decider = Decider(classifier.runner, rule, learnt, self.name, self._dispatcher.gateway)
        with batch.guarded():
            arrivals = batch.read(classifier.reader)
            outcomes = decider.decide(arrivals)
            _encode_for_the_outbox(outcomes, classifier)
        if batch.jobs or arrivals or batch.track_ends:
            self._turns.add(self._answer(batch, arrivals, outcomes, classifier, decider))

    def _answer(
        self,
        batch: Batch,
        arrivals: list[Arrival],
        outcomes: list[Decision | Refused],
        classifier: Classifier,
        decider: Decider,
    ) -> Iterator[None]:
        """On the event loop, one sample at each step. A message is acknowledged once all its results are safe."""
        for arrival, outcome in zip(arrivals, outcomes, strict=True):
            if isinstance(outcome, Decision):
                self.tell_reader(outcome.result, outcome.sure)
                if outcome.awaits_another_look:
                    continue
            batch.wait_for(arrival, self._dispatcher.answer(outcome, classifier, decider.rule))
            yield
        for end in batch.track_ends:
            self._listeners.tell(Ended(self.name, end))
        batch.finish()

    def tell_reader(self, result: Result, sure: bool) -> None:
        """Looking decides from each answer whether the thing needs another look."""
        if result.track:
            self.classifier.reader.answered(result.topic or "", result.track, result.label, sure)

    def start(self, lanes: int) -> None:
        for _ in range(1 if self.classifier.reader.order == "pipeline" else lanes):
            threading.Thread(target=self._run_lane, name=f"lane {self.name}", daemon=True).start()
        for source in self.sources:
            source.start(self.name, self.intake)
        self._watching = spawn(self._watch_input())

    def swap(self, classifier: Classifier) -> None:
        """Between two samples: those that a lane has begun finish under the classifier that took them."""
        if classifier is self.classifier:
            return
        if classifier.reader is self.classifier.reader:
            classifier.reader.adopt(classifier.runner.input, classifier.has_source)
        else:
            self.intake.mark_loss()
        # One statement, as in `_handle`, so that a lane never gets a mixture. `learnt` is set again if it suits.
        self.classifier, self.rule, self.learnt = classifier, classifier.rule, None
        for source in self.sources:
            source.follow(classifier.settings)

    async def stop(self, drain_s: float) -> None:
        """What is not finished in time was not acknowledged, so the broker brings it again."""
        self._draining = True
        self._hold_back(True)
        await until(lambda: self.intake.idle, drain_s)
        self.intake.close()
        self._watching.cancel()
        self._alarms.set(f"behind {self.name}", None)
        await asyncio.gather(*(source.close() for source in self.sources))
        self._raise_alarms({})
        for end in self.classifier.reader.close():
            self._listeners.tell(Ended(self.name, end))

    def _hold_back(self, full: bool) -> None:
        for source in self.sources:
            source.hold_back(full or self._draining)

    async def _watch_input(self) -> None:
        shed, shed_s, behind_s = 0, float("-inf"), float("-inf")
        while True:
            await asyncio.sleep(1)
            now_s = time.monotonic()
            if self.intake.shed > shed:
                shed, shed_s = self.intake.shed, now_s
            if max(self.intake.longest_wait_s(), *(source.backlog_s for source in self.sources)) > LATE_AFTER_S:
                behind_s = now_s
            shedding, behind = now_s - shed_s < ALARM_LASTS_S, now_s - behind_s < ALARM_LASTS_S
            self._alarms.set(f"behind {self.name}", SHEDDING if shedding else BEHIND if behind else None)
            problems = dict(self.classifier.reader.problems(now_s))
            for source in self.sources:
                source.set_effort(self.effort)
                problems |= source.problems()
            self._raise_alarms(problems)

    def _raise_alarms(self, problems: Mapping[str, str]) -> None:
        """Another pipeline may have raised or cleared the same alarm, for a camera that both watch."""
        for name in self._problems.keys() | problems.keys():
            if problems.get(name) != self._problems.get(name) or name not in self._alarms.active:
                self._alarms.set(name, problems.get(name))
        self._problems = problems


def _encode_for_the_outbox(outcomes: list[Decision | Refused], classifier: Classifier) -> None:
    """Here, because it is too slow for the event loop. The sample keeps its encoding."""
    for each in outcomes:
        if isinstance(each, Decision) and not isinstance(each.sample.content, bytes) and classifier.may_store(each):
            each.sample.content.encode()
