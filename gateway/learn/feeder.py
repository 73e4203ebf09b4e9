"""Runs one pipeline's learner off the event loop, and keeps what it learns in the state folder."""

import asyncio
import hashlib
import time
from collections import OrderedDict, deque

import msgspec

from gateway.learn.head import HeadLearner, SavedHead
from gateway.learn.observation import Observation, observation_of
from gateway.learn.site import Site
from gateway.learn.site_learner import SiteLearner
from gateway.model.classifier import Classifier, Running
from gateway.model.decision import Audit, Completion, Decision
from gateway.process.lifetime import Chore
from gateway.process.logs import log
from gateway.process.state import StateFolder

MOST_AWAITED = 1024  # samples whose cloud answers are still to come
MOST_QUEUED = 2048
LARGEST_BATCH = 256
REST_TIMES_WORK = 1  # so a head that is learning takes at most half a core
# Early answers are worth the most, and an SD card wears out. So the wait before each save is twice the last.
FIRST_SAVE_S, LONGEST_SAVE_S = 1, 600


class _Saved(msgspec.Struct, frozen=True, omit_defaults=True):
    basis: str
    site: Site | None
    head: SavedHead | None = None


def basis_of(classifier: Classifier) -> str:
    """A hash of all that learning depends on. What was learnt is dropped when this changes."""
    settings, manifest = classifier.settings, classifier.runner.manifest
    parts: tuple[object, ...]
    if manifest.taught:
        cloud_hash = manifest.cloud and manifest.cloud.hash
        parts = classifier.runner.hash, cloud_hash, settings.region, settings.learn_epoch, settings.learn is False
    else:
        temperatures = [(rung.temperature, rung.blend) for rung in manifest.rungs]
        plan = manifest.calibration and manifest.calibration.plans[manifest.calibration.normal].thresholds
        parts = classifier.runner.hash, temperatures, plan, settings.region, settings.important, settings.learn_epoch
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


class LearnerFeeder:
    """Pairs each sample with the cloud's answer, and gives them to the learner in a thread."""

    _pipeline: Running  # from `attach`

    def __init__(self, name: str, classifier: Classifier, state: StateFolder) -> None:
        """Slow: it reads what was learnt before, and fits a head to that."""
        self._name, self._state = name, state
        self.basis = basis_of(classifier)
        saved = state.read(f"site-{name}", _Saved)
        saved = saved if saved and saved.basis == self.basis else _Saved(self.basis, None)
        self.learner: HeadLearner | SiteLearner
        if head := classifier.runner.head:
            self.learner = HeadLearner(head, saved.head)
        else:
            self.learner = SiteLearner(classifier.runner.manifest, classifier.rule, saved.site)
        self._is_off = classifier.settings.learn is False
        self._local_rungs = len(classifier.runner.manifest.rungs)
        self._awaited: OrderedDict[str, Observation] = OrderedDict()
        self._queued: deque[Observation] = deque(maxlen=MOST_QUEUED)
        self._retired, self._feeder = False, Chore(self._feed)
        self._saved = self.learner.learnt
        self._saver = Chore(self._save_and_slow_down, FIRST_SAVE_S if head else LONGEST_SAVE_S)
        self._saving = asyncio.Lock()

    def attach(self, pipeline: Running) -> None:
        self._pipeline, pipeline.learnt = pipeline, self.learner.learnt

    def retire(self) -> None:
        """The pipeline has gone, or has another basis. Nothing more is learnt or saved."""
        self._retired = True

    def on_decision(self, decision: Decision) -> None:
        observation = observation_of(decision, self._local_rungs)
        if decision.result.final:
            self._queue(observation)
            return
        self._awaited[decision.key] = observation
        if len(self._awaited) > MOST_AWAITED:
            self._awaited.popitem(last=False)

    def on_completion(self, completion: Completion) -> None:
        if observation := self._awaited.pop(completion.key, None):
            self._queue(observation.answered(completion.probabilities, completion.result.model))

    def on_audit(self, audit: Audit) -> None:
        self._queue(observation_of(audit.decision, self._local_rungs).answered(audit.probabilities, audit.model))

    async def save(self) -> None:
        async with self._saving:
            if self._saved is not self.learner.learnt and not self._retired:
                self._saved = self.learner.learnt
                await asyncio.to_thread(self._write)

    async def _save_and_slow_down(self) -> None:
        self._saver.delay_s = min(2 * self._saver.delay_s, LONGEST_SAVE_S)
        await self.save()

    def _write(self) -> None:
        learner = self.learner
        if isinstance(learner, HeadLearner):
            self._state.write(f"site-{self._name}", _Saved(self.basis, None, learner.saved()))
        else:
            self._state.write(f"site-{self._name}", _Saved(self.basis, learner.learnt))

    def _queue(self, observation: Observation) -> None:
        if self._is_off or (observation.cloud is None and len(self._queued) >= MOST_QUEUED // 2):
            return  # a flood of sure samples must not push the cloud's answers out
        self._queued.append(observation)
        self._feeder.request()

    async def _feed(self) -> None:
        while self._queued and not self._retired:
            batch = [self._queued.popleft() for _ in range(min(len(self._queued), LARGEST_BATCH))]
            before, began_s = self.learner.learnt, time.monotonic()
            await asyncio.to_thread(self.learner.observe, batch)
            if self.learner.learnt is before or self._retired:
                continue
            self._pipeline.learnt = learnt = self.learner.learnt
            if (learnt is None) != (before is None):
                log.info("site learnt" if learnt else "the site has changed; learning afresh", pipeline=self._name)
                await self.save()
            else:
                self._saver.request()
            await asyncio.sleep(REST_TIMES_WORK * (time.monotonic() - began_s))
