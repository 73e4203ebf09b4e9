"""What a learner is told, and what the two kinds of learner have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from gateway.model.decide import Learnt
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


class Learner(Protocol):
    """It does no I/O. Only one thread at a time may call `observe`."""

    @property
    def learnt(self) -> Learnt | None:
        """What to answer with now. It is replaced when more is learnt, and never changed."""

    def observe(self, observations: Sequence[Observation]) -> None:
        """Slow, when it fits a model."""

    def status(self) -> dict[str, object]: ...
