"""A gateway and a worker in one process, with no broker. `classify --cloud` and `evaluate` use it."""

from dataclasses import dataclass, replace

import msgspec

from cloud_worker.models import Model
from gateway.errors import BadSample
from gateway.inputs.batch import Arrival
from gateway.inputs.sample import Sample
from gateway.learn.head import HeadLearner
from gateway.learn.observation import observation_of
from gateway.model.bundle import Bundle
from gateway.model.decide import Decider
from gateway.model.decision import Decision, Refused
from gateway.model.ladder import Probabilities, Rule, normal_rule
from gateway.model.route import Route, cloud_answer
from gateway.mqtt.messages import Result
from gateway.mqtt.requests import Reply
from gateway.settings.runtime import RuntimeSettings, cores
from offramp.calibration.calibrate import cloud_model
from offramp.calibration.progress import note
from offramp.calibration.scoring import PACKET_LIMIT_BYTES, check_pair
from offramp.data.framing import AS_STORED, Framing

AUDIT_EVERY = 100  # sure samples: a gateway's default share, without its chance


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one sample."""

    decision: Decision  # the gateway's own answer
    result: Result  # the final one
    sent_bytes: int = 0  # an audit's too


class OfflineGateway:
    """Classifies one sample at a time, and has the cloud's answer at once. A taught bundle learns as it goes."""

    def __init__(
        self,
        bundle: Bundle,
        cloud: Bundle | None = None,
        rule: Rule | None = None,
        framing: Framing = AS_STORED,
    ) -> None:
        manifest = bundle.manifest
        self.runner, self.rule = framing.runner(bundle), rule or normal_rule(manifest)
        self._route: Route | None = None
        if cloud:
            check_pair(bundle, cloud)
            if manifest.cloud and manifest.cloud.hash != cloud.hash:
                note(f"{manifest.name} was made for another version of {manifest.cloud.name}.")
            self._worker = Model(cloud, RuntimeSettings(model_threads=min(cores(), 8)))
            top = manifest.cloud or cloud_model(cloud)
            inputs = self.runner.input, framing.of(top.input)
            self._route = Route(cloud.manifest.name, top.hash, manifest.labels, len(manifest.rungs), top.rungs, *inputs)
        self._audits = bool(manifest.taught and manifest.taught.cloud_is_better)
        self.restart()

    def restart(self) -> None:
        """Forgets all that was learnt, as a new gateway would."""
        self._learner = HeadLearner(self.runner.head) if self.runner.head else None
        self._sure_count = 0

    @property
    def decider(self) -> Decider:
        """The gateway's own part, with what has been learnt so far."""
        return Decider(self.runner, self.rule, self._learner.learnt if self._learner else None)

    def classify(self, sample: Sample) -> Outcome:
        """Raises `BadSample`. An unsure sample that cannot or may not go to the cloud has the reason "offline"."""
        (decision,) = self.decider.decide([Arrival(sample)])
        if isinstance(decision, Refused):
            raise BadSample(decision.error.error)
        self._sure_count += decision.sure
        outcome, cloud = Outcome(decision, decision.result), None
        if not decision.sure and self._route and sample.may_ask and len(self.rule.thresholds) > self._route.local_rungs:
            outcome, cloud = self._climb(decision, self._route)
        elif not decision.sure:
            return replace(outcome, result=decision.kept_local("offline").result)
        elif self._route and self._audits and self._sure_count % AUDIT_EVERY == 0:
            reply, sent_bytes = self._ask(sample, self._route, self._route.top_rung)
            cloud = self._route.probabilities(reply, self._route.top_rung, b"")
            outcome = replace(outcome, sent_bytes=sent_bytes)
        if self._learner:
            self._learner.observe([observation_of(decision, len(self.runner.manifest.rungs)).answered(cloud, "")])
        return outcome

    def cloud_class(self, sample: Sample) -> int | None:
        """What the cloud model alone would say, if there is one. Nothing is learnt from it."""
        if self._route is None:
            return None
        reply, _ = self._ask(sample, self._route, self._route.top_rung)
        return int(self._route.probabilities(reply, self._route.top_rung, b"").argmax())

    def _climb(self, decision: Decision, route: Route) -> tuple[Outcome, Probabilities | None]:
        rung, carried, total_bytes = route.local_rungs - 1, route.carried(decision.probabilities), 0
        while True:
            rung = self.rule.next_cloud_rung(rung)
            reply, sent_bytes = self._ask(decision.sample, route, rung)
            probabilities, total_bytes = route.probabilities(reply, rung, carried), total_bytes + sent_bytes
            result, is_final = cloud_answer(decision.result, route.model, reply, probabilities, route, self.rule, rung)
            if is_final:
                outcome = Outcome(decision, msgspec.structs.replace(result, final=True), total_bytes)
                return outcome, None if result.is_unknown else probabilities
            carried = route.carried(probabilities)

    def _ask(self, sample: Sample, route: Route, rung: int) -> tuple[Reply, int]:
        payload = route.payload(sample.data, rung, PACKET_LIMIT_BYTES)
        (reply,) = self._worker.answer([b""], [payload])
        if reply.error:
            raise BadSample(f"the cloud model cannot answer: {reply.error}")
        return reply, len(payload)
