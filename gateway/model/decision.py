"""Frozen records of what the gateway decided, and the listeners that hear of them."""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from gateway.inputs.sample import Sample, TrackEnd
from gateway.model.ladder import Probabilities
from gateway.model.matrix import Floats
from gateway.mqtt.messages import Error, Event, Result
from gateway.mqtt.tokens import LocalAnswer, token_for
from gateway.process.logs import log


class Decision(msgspec.Struct, frozen=True, gc=False):
    """The gateway's own answer to a sample. If its result is not final, a `Completion` with the same key follows."""

    pipeline: str
    key: str  # unique to the sample, where its id is the publisher's and may not be
    result: Result
    sample: Sample
    probabilities: Probabilities  # the model's, before any learning; a taught bundle's are those of its learnt head
    sure: bool  # whether the plan let it leave
    arrived_s: float  # `time.monotonic()`; lanes may deliver samples out of order
    latency_s: float
    first_confidence: float | None = None
    learnt: bool = False  # only learning let it leave, or gave it its label
    embedding: Floats | None = None  # these two are for a taught bundle's learner
    signs: Floats | None = None
    retained: bool = False  # its sample was a retained message, of any age

    @property
    def rung(self) -> int:
        return self.result.exit - 1

    def new_token(self) -> bytes:
        """For a request about this sample. A sure one is sent only as an audit."""
        return token_for(LocalAnswer(self.result.index, self.result.confidence, self.result.unfamiliar, self.sure))

    @property
    def awaits_another_look(self) -> bool:
        """If so, it is not published, and no listener hears of it."""
        return not (self.sure or self.sample.may_ask)

    def kept_local(self, reason: str) -> "Decision":
        """The same answer as a final one, for an uncertain sample that cannot go to the cloud."""
        return replace(self, result=replace(self.result, final=True, reason=reason))


class Completion(msgspec.Struct, frozen=True, gc=False):
    """The final result of a sample that waited for the cloud."""

    pipeline: str
    key: str
    result: Result
    probabilities: Probabilities | None  # the cloud's; None if it was given up, or the cloud found it unfamiliar too
    rung: int  # whose answer this is, from 0
    latency_s: float  # since the sample arrived, in running time
    sent_bytes: int  # all that was sent for it


@dataclass(frozen=True, slots=True)
class Audit:
    """The cloud's view of a confident sample."""

    decision: Decision
    probabilities: Probabilities
    sent_bytes: int
    model: str = ""  # the cloud's, as in a result

    @property
    def agrees(self) -> bool:
        return int(self.probabilities.argmax()) == self.decision.result.index


@dataclass(frozen=True, slots=True)
class Refused:
    """A sample that got an error in place of a result."""

    pipeline: str
    error: Error
    broken_input: bool = False  # the sender is at fault, whatever the settings and the model


@dataclass(frozen=True, slots=True)
class Ended:
    """A track's end. It may be told before the last result of that track."""

    pipeline: str
    end: TrackEnd


@dataclass(frozen=True, slots=True)
class Announcement:
    """An event's start or end, as it was published."""

    pipeline: str
    event: Event
    picture: bytes | None  # a JPEG


class Listener:
    """Something that watches the gateway's decisions. It is called on the event loop, so it must be quick."""

    def on_decision(self, decision: Decision) -> None: ...

    def on_completion(self, completion: Completion) -> None: ...

    def on_audit(self, audit: Audit) -> None: ...

    def on_refusal(self, refused: Refused) -> None: ...

    def on_event(self, announcement: Announcement) -> None: ...

    def on_track_end(self, ended: Ended) -> None: ...


_METHODS = {
    Decision: "on_decision",
    Completion: "on_completion",
    Audit: "on_audit",
    Refused: "on_refusal",
    Ended: "on_track_end",
    Announcement: "on_event",
}


class Listeners(list[Listener]):
    def tell(self, record: Decision | Completion | Audit | Refused | Ended | Announcement) -> None:
        """One listener's failure does not affect the others."""
        method = _METHODS[type(record)]
        for listener in self:
            try:
                getattr(listener, method)(record)
            except Exception:
                log.exception("a listener failed", listener=type(listener).__name__)
