"""What the pipelines have done of late. It hears of every result, so it leaves the sums until someone looks."""

import asyncio
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from gateway.inputs.kinds import Input
from gateway.inputs.sample import Sample
from gateway.model.decision import Audit, Completion, Decision, Listener, Refused
from gateway.mqtt.messages import Error, Result
from gateway.observe.watched import Watched
from gateway.observe.web.latency import Histogram
from gateway.process.lifetime import spawn

WINDOW = 200  # samples; a camera that sends one a minute fills the ladder as well as one that sends thirty a second
HISTORY_S = 120
SHOWN = 12
SHOWN_EACH_S = 2  # nobody reads faster, and each costs a thumbnail
HELD_BYTES = 16_000_000  # of frames that no viewer has asked for yet
SHOWN_ERRORS = 10
LONGEST_TEXT = 300


@dataclass(slots=True)
class Step:
    """Where a sample left the ladder. With no rung, it waits for the cloud."""

    rung: int | None
    kept_local: bool
    local_s: float
    cloud_s: float | None = None


@dataclass(slots=True)
class Shown:
    number: int
    key: str
    at_s: float
    local: Result
    spec: Input  # with the region that was in force
    sample: Sample | None
    closing: Result | None = None
    audit_label: str | None = None
    thumbnail: asyncio.Future[tuple[bytes, str] | None] | None = None


@dataclass
class Lately:
    model: str = ""  # that the steps are of: another numbers its rungs differently
    steps: deque[Step] = field(default_factory=lambda: deque(maxlen=WINDOW))
    waiting: OrderedDict[str, Step] = field(default_factory=OrderedDict)
    shown: deque[Shown] = field(default_factory=lambda: deque(maxlen=SHOWN))
    seconds: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=HISTORY_S))  # samples, offloads
    samples: int = 0  # in this second
    offloaded: int = 0
    places: int = SHOWN  # for samples to be shown


class Activity(Listener):
    def __init__(self, pipelines: Mapping[str, Watched]) -> None:
        self._pipelines = pipelines
        self.lately: defaultdict[str, Lately] = defaultdict(Lately)
        self.latencies: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self.errors: deque[tuple[float, str, Error]] = deque(maxlen=SHOWN_ERRORS)
        self.began_s = time.monotonic()
        self._numbers = count(time.time_ns() // 1000)  # a page that outlives a restart must not see one twice

    async def start(self) -> None:
        self._task = spawn(self._tick())

    async def stop(self) -> None:
        self._task.cancel()

    def on_decision(self, decision: Decision) -> None:
        lately, result = self.lately[decision.pipeline], decision.result
        self.latencies[decision.pipeline, "edge"].add(decision.latency_s)
        if result.model != lately.model:
            lately.model = result.model
            lately.steps.clear()
        step = Step(decision.rung if result.final else None, result.reason is not None, decision.latency_s)
        lately.steps.append(step)
        lately.samples += 1
        if not result.final:
            lately.offloaded += 1
            lately.waiting[decision.key] = step
            if len(lately.waiting) > WINDOW:
                lately.waiting.popitem(last=False)
        if lately.places:
            self._show(lately, decision)

    def on_refusal(self, refused: Refused) -> None:
        error = refused.error
        short = Error(error.id[:LONGEST_TEXT], error.topic[:LONGEST_TEXT], error.error[:LONGEST_TEXT])
        self.errors.append((time.monotonic(), refused.pipeline, short))

    def on_audit(self, audit: Audit) -> None:
        decision = audit.decision
        if pipeline := self._pipelines.get(decision.pipeline):
            runner = pipeline.classifier.runner
            for shown in self.lately[decision.pipeline].shown:
                if shown.key == decision.key and shown.local.model == runner.model:
                    shown.audit_label = runner.manifest.labels[int(audit.probabilities.argmax())]

    def on_completion(self, completion: Completion) -> None:
        lately = self.lately[completion.pipeline]
        by_cloud = completion.result.decided_by == "cloud"
        if by_cloud:
            self.latencies[completion.pipeline, "cloud"].add(completion.latency_s)
        if step := lately.waiting.pop(completion.key, None):
            step.rung, step.kept_local = completion.rung, not by_cloud
            step.cloud_s = completion.latency_s if by_cloud else None
        for shown in lately.shown:
            if shown.key == completion.key:
                shown.closing = completion.result

    def _show(self, lately: Lately, decision: Decision) -> None:
        if not (pipeline := self._pipelines.get(decision.pipeline)):
            return
        spec = pipeline.classifier.runner.input
        sample = None if spec.private else decision.sample
        lately.places -= 1
        lately.shown.append(Shown(next(self._numbers), decision.key, time.monotonic(), decision.result, spec, sample))
        room_bytes = HELD_BYTES // len(self.lately)
        for shown in reversed(lately.shown):
            room_bytes -= shown.sample.size_bytes if shown.sample else 0
            if room_bytes < 0 and shown is not lately.shown[-1]:
                shown.sample = None

    async def _tick(self) -> None:
        due_s = time.monotonic()
        while True:
            due_s = max(due_s + 1, time.monotonic())
            await asyncio.sleep(due_s - time.monotonic())
            for name in self.lately.keys() - self._pipelines.keys():
                del self.lately[name]
            for name in self._pipelines:
                lately = self.lately[name]
                lately.seconds.append((lately.samples, lately.offloaded))
                lately.samples = lately.offloaded = 0
                lately.places = min(SHOWN, lately.places + SHOWN_EACH_S)
