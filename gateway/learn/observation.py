"""What a learner is told. A learner does no I/O, and only one thread at a time may give it observations."""

from dataclasses import dataclass, replace

from gateway.model.decision import Decision
from gateway.model.ladder import Probabilities
from gateway.model.matrix import Floats


@dataclass(frozen=True, slots=True)
class Observation:
    """One sample, without its content. No true label is ever known."""

    base: Probabilities  # of the last local rung that ran
    at_last_rung: bool
    cloud: Probabilities | None = None  # the cloud's answer, if it gave one
    cloud_hash: str = ""  # of the model that gave it
    embedding: Floats | None = None  # from a taught bundle
    signs: Floats | None = None  # what the risk of a taught bundle's answer depended on

    def answered(self, cloud: Probabilities | None, model: str) -> "Observation":
        """`model` is as in a result: name@hash."""
        return replace(self, cloud=cloud, cloud_hash=model.rpartition("@")[2])


def observation_of(decision: Decision, local_rungs: int) -> Observation:
    """Its arrays are copies, since a row keeps its whole batch in memory."""
    embedding = None if decision.embedding is None else decision.embedding.copy()
    at_last_rung = decision.result.exit == local_rungs
    return Observation(decision.probabilities.copy(), at_last_rung, embedding=embedding, signs=decision.signs)
