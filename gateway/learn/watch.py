"""Feeds each pipeline's drift alarms and learner from its decisions, and keeps what is learnt."""

import asyncio
import hashlib
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Protocol

import msgspec

from gateway.learn.drift import AgreementDrift, ConfidenceDrift
from gateway.learn.fitting import Seen
from gateway.learn.learner import Learner
from gateway.learn.site import Site
from gateway.model.classifier import Classifier
from gateway.model.decision import Audit, Completion, Decision, Listener
from gateway.model.ladder import Probabilities
from gateway.model.manifest import Plan
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.logs import log
from gateway.process.state import StateFolder

MOST_AWAITED = 1024  # samples whose cloud answers are still to come
MOST_UNSTUDIED = 2048
SAVED_EVERY_S = 600  # an update, that is; adopting and abandoning a site are saved at once


class Learning(Protocol):
    classifier: Classifier
    site: Site | None


class DriftStatus(msgspec.Struct, frozen=True):
    agreement: bool
    confidence: bool


class _Saved(msgspec.Struct, frozen=True):
    basis: str
    site: Site | None


def _basis(classifier: Classifier) -> str:
    """What was learnt holds only while this stays the same."""
    settings, manifest = classifier.settings, classifier.runner.manifest
    temperatures = [(rung.temperature, rung.blend) for rung in manifest.rungs]
    plan = manifest.calibration and manifest.calibration.plans[manifest.calibration.normal].thresholds
    parts = classifier.runner.hash, temperatures, plan, settings.region, settings.important, settings.learn_epoch
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


class _Student:
    """One pipeline's learner, which runs off the event loop."""

    def __init__(self, name: str, pipeline: Learning, state: StateFolder) -> None:
        self._name, self._state = name, state
        self.pipeline, self.basis = pipeline, _basis(pipeline.classifier)
        saved, classifier = state.read(f"site-{name}", _Saved), pipeline.classifier
        site = saved.site if saved and saved.basis == self.basis else None
        self.learner = Learner(classifier.runner.manifest, classifier.rule, site)
        self.retired = self._studying = False
        self._last_exit = len(classifier.runner.manifest.rungs)
        self._awaited: OrderedDict[str, Probabilities] = OrderedDict()
        self._unstudied: deque[Seen] = deque(maxlen=MOST_UNSTUDIED)
        self._saved, self._saved_s = site, time.monotonic()

    def on_local(self, decision: Decision, base: Probabilities) -> None:
        if decision.result.final:
            self.study(Seen(base.copy(), decision.result.exit == self._last_exit))
            return
        self._awaited[decision.key] = base.copy()
        if len(self._awaited) > MOST_AWAITED:
            self._awaited.popitem(last=False)

    def on_completion(self, completion: Completion) -> None:
        if (base := self._awaited.pop(completion.key, None)) is not None:
            self.study(Seen(base, True, completion.probabilities))

    def on_audit(self, audit: Audit) -> None:
        decision = audit.decision
        self.study(Seen(decision.probabilities.copy(), decision.result.exit == self._last_exit, audit.probabilities))

    def study(self, seen: Seen) -> None:
        self._unstudied.append(seen)
        if not self._studying:
            self._studying = True
            spawn(self._study_all())

    async def save(self) -> None:
        if self._saved is not self.learner.site:
            self._saved, self._saved_s = self.learner.site, time.monotonic()
            await asyncio.to_thread(self._state.write, f"site-{self._name}", _Saved(self.basis, self._saved))

    async def _study_all(self) -> None:
        while self._unstudied and not self.retired:
            batch = list(self._unstudied)
            self._unstudied.clear()
            await asyncio.to_thread(self._observe, batch)
            site = self.learner.site
            if self.retired:
                break
            self.pipeline.site = site
            if turned := (site is None) != (self._saved is None):
                log.info("site learnt" if site else "the site has changed; learning afresh", pipeline=self._name)
            if turned or time.monotonic() - self._saved_s > SAVED_EVERY_S:
                await self.save()
        self._studying = False

    def _observe(self, batch: list[Seen]) -> None:
        for seen in batch:
            self.learner.observe(seen)


class _Drift:
    def __init__(self, classifier: Classifier) -> None:
        calibration = classifier.runner.manifest.calibration
        assert calibration is not None
        self.calibration, self.basis = calibration, _basis(classifier)
        self.agreement = AgreementDrift()
        self.confidence = ConfidenceDrift(calibration.confidence_quantiles, calibration.samples)


class Watch(Listener):
    def __init__(
        self,
        pipelines: Mapping[str, Learning],
        plan_of: Callable[[str], Plan | None],
        drifting: set[str],
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._pipelines, self._plan_of, self._drifting = pipelines, plan_of, drifting
        self._state, self._alarms = state, alarms
        self._drifts: dict[str, _Drift] = {}
        self._students: dict[str, _Student] = {}

    def follow(self) -> None:
        """At the start, and whenever the pipelines or their settings have changed."""
        for name in {*self._drifts, *self._students, *self._pipelines}:
            pipeline = self._pipelines.get(name)
            drift, student = self._drifts.pop(name, None), self._students.pop(name, None)
            if pipeline and pipeline.classifier.runner.manifest.calibration:
                basis = _basis(pipeline.classifier)
                self._drifts[name] = drift if drift and drift.basis == basis else _Drift(pipeline.classifier)
                if pipeline.classifier.settings.learn:
                    stays = student and student.basis == basis and student.pipeline is pipeline
                    self._students[name] = student if student and stays else _Student(name, pipeline, self._state)
                    pipeline.site = self._students[name].learner.site
            if student and student is not self._students.get(name):
                student.retired = True
            self._report(name)

    async def stop(self) -> None:
        await asyncio.gather(*(student.save() for student in self._students.values()))

    def on_decision(self, decision: Decision) -> None:
        student, drift = self._students.get(decision.pipeline), self._drifts.get(decision.pipeline)
        if drift and self._is_current(decision):
            if student:
                student.on_local(decision, decision.probabilities)
            if decision.first_confidence is not None:
                was_alarmed = drift.confidence.alarmed
                drift.confidence.sample(decision.first_confidence)
                if drift.confidence.alarmed != was_alarmed:
                    self._report(decision.pipeline)

    def on_completion(self, completion: Completion) -> None:
        if student := self._students.get(completion.pipeline):
            student.on_completion(completion)

    def on_audit(self, audit: Audit) -> None:
        name = audit.decision.pipeline
        if name not in self._drifts or not self._is_current(audit.decision):
            return
        drift, plan, student = self._drifts[name], self._plan_of(name), self._students.get(name)
        if student:
            student.on_audit(audit)
        if plan and plan.agreement is not None and not audit.decision.learnt:
            confident = max(1.0, drift.calibration.samples * (1 - plan.offload_share))
            drift.agreement.audit(audit.agrees, plan.agreement, confident)
            self._report(name)

    def drift_status(self, name: str) -> DriftStatus | None:
        drift = self._drifts.get(name)
        return DriftStatus(drift.agreement.alarmed, drift.confidence.alarmed) if drift else None

    def learning_status(self, name: str) -> dict[str, object] | None:
        if not (student := self._students.get(name)):
            return None
        site = student.learner.site
        return {"adopted": site is not None, **(site.summary() if site else {})}

    def _is_current(self, decision: Decision) -> bool:
        return decision.result.model == self._pipelines[decision.pipeline].classifier.runner.model

    def _report(self, name: str) -> None:
        drift, agreement, confidence = self._drifts.get(name), None, None
        if drift and drift.agreement.alarmed:
            agreement = "audits agree with the cloud clearly less often than at calibration"
        if drift and drift.confidence.alarmed:
            way = "less" if drift.confidence.lower.alarmed else "far more"
            confidence = f"the model is {way} sure than at calibration; check the input, or calibrate on this site's"
        self._alarms.set(f"agreement {name}", agreement)
        self._alarms.set(f"confidence {name}", confidence)
        (self._drifting.add if agreement else self._drifting.discard)(name)
