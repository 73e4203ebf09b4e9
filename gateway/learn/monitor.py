"""Feeds each pipeline's drift alarms and learner from its decisions."""

import asyncio
from collections.abc import Callable, Mapping

import msgspec

from gateway.learn.drift import AgreementDrift, ConfidenceDrift, Cusum
from gateway.learn.feeder import LearnerFeeder, basis_of
from gateway.model.classifier import Classifier, Running
from gateway.model.decision import Audit, Completion, Decision, Listener
from gateway.model.manifest import Plan
from gateway.mqtt.messages import Result
from gateway.process.alarms import Alarms
from gateway.process.state import StateFolder

UNKNOWN_LEAD = 20  # the alarm is raised when so many more results have been unknown than known
MOSTLY_UNKNOWN = (
    'most samples are unlike all that the model knows, and end as "unknown"; '
    "check the input, let the cloud answer, or teach or train again with samples from this site"
)


class DriftStatus(msgspec.Struct, frozen=True):
    agreement: bool
    confidence: bool


class _Drift:
    """One pipeline's two drift detectors."""

    def __init__(self, classifier: Classifier) -> None:
        calibration = classifier.runner.manifest.calibration
        assert calibration is not None
        self.calibration, self.basis = calibration, basis_of(classifier)
        self.agreement = AgreementDrift()
        self.confidence = ConfidenceDrift(calibration.confidence_quantiles, calibration.samples)


class ModelMonitor(Listener):
    """Holds the drift detectors and the learner of each pipeline that has them."""

    def __init__(
        self,
        pipelines: Mapping[str, Running],
        plan_of: Callable[[str], Plan | None],
        drifting: set[str],
        state: StateFolder,
        alarms: Alarms,
    ) -> None:
        self._pipelines, self._plan_of, self._drifting = pipelines, plan_of, drifting
        self._state, self._alarms = state, alarms
        self._drifts: dict[str, _Drift] = {}
        self._unknowns: dict[str, Cusum] = {}  # for each pipeline that has given an unknown result
        self._feeders: dict[str, LearnerFeeder] = {}
        self._prepared: dict[str, LearnerFeeder] = {}

    async def prepare(self, classifiers: Mapping[str, Classifier]) -> None:
        """Makes the learners that `follow` will need for these classifiers, in a thread. Nothing changes until then."""
        self._prepared = {}
        for name, classifier in classifiers.items():
            if classifier.runner.head or classifier.settings.learn:
                feeder = self._feeders.get(name)
                if not feeder or feeder.basis != basis_of(classifier):
                    feeder = await asyncio.to_thread(LearnerFeeder, name, classifier, self._state)
                self._prepared[name] = feeder

    def follow(self) -> None:
        """After `prepare`: at the start, and whenever the pipelines or their settings have changed."""
        for name in self._unknowns.keys() - self._pipelines.keys():
            del self._unknowns[name]
            self._alarms.set(f"unfamiliar {name}", None)
        for name in {*self._drifts, *self._feeders, *self._pipelines}:
            pipeline = self._pipelines.get(name)
            drift, feeder = self._drifts.pop(name, None), self._feeders.pop(name, None)
            if pipeline:
                classifier, basis = pipeline.classifier, basis_of(pipeline.classifier)
                if classifier.runner.manifest.calibration:
                    self._drifts[name] = drift if drift and drift.basis == basis else _Drift(classifier)
                if name in self._prepared:
                    self._feeders[name] = self._prepared[name]
                    self._feeders[name].attach(pipeline)
            if feeder and feeder is not self._feeders.get(name):
                feeder.retire()
            self._report(name)

    async def stop(self) -> None:
        await asyncio.gather(*(feeder.save() for feeder in self._feeders.values()))

    def on_decision(self, decision: Decision) -> None:
        self._count_unknown(decision.pipeline, decision.result)
        feeder, drift = self._feeders.get(decision.pipeline), self._drifts.get(decision.pipeline)
        if not (feeder or drift) or not self._is_current(decision):
            return
        if feeder:
            feeder.on_decision(decision)
        if drift and decision.first_confidence is not None:
            was_alarmed = drift.confidence.alarmed
            drift.confidence.sample(decision.first_confidence)
            if drift.confidence.alarmed != was_alarmed:
                self._report(decision.pipeline)

    def on_completion(self, completion: Completion) -> None:
        self._count_unknown(completion.pipeline, completion.result)
        if feeder := self._feeders.get(completion.pipeline):
            feeder.on_completion(completion)

    def on_audit(self, audit: Audit) -> None:
        name = audit.decision.pipeline
        drift, plan, feeder = self._drifts.get(name), self._plan_of(name), self._feeders.get(name)
        if not (feeder or drift) or not self._is_current(audit.decision):
            return
        if feeder:
            feeder.on_audit(audit)
        if drift and plan and plan.agreement is not None and not audit.decision.learnt:
            confident = max(1.0, drift.calibration.samples * (1 - plan.offload_share))
            drift.agreement.audit(audit.agrees, plan.agreement, confident)
            self._report(name)

    def drift_status(self, name: str) -> DriftStatus | None:
        drift = self._drifts.get(name)
        return DriftStatus(drift.agreement.alarmed, drift.confidence.alarmed) if drift else None

    def learning_status(self, name: str) -> dict[str, object] | None:
        feeder = self._feeders.get(name)
        return feeder.learner.status() if feeder else None

    def _count_unknown(self, name: str, result: Result) -> None:
        if result.final and (result.is_unknown or name in self._unknowns) and name in self._pipelines:
            unknowns = self._unknowns.setdefault(name, Cusum(UNKNOWN_LEAD))
            unknowns.add(1 if result.is_unknown else -1)
            self._alarms.set(f"unfamiliar {name}", MOSTLY_UNKNOWN if unknowns.alarmed else None)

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
