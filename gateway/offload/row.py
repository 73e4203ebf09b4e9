"""What the outbox stores: samples that wait for the cloud, and results that wait to be forwarded."""

import msgspec

from gateway.model.decision import Decision
from gateway.model.ladder import Rule
from gateway.model.route import Route
from gateway.mqtt.messages import Event, Result
from gateway.mqtt.tokens import next_token


class Row(msgspec.Struct, gc=False):
    """A sample that waits for the cloud. A hundred thousand may be in memory, so results and scores stay packed."""

    key: str
    pipeline: str
    route: str  # the key of its `Route`
    rule: Rule
    rung: int  # the one that it waits for
    token: bytes  # random for each row and rung; a reply is accepted only if it carries this
    provisional: bytes  # the local `Result`
    carried: bytes  # its scores so far
    size_bytes: int
    born_s: float = 0.0  # on the outbox's running clock
    number: int = 0  # its place in the outbox
    best: bytes = b""  # the `Result` of a cloud rung that was not sure enough
    best_rung: int = 0
    sent_bytes: int = 0
    failures: float = 0
    late: bool = False
    important: bool = False  # it may be of an important class

    def climb(self, best: Result, carried: bytes) -> None:
        """On to the next cloud rung, with the answer of the last."""
        self.best, self.carried = msgspec.msgpack.encode(best), carried
        self.rung, self.token, self.failures = self.rule.next_cloud_rung(self.rung), next_token(self.token), 0


class Forward(msgspec.Struct, gc=False):
    """A final result, or an alert, that waits to cross the uplink."""

    key: str
    pipeline: str
    route: str  # the key of its `Route`; an alert with no picture may have none
    result: bytes = msgspec.field(name="provisional")  # packed; stored under the name that format 1 gave it
    size_bytes: int = 0  # of the sample or picture that goes with it
    born_s: float = 0.0
    number: int = 0
    failures: float = 0
    alert: bool = False
    forward: bool = True  # which tells it from a `Row` on disk

    def message(self) -> Result | Event:
        return msgspec.msgpack.decode(self.result, type=Event) if self.alert else unpack_result(self.result)


def unpack_result(packed: bytes) -> Result:
    return msgspec.msgpack.decode(packed, type=Result)


Stored = Row | Forward


def new_row(decision: Decision, route: Route, rule: Rule, important: bool, born_s: float) -> Row:
    """For an uncertain sample, which waits for its first cloud rung."""
    return Row(
        decision.key,
        decision.pipeline,
        route.key,
        rule,
        rule.next_cloud_rung(route.local_rungs - 1),
        decision.new_token(),
        msgspec.msgpack.encode(decision.result),
        route.carried(decision.probabilities),
        len(decision.sample.data),
        born_s=born_s,
        best_rung=decision.rung,
        late=decision.result.late,
        important=important,
    )
