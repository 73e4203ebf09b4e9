"""The pictures of events: making them, and keeping each source's latest on the broker."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from gateway.events.journal import Journal, RetainedPicture
from gateway.inputs.sample import Sample
from gateway.inputs.spec import InputSpec
from gateway.model.classifier import Running
from gateway.model.route import Route
from gateway.mqtt.client import Receipt
from gateway.offload.results import Results
from gateway.process.faults import as_bad_sample

PICTURE_SIDE, PICTURE_QUALITY = 320, 70


@dataclass(frozen=True, slots=True)
class EventPicture:
    """A sample, whose picture is made only if an event needs it."""

    spec: InputSpec
    sample: Sample | Awaitable[bytes | None]  # the second is being read from the outbox
    masks: frozenset[str]  # what the picture hides
    route: Route | None  # for the outbox; None: the pipeline had no alerts


class EventPictures:
    """Makes events' pictures, and keeps each source's latest on the broker for as long as the settings allow it."""

    def __init__(
        self, pipelines: Mapping[str, Running], results: Results, journal: Journal, save_soon: Callable[[], None]
    ) -> None:
        self._pipelines, self._results, self._save_soon = pipelines, results, save_soon
        self._retained = journal.pictures
        self._sending: dict[str, asyncio.Future[Receipt]] = {}  # by topic
        self._painter = ThreadPoolExecutor(1, "event pictures")

    async def jpeg(self, picture: EventPicture | None) -> bytes | None:
        if picture is None:
            return None
        sample = picture.sample if isinstance(picture.sample, Sample) else Sample(await picture.sample or b"")
        return await asyncio.get_running_loop().run_in_executor(self._painter, _paint, picture.spec, sample)

    def retain(self, pipeline: str, source: str, jpeg: bytes, masks: frozenset[str]) -> None:
        topic = self._results.topics.picture(self._results.gateway, pipeline, source)
        self._retained[topic] = RetainedPicture(pipeline, source, masks)
        self._save_soon()
        self._send(topic, jpeg)

    def clear_outdated(self) -> None:
        for topic, picture in self._retained.items():
            if not self.may_show(picture.pipeline, picture.source, picture.masks):
                self._send(topic, b"")

    def may_show(self, pipeline: str, source: str, masks: frozenset[str]) -> bool:
        """Whether a picture that was made under these masks hides all that the settings in force do."""
        if pipeline not in self._pipelines:
            return False
        classifier = self._pipelines[pipeline].classifier
        return classifier.has_source(source) and classifier.masks_of(source) <= masks

    def _send(self, topic: str, jpeg: bytes) -> None:
        """Only the newest waits for a broker that is away."""
        if older := self._sending.get(topic):
            older.cancel()
        self._sending[topic] = receipt = self._results.send(topic, jpeg, retain=True)
        receipt.add_done_callback(partial(self._sent, topic, not jpeg))

    def _sent(self, topic: str, clears: bool, receipt: asyncio.Future[Receipt]) -> None:
        if self._sending.get(topic) is receipt:
            del self._sending[topic]
            if clears and not receipt.cancelled() and receipt.result().refusal is None:
                del self._retained[topic]
                self._save_soon()


def _paint(spec: InputSpec, sample: Sample) -> bytes | None:
    try:
        preview = spec.preview(sample.data, PICTURE_SIDE, PICTURE_QUALITY)
    except Exception as error:
        as_bad_sample(error)  # which logs a fault; the event goes without a picture
        return None
    return preview.content if preview else None
