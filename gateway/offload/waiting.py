"""A sample that waits for the cloud, and its states.

    QUEUED -> SENDING -> ASKED -> FINISHING -> (removed from the outbox)
       ^---------+---------+      a failure, or an answer that sends it to a higher rung, queues it again

A sample can be given up in any state, and a late reply can finish one that is queued.
"""

import asyncio
from enum import Enum, auto

import msgspec

from gateway.model.route import Route
from gateway.offload.row import Row


class State(Enum):
    QUEUED = auto()  # it waits for the link, a worker or its turn
    SENDING = auto()  # its request is being encoded or uploaded
    ASKED = auto()  # the broker has its request, and a reply is due
    FINISHING = auto()  # its final result is on its way to the broker


class WaitingSample(msgspec.Struct, eq=False, gc=False):
    """The `Offloader` owns it. `row` is the part that outlasts a restart.

    The garbage collector does not track it: walking a full outbox would stall the event loop.
    """

    row: Row
    route: Route
    model: str  # the cloud model that it is asked of
    state: State = State.QUEUED
    data: bytes | None = None  # of a live sample, so that its request does not wait for the disk
    request: asyncio.Future[None] | None = None  # while SENDING or ASKED; done when it needs no more waiting
    finished: asyncio.Future[None] | None = None  # while FINISHING
    kept_until: asyncio.Future[bool] | None = None  # while FINISHING: a listener saves what its answer showed
    wrong_replies: int = 0  # from workers with other labels
    wrong_in_a_row: int = 0  # of those, since any worker last answered well
    wrong_reply_s: float = 0.0  # when the last one came

    def stop_waiting(self) -> None:
        if self.request and not self.request.done():
            self.request.set_result(None)
