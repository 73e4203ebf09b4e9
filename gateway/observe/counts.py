"""Running totals for each pipeline, since the gateway started."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gateway.model.decision import Completion, Decision, Listener, Refused


@dataclass
class Counts:
    samples: int = 0
    errors: int = 0
    offloaded: int = 0
    sent_bytes: int = 0
    rungs: Counter[int] = field(default_factory=Counter)  # final results, by the rung that gave them, from 1
    reasons: Counter[str] = field(default_factory=Counter)

    def add_final(self, final: Decision | Completion) -> None:
        self.rungs[final.rung + 1] += 1
        if final.result.reason:
            self.reasons[final.result.reason] += 1


class Tally(Listener):
    """Keeps each pipeline's `Counts`."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counts] = defaultdict(Counts)

    def of(self, pipeline: str) -> Counts:
        return self._counts.get(pipeline) or Counts()

    def on_decision(self, decision: Decision) -> None:
        counts = self._counts[decision.pipeline]
        counts.samples += 1
        if decision.result.final:
            counts.add_final(decision)
        else:
            counts.offloaded += 1

    def on_completion(self, completion: Completion) -> None:
        counts = self._counts[completion.pipeline]
        counts.sent_bytes += completion.sent_bytes
        counts.add_final(completion)

    def on_refusal(self, refused: Refused) -> None:
        self._counts[refused.pipeline].errors += 1
