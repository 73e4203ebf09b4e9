"""Samples climb the local rungs and get their results. The gateway and `classify` both call this."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.batch import Arrival
from gateway.inputs.fields import timestamp
from gateway.inputs.sample import Refusal, Sample, Unencoded
from gateway.model.decision import Decision, Refused
from gateway.model.ladder import Rule
from gateway.model.runner import MAX_BATCH, Answer, Runner
from gateway.mqtt.messages import NO_ANSWER, Error, Result, label_fields
from gateway.process.faults import run_batch


class Learnt(Protocol):
    """What a gateway has learnt of its site. It has the last word at the last local rung."""

    def review(self, answer: Answer, rule: Rule) -> Answer: ...


@dataclass(frozen=True, slots=True)
class Decider:
    """A model with the plan and the learning that are in force."""

    runner: Runner
    rule: Rule
    learnt: Learnt | None = None
    pipeline: str = ""
    gateway: str | None = None

    def decide(self, arrivals: Sequence[Arrival]) -> list[Decision | Refused]:
        """One outcome for each, in order. It raises only if the model itself has failed."""
        contents = [each.content.content for each in arrivals if isinstance(each.content, Sample)]
        batches = (contents[start : start + MAX_BATCH] for start in range(0, len(contents), MAX_BATCH))
        answers = (answer for batch in batches for answer in run_batch(self._climb, batch, self.runner.try_out))
        outcomes: list[Decision | Refused] = []
        for arrival in arrivals:
            content = arrival.content
            answer = content.error if isinstance(content, Refusal) else next(answers)
            if isinstance(answer, BadSample):
                error = Error(content.id or arrival.key, content.topic, str(answer))
                outcomes.append(Refused(self.pipeline, error, isinstance(answer, BrokenInput)))
            else:
                outcomes.append(self._decision(arrival, answer))
        return outcomes

    def _climb(self, contents: Sequence[bytes | Unencoded]) -> list[Answer | BadSample]:
        return self.runner.climb(contents, self.rule)

    def _decision(self, arrival: Arrival, answer: Answer) -> Decision:
        sample, manifest = arrival.content, self.runner.manifest
        assert isinstance(sample, Sample)
        base, learnt = answer, False
        if self.learnt and answer.exit == len(manifest.rungs):
            answer = self.learnt.review(base, self.rule)
            learnt = answer.sure and not (base.sure and answer.probabilities.argmax() == base.probabilities.argmax())
        result = Result(
            id=sample.id or arrival.key or None,
            time=sample.time or (None if arrival.received is None else timestamp(arrival.received)),
            gateway=self.gateway,
            topic=sample.topic or None,
            file=sample.file,
            row=sample.row if sample.file else None,
            device=sample.device,
            midstream=sample.midstream,
            **(NO_ANSWER if answer.unfamiliar else label_fields(answer.probabilities, manifest.labels)),
            unfamiliar=answer.unfamiliar,
            box=sample.box,
            track=sample.track,
            decided_by="edge",
            exit=answer.exit,
            final=answer.sure,
            model=self.runner.model,
            plan=self.rule.name,
            late=arrival.late,
        )
        return Decision(
            self.pipeline,
            arrival.key,
            result,
            sample,
            answer.probabilities if manifest.taught else base.probabilities,
            answer.sure,
            arrival.arrived_s,
            time.monotonic() - arrival.arrived_s,
            answer.first_confidence,
            learnt,
            answer.embedding,
            answer.signs,
            retained=bool(arrival.job and arrival.job.message.retained),
        )
