"""The running pipelines: starting them, swapping their settings and models without a pause, and removing them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gateway.errors import BadBundle, UsageError
from gateway.fleet.self_test import self_test
from gateway.fleet.swap import Swap
from gateway.inputs.source import Source
from gateway.model.classifier import Classifier, load_classifier
from gateway.model.decision import Completion, Listener, Listeners
from gateway.mqtt.sessions import Sessions
from gateway.mqtt.source import MqttSource
from gateway.mqtt.topics import Topics
from gateway.offload.dispatcher import Dispatcher
from gateway.pipeline import Pipeline
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.process.memory import return_freed_memory
from gateway.settings.daemon import GatewaySettings
from gateway.settings.load import errors_at
from gateway.settings.pipeline import PipelineSettings

if TYPE_CHECKING:
    from gateway.cameras.source import SharedCamera

DRAIN_S = 2.5
OLD_MODEL_GONE_S = 2  # after a swap, by when busy lanes have let go of it


class Pipelines(Listener):
    """Keeps `running` in step with the settings. The other parts read that mapping, and never change it.

    `on_settings` is called at the start and after each swap, before a new classifier takes a sample.
    `before_swap` is given the classifiers to come, for slow work that changes nothing yet.
    """

    settings: GatewaySettings  # those in force

    def __init__(
        self,
        running: dict[str, Pipeline],
        sessions: Sessions,
        dispatcher: Dispatcher,
        listeners: Listeners,
        alarms: Alarms,
        before_swap: Callable[[Mapping[str, Classifier]], Awaitable[None]],
        on_settings: Callable[[GatewaySettings], None],
    ) -> None:
        self._running, self._sessions, self._dispatcher = running, sessions, dispatcher
        self._alarms, self._before_swap, self._on_settings = alarms, before_swap, on_settings
        self._ending: asyncio.Task[None] | None = None
        self._cameras: dict[str, SharedCamera] = {}
        self._listeners = listeners
        listeners.append(self)

    def load(self, settings: GatewaySettings) -> None:
        """Before the start. It is slow, and raises `UsageError`."""
        self.settings, self._runtime = settings, settings.runtime
        classifiers = {name: load_classifier(name, each, self._runtime) for name, each in settings.pipelines.items()}
        self._running.update({name: self._make(name, classifier) for name, classifier in classifiers.items()})

    def start(self) -> None:
        self._begin(list(self._running.values()))

    async def stop(self) -> None:
        await asyncio.gather(*(pipeline.stop(DRAIN_S) for pipeline in self._running.values()))

    def on_completion(self, completion: Completion) -> None:
        if pipeline := self._running.get(completion.pipeline):
            pipeline.tell_reader(completion.result, completion.result.is_clear_cloud_answer)

    async def apply(self, settings: GatewaySettings, reread: bool = False) -> Swap:
        """A `fleet.swap.Apply`, for one caller at a time. All that can fail comes before the first change."""
        old_settings, before = self.settings, {name: each.classifier for name, each in self._running.items()}

        async def swap_to(settings: GatewaySettings | None = None, reread: bool = False) -> None:
            settings = settings or old_settings
            wanted = settings.pipelines.items()
            prepared = {name: await self._prepare(name, each, before.get(name), reread) for name, each in wanted}
            await self._before_swap(prepared)
            await self._swap(settings, prepared)

        await swap_to(settings, reread)
        classifiers = {name: each.classifier for name, each in self._running.items()}
        risky = tuple(name for name, new in classifiers.items() if _is_risky(before.get(name), new))
        new_input = tuple(name for name in risky if _has_new_input(before.get(name), classifiers[name]))
        return Swap(risky, new_input, undo=swap_to)

    async def _prepare(self, name: str, wanted: PipelineSettings, old: Classifier | None, reread: bool) -> Classifier:
        same_file = old and old.settings.bundle == wanted.bundle and not (reread and old.is_stale())
        if old and same_file and old.settings == wanted:
            return old
        if not same_file:
            try:
                await self_test(wanted.bundle, self._runtime)
            except BadBundle as error:
                raise BadBundle(f"pipelines.{name}.bundle: {error}") from None
        new = await asyncio.to_thread(load_classifier, name, wanted, self._runtime, old if same_file else None)
        return replace(new, reader=old.reader) if old and _is_read_alike(old, new) else new

    def _make(self, name: str, classifier: Classifier) -> Pipeline:
        """Nothing is started or opened yet. Raises `UsageError`."""
        settings, topics = classifier.settings, Topics(self.settings.root)
        with errors_at(f"pipelines.{name}."):
            source = classifier.runner.input.open_source(settings)
        old_sources = self._running[name].sources if name in self._running else ()
        if source and any(source.shares_a_stream_with(old) for old in old_sources):
            advice = "make this change in the gateway's own file, and restart it"
            raise UsageError(f"pipelines.{name}: its input cannot change in the middle of its capture; {advice}")
        sources: list[Source] = [source] if source else []
        if settings.topics and not source:
            sources.append(MqttSource(name, settings, self._sessions, topics))
        if settings.cameras:
            from gateway.cameras.source import CameraSource  # and with it the video libraries

            sources.append(CameraSource(classifier.reader, self._cameras))
        return Pipeline(name, classifier, sources, self._dispatcher, self._listeners, self._alarms)

    async def _swap(self, settings: GatewaySettings, classifiers: Mapping[str, Classifier]) -> None:
        running = self._running
        staying = {name: each for name, each in running.items() if _can_stay(each.classifier, classifiers.get(name))}
        newcomers = {name: self._make(name, each) for name, each in classifiers.items() if name not in staying}
        # Nothing fails from here on.
        if self._ending:
            self._ending.cancel()  # it could end the session of a pipeline that now returns
        await asyncio.gather(*(pipeline.stop(DRAIN_S) for name, pipeline in running.items() if name not in staying))
        self.settings = settings
        running.clear()
        running.update({name: staying.get(name) or newcomers[name] for name in classifiers})
        for name, pipeline in staying.items():
            pipeline.swap(classifiers[name])
        self._begin(list(newcomers.values()))
        asyncio.get_running_loop().call_later(OLD_MODEL_GONE_S, lambda: spawn(asyncio.to_thread(return_freed_memory)))

    def _begin(self, newcomers: list[Pipeline]) -> None:
        self._on_settings(self.settings)
        for pipeline in newcomers:
            pipeline.start(self._runtime.lanes)
        subscribed = [name for name, each in self.settings.pipelines.items() if each.topics]
        self._ending = spawn(self._sessions.end_all_but(subscribed))


def _is_read_alike(old: Classifier, new: Classifier) -> bool:
    kind = old.runner.input.settings_type
    keys = kind.model_fields.keys() - kind.keeps_reader
    same_settings = all(getattr(old.settings, key) == getattr(new.settings, key) for key in keys)
    suits_model = old.runner.input == new.runner.input or old.reader.suits(new.runner.input)
    return same_settings and suits_model and _looking(old) == _looking(new)


def _looking(classifier: Classifier) -> object:
    """All that decides how a pipeline looks at frames."""
    each = classifier.settings
    return each.looks and (classifier.look, each.masks(), each.fps, each.background, each.camera_tables)


def _can_stay(old: Classifier, new: Classifier | None) -> bool:
    """Whether the same queue, lanes and connection will do. If not, the broker holds QoS 1 input in between."""
    if new is None or old.settings.queue_bytes != new.settings.queue_bytes:
        return False
    if bool(old.settings.topics) != bool(new.settings.topics):
        return False
    if new.settings.topics and not new.settings.looks:
        return type(old.reader) is type(new.reader)
    return old.reader is new.reader


def _has_new_input(old: Classifier | None, new: Classifier) -> bool:
    if old is None or old.runner.input.kind != new.runner.input.kind:
        return True
    moved = bool(new.settings.topics) and set(old.settings.topics).isdisjoint(new.settings.topics)
    return moved or old.settings.field != new.settings.field


def _is_risky(old: Classifier | None, new: Classifier) -> bool:
    if old is None or old.runner is not new.runner or old.reader is not new.reader:
        return True
    asks_another = new.route and (old.route is None or old.route.model != new.route.model)
    takes_less = new.settings.max_message_bytes < old.settings.max_message_bytes
    return bool(asks_another) or takes_less or old.settings.topics != new.settings.topics
