"""Frozen records of what the gateway decided, for whatever wants to watch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gateway.inputs.sample import Sample
from gateway.model.ladder import Probabilities
from gateway.mqtt.messages import Error, Result
from gateway.process.logs import log


@dataclass(frozen=True, slots=True)
class Decision:
    """One for each result. A sample has a local one, and if that is not final, a closing one with the same `key`."""

    pipeline: str
    key: str  # unique to the sample, where its id is the publisher's and may not be
    result: Result
    latency_s: float  # since the sample arrived, in running time
    rung: int  # the rung whose answer this is, from 0
    probabilities: Probabilities | None  # the base model's or the cloud's; None on a closing one with no reply
    sample: Sample | None = None  # on a local one
    sure: bool = True  # on a local one: whether the plan let it leave
    first_confidence: float | None = None  # on a local one
    learnt: bool = False  # on a local one: only site learning let it leave, or gave it its label
    arrived_s: float = 0.0  # on a local one, in running time; lanes may deliver samples out of order
    provisional: Result | None = None  # on a closing one: the result that it replaces
    sent_bytes: int = 0  # on a closing one: all that was sent for it


@dataclass(frozen=True, slots=True)
class Audit:
    """The cloud's view of a confident sample."""

    decision: Decision
    probabilities: Probabilities
    sent_bytes: int

    @property
    def agrees(self) -> bool:
        return int(self.probabilities.argmax()) == self.decision.result.index


@dataclass(frozen=True, slots=True)
class Refused:
    pipeline: str
    error: Error
    broken_input: bool = False  # the sender is at fault, whatever the settings and the model


Record = TypeVar("Record")


class Listeners(Generic[Record]):
    """Called on the event loop, so each must be quick. One listener's failure stays its own."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[Record], None]] = []

    def add(self, listener: Callable[[Record], None]) -> None:
        self._listeners.append(listener)

    def tell(self, record: Record) -> None:
        for listener in self._listeners:
            try:
                listener(record)
            except Exception:
                log.exception("a listener failed", listener=getattr(listener, "__qualname__", ""))
