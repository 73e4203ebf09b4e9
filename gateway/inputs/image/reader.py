"""A camera's message becomes a frame."""

from collections.abc import Iterable

from gateway.inputs.sample import Message, Reader, Sample
from gateway.settings.pipeline import PipelineSettings


class FrameReader(Reader):
    def __init__(self, settings: PipelineSettings) -> None:
        self._settings = settings

    def read(self, message: Message) -> Iterable[Sample]:
        return [Sample(message.payload, message.topic, message.id)]
