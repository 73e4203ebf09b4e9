"""What the outbox stores: samples that wait for the cloud, and results that wait to be forwarded."""

import msgspec

from gateway.model.ladder import Rule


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


class Forward(msgspec.Struct, gc=False):
    """A final result, or an alert, that waits to cross the uplink."""

    key: str
    pipeline: str
    route: str  # the key of its `Route`
    result: bytes = msgspec.field(
        name="provisional"
    )  # a packed `Result` or `Event`, under the name that format 1 gave it
    size_bytes: int = 0  # of the sample or picture that goes with it
    born_s: float = 0.0
    number: int = 0
    failures: float = 0
    alert: bool = False
    forward: bool = True  # which tells it from a `Row` on disk


Stored = Row | Forward
