"""The requests that wait for a lane."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from cloud_worker.models import Model

SMOOTHING = 0.2
WORTH_SHARING_S = 0.001  # less work than this is done sooner by one lane than by waking a second


@dataclass(frozen=True, slots=True)
class Request:
    """One sample to classify. It is answered by the model that was loaded when it came, even after a reload."""

    model: Model
    gateway: str
    token: bytes
    data: bytes


class Backlog:
    """A queue for each model, shared by the lanes. It refuses a request that it could not answer in time."""

    def __init__(self, lanes: int, max_batch: int, max_wait_s: float, limit_bytes: int) -> None:
        self._lanes, self._max_batch, self._max_wait_s, self._limit_bytes = lanes, max_batch, max_wait_s, limit_bytes
        self._changed = threading.Condition()
        self._waiting: dict[Model, OrderedDict[bytes, Request]] = {}  # by model, then token
        self._sample_s: WeakKeyDictionary[Model, float] = WeakKeyDictionary()  # so that old models are freed
        self._size_bytes = 0
        self.running = 0

    def __len__(self) -> int:
        with self._changed:
            return sum(map(len, self._waiting.values()))

    def wait_s(self) -> float:
        """How long a request that came now would wait."""
        with self._changed:
            return sum(len(each) * self._sample_s[model] for model, each in self._waiting.items()) / self._lanes

    def put(self, request: Request) -> bool:
        """Whether it was taken. A retry of a request that is still waiting joins it."""
        with self._changed:
            if request.token in self._waiting.get(request.model, ()):
                return True
            overfull = self._size_bytes + len(request.data) > self._limit_bytes
            if self._waiting and (overfull or self.wait_s() > self._max_wait_s):
                return False
            self._waiting.setdefault(request.model, OrderedDict())[request.token] = request
            self._size_bytes += len(request.data)
            if len(self._waiting[request.model]) == 1:  # the lane that wakes passes on what it does not take
                self._changed.notify()
            return True

    def take(self) -> list[Request]:
        """A batch for one model; models take turns. It never waits to fill a batch, and leaves other lanes a share."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            model = next(iter(self._waiting))
            waiting = self._waiting.pop(model)
            is_quick = len(waiting) * self._sample_s[model] < WORTH_SHARING_S
            count = min(self._max_batch, len(waiting) if is_quick else max(1, len(waiting) // self._lanes))
            batch = [waiting.popitem(last=False)[1] for _ in range(count)]
            if waiting:
                self._waiting[model] = waiting
                self._changed.notify()
            self._size_bytes -= sum(len(request.data) for request in batch)
            self.running += count
            return batch

    def done(self, count: int) -> None:
        with self._changed:
            self.running -= count

    def timed(self, model: Model, sample_s: float) -> None:
        before_s = self._sample_s.get(model, sample_s)
        self._sample_s[model] = before_s + SMOOTHING * (sample_s - before_s)
