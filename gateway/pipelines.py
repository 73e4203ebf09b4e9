"""The running pipelines: starting them, swapping their settings and models without a pause, and removing them."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gateway.errors import BadBundle, UsageError
from gateway.fleet.self_test import self_test
from gateway.fleet.swap import Swap
from gateway.inputs.flow.sources import read_source
from gateway.inputs.sample import Message
from gateway.inputs.source import Source
from gateway.model.classifier import Classifier, load_classifier
from gateway.mqtt.intake import Job
from gateway.mqtt.sessions import Sessions
from gateway.pipeline import Pipeline
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.memory import return_freed_memory
from gateway.settings.daemon import GatewaySettings
from gateway.settings.pipeline import PipelineSettings

DRAIN_S = 2.5
OLD_MODEL_GONE_S = 2  # after a swap, by when busy lanes have let go of it


class Pipelines(Mapping[str, Pipeline]):
    """Its members come and go, so look one up each time."""

    settings: GatewaySettings  # those in force

    def __init__(self, sessions: Sessions, alarms: Alarms, make: Callable[[str, Classifier], Pipeline]) -> None:
        # Called at the start and after each swap, before a new classifier takes a sample.
        self.on_settings: list[Callable[[GatewaySettings], None]] = []
        self._sessions, self._alarms, self._make = sessions, alarms, make
        self._running: dict[str, Pipeline] = {}
        self._ending: asyncio.Task[None] | None = None

    def __getitem__(self, name: str) -> Pipeline:
        return self._running[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._running)

    def __len__(self) -> int:
        return len(self._running)

    def load(self, settings: GatewaySettings) -> None:
        """Before the start. It is slow, and raises `UsageError`."""
        self.settings, self._runtime = settings, settings.runtime
        classifiers = {name: load_classifier(name, each, self._runtime) for name, each in settings.pipelines.items()}
        self._running = {name: self._make(name, classifier) for name, classifier in classifiers.items()}

    def start(self) -> None:
        self._begin(list(self.values()))

    async def stop(self) -> None:
        await asyncio.gather(*(pipeline.stop(DRAIN_S) for pipeline in self.values()))

    async def apply(self, settings: GatewaySettings, reread: bool = False) -> Swap:
        """A `fleet.swap.Apply`, for one caller at a time. All that can fail comes before the first change."""
        classifiers = {name: await self._prepare(name, each, reread) for name, each in settings.pipelines.items()}
        before = {name: pipeline.classifier for name, pipeline in self.items()}
        risky = tuple(name for name, new in classifiers.items() if _is_risky(before.get(name), new))
        undo = partial(self._swap, self.settings, before)
        await self._swap(settings, classifiers)
        return Swap(risky, undo)

    async def _prepare(self, name: str, wanted: PipelineSettings, reread: bool) -> Classifier:
        old = self[name].classifier if name in self else None
        same_file = old and old.settings.bundle == wanted.bundle and not (reread and old.is_stale())
        if old and same_file and old.settings == wanted:
            return old
        if not same_file:
            try:
                await self_test(wanted.bundle, self._runtime)
            except BadBundle as error:
                raise BadBundle(f"pipelines.{name}.bundle: {error}") from None
        same_model = old if old and same_file and old.settings.region == wanted.region else None
        new = await asyncio.to_thread(load_classifier, name, wanted, self._runtime, same_model)
        if old and _is_read_alike(old, new):
            new = replace(new, reader=old.reader, source=old.source)
        if old and old.source and new.source and old.source.is_read_once_with(new.source) and not _can_stay(old, new):
            advice = "make this change in the gateway's own file, and restart it"
            raise UsageError(f"pipelines.{name}: its input cannot change in the middle of its capture; {advice}")
        return new

    async def _swap(self, settings: GatewaySettings, classifiers: Mapping[str, Classifier]) -> None:
        if self._ending:
            self._ending.cancel()  # it could end the session of a pipeline that now returns
        leaving = [name for name in self if not _can_stay(self[name].classifier, classifiers.get(name))]
        await asyncio.gather(*(self[name].stop(DRAIN_S) for name in leaving))
        staying = {name: pipeline for name, pipeline in self.items() if name not in leaving}
        self.settings = settings
        self._running = {name: staying.get(name) or self._make(name, each) for name, each in classifiers.items()}
        for name, pipeline in staying.items():
            pipeline.swap(classifiers[name])
        self._begin([pipeline for name, pipeline in self.items() if name not in staying])
        asyncio.get_running_loop().call_later(OLD_MODEL_GONE_S, lambda: spawn(asyncio.to_thread(return_freed_memory)))

    def _begin(self, newcomers: list[Pipeline]) -> None:
        for listener in self.on_settings:
            listener(self.settings)
        for pipeline in newcomers:
            pipeline.start(self._runtime.lanes)
            if source := pipeline.classifier.source:
                alarm = partial(self._alarms.set, f"input {pipeline.name}")
                report = partial(asyncio.get_running_loop().call_soon_threadsafe, alarm)
                arguments = pipeline, source, report
                threading.Thread(target=_feed, args=arguments, name=f"source {pipeline.name}", daemon=True).start()
        self._ending = spawn(self._sessions.end_all_but(self))


def _feed(pipeline: Pipeline, source: Source, report: Callable[[str | None], object]) -> None:
    """Until the source ends, or gives a piece after the pipeline has."""

    def take(message: Message) -> None:
        if pipeline.intake.closed:
            raise EOFError
        pipeline.intake.feed(Job(message))

    with suppress(EOFError):
        read_source(source, take, report)


def _is_read_alike(old: Classifier, new: Classifier) -> bool:
    kind = old.runner.input.settings_type
    keys = kind.model_fields.keys() - kind.keeps_reader
    same_settings = all(getattr(old.settings, key) == getattr(new.settings, key) for key in keys)
    return same_settings and (old.runner.input == new.runner.input or old.reader.suits(new.runner.input))


def _can_stay(old: Classifier, new: Classifier | None) -> bool:
    """Whether the same queue, lanes and connection will do. If not, the broker holds QoS 1 input in between."""
    if new is None or old.settings.queue_bytes != new.settings.queue_bytes:
        return False
    return type(old.reader) is type(new.reader) and old.source is new.source


def _is_risky(old: Classifier | None, new: Classifier) -> bool:
    if old is None or old.runner is not new.runner or old.reader is not new.reader or old.filters != new.filters:
        return True
    asks_another = new.route and (old.route is None or old.route.model != new.route.model)
    return bool(asks_another) or new.settings.max_message_bytes < old.settings.max_message_bytes
