"""What the pipelines have done recently. It hears of every result, so it adds nothing up until someone looks."""

import asyncio
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from gateway.model.classifier import Classifier, Running
from gateway.model.decision import Announcement, Audit, Completion, Decision, Listener, Refused
from gateway.observe.web.latency import Histogram
from gateway.observe.web.sources import LatestBySource, ShownSample, source_of
from gateway.process.lifetime import spawn
from gateway.settings.pipeline import PipelineSettings

WINDOW = 200  # samples; a camera that sends one a minute fills the ladder as well as one that sends thirty a second
HISTORY_S = 120
SHOWN = 12
SHOWN_EACH_S = 2  # nobody reads faster, and each costs a thumbnail
HELD_BYTES = 16_000_000  # of frames that no viewer has asked for yet
SHOWN_EVENTS = 12
SHARE_STEPS = 24


@dataclass(slots=True)
class Step:
    """Where a sample left the ladder. With no rung, it waits for the cloud."""

    rung: int | None
    kept_local: bool
    local_s: float
    cloud_s: float | None = None


@dataclass
class AskedShare:
    """The share of samples that the gateway was unsure of since the start, in a bounded number of steps."""

    steps: list[list[int]] = field(default_factory=lambda: [[0, 0]])  # samples, and those that were unsure
    step_samples: int = 5

    def add(self, unsure: bool) -> None:
        if self.steps[-1][0] >= self.step_samples:
            if len(self.steps) == SHARE_STEPS:
                pairs = zip(self.steps[::2], self.steps[1::2], strict=True)
                self.steps, self.step_samples = [[a[0] + b[0], a[1] + b[1]] for a, b in pairs], 2 * self.step_samples
            self.steps.append([0, 0])
        self.steps[-1][0] += 1
        self.steps[-1][1] += unsure


@dataclass
class PipelineActivity:
    """One pipeline's recent activity."""

    model: str = ""  # that the steps are of: another numbers its rungs differently
    steps: deque[Step] = field(default_factory=lambda: deque(maxlen=WINDOW))
    waiting: OrderedDict[str, Step] = field(default_factory=OrderedDict)
    shown: deque[ShownSample] = field(default_factory=lambda: deque(maxlen=SHOWN))
    seconds: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=HISTORY_S))  # samples, offloads
    samples: int = 0  # in this second
    offloaded: int = 0
    places: int = SHOWN  # for samples to be shown
    sources: LatestBySource = field(default_factory=LatestBySource)
    asked: AskedShare = field(default_factory=AskedShare)
    events: OrderedDict[str, Announcement] = field(default_factory=OrderedDict)  # by id, the newest last
    settings: PipelineSettings | None = None  # that it was last brought into line with

    def follow(self, classifier: Classifier) -> None:
        """Forget the pictures that may show what is now hidden."""
        if (before := self.settings) is classifier.settings:
            return
        self.settings = classifier.settings
        if before and not classifier.masks <= set(before.masks()):
            for shown in (*self.shown, *(each.shown for each in self.sources.latest.values())):
                shown.sample = shown.picture = None
            self.events = OrderedDict((id, replace(each, picture=None)) for id, each in self.events.items())


class Activity(Listener):
    """The recent answers and events of each pipeline, for the dashboard."""

    def __init__(self, pipelines: Mapping[str, Running]) -> None:
        self._pipelines = pipelines
        self.lately: defaultdict[str, PipelineActivity] = defaultdict(PipelineActivity)
        self.latencies: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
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
            lately.asked = AskedShare()
        step = Step(decision.rung if result.final else None, result.reason is not None, decision.latency_s)
        lately.steps.append(step)
        lately.samples += 1
        if not result.final:
            lately.offloaded += 1
            lately.waiting[decision.key] = step
            if len(lately.waiting) > WINDOW:
                lately.waiting.popitem(last=False)
        lately.asked.add(not decision.sure)
        self._show(lately, decision)

    def on_refusal(self, refused: Refused) -> None:
        self.lately[refused.pipeline].sources.add_error(refused.error, time.monotonic())

    def on_event(self, announcement: Announcement) -> None:
        events, id = self.lately[announcement.pipeline].events, announcement.event.id
        if announcement.picture is None and id in events:
            announcement = replace(announcement, picture=events[id].picture)
        events[id] = announcement
        if len(events) > SHOWN_EVENTS:
            del events[next((key for key, each in events.items() if each.event.end), next(iter(events)))]

    def on_audit(self, audit: Audit) -> None:
        decision = audit.decision
        if pipeline := self._pipelines.get(decision.pipeline):
            runner = pipeline.classifier.runner
            for shown in self._shown_with(decision):
                if shown.local.model == runner.model:
                    shown.audit_label = runner.manifest.labels[int(audit.probabilities.argmax())]

    def on_completion(self, completion: Completion) -> None:
        lately = self.lately[completion.pipeline]
        by_cloud = completion.result.decided_by == "cloud"
        if by_cloud:
            self.latencies[completion.pipeline, "cloud"].add(completion.latency_s)
        if step := lately.waiting.pop(completion.key, None):
            step.rung, step.kept_local = completion.rung, not by_cloud
            step.cloud_s = completion.latency_s if by_cloud else None
        for shown in self._shown_with(completion):
            shown.closing = completion.result

    def _shown_with(self, answer: Decision | Completion) -> list[ShownSample]:
        lately = self.lately[answer.pipeline]
        latest = (lately.sources.latest.get(source_of(answer.result, each)) for each in (False, True))
        return [shown for shown in (*lately.shown, *(each.shown for each in latest if each)) if shown.key == answer.key]

    def _show(self, lately: PipelineActivity, decision: Decision) -> None:
        if not (pipeline := self._pipelines.get(decision.pipeline)):
            return
        classifier, result = pipeline.classifier, decision.result
        lately.follow(classifier)
        spec = classifier.runner.input
        sample = None if spec.private else decision.sample
        shown = ShownSample(next(self._numbers), decision.key, time.monotonic(), result, spec, sample)
        if lately.places:
            self._add_to_recent(lately, replace(shown))
        lately.sources.add(source_of(result, classifier.inventory is not None), shown)

    def _add_to_recent(self, lately: PipelineActivity, newest: ShownSample) -> None:
        lately.places -= 1
        lately.shown.append(newest)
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
            for name, pipeline in self._pipelines.items():
                lately = self.lately[name]
                lately.follow(pipeline.classifier)
                lately.seconds.append((lately.samples, lately.offloaded))
                lately.samples = lately.offloaded = 0
                lately.places = min(SHOWN, lately.places + SHOWN_EACH_S)
