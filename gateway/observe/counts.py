"""Running totals for each pipeline, since the gateway started."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gateway.model.decision import Decision, Refused


@dataclass
class Counts:
    samples: int = 0
    errors: int = 0
    offloaded: int = 0
    sent_bytes: int = 0
    rungs: Counter[int] = field(default_factory=Counter)  # final results, by the rung that gave them, from 1
    reasons: Counter[str] = field(default_factory=Counter)


class Tally:
    def __init__(self) -> None:
        self.pipelines: defaultdict[str, Counts] = defaultdict(Counts)

    def on_decision(self, decision: Decision) -> None:
        counts, result = self.pipelines[decision.pipeline], decision.result
        counts.samples += decision.provisional is None
        counts.sent_bytes += decision.sent_bytes
        if not result.final:
            counts.offloaded += 1
        else:
            counts.rungs[decision.rung + 1] += 1
        if result.reason:
            counts.reasons[result.reason] += 1

    def on_refusal(self, refused: Refused) -> None:
        self.pipelines[refused.pipeline].errors += 1
