"""Pieces of captures become flows. Each topic is a capture of its own."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from gateway.errors import BadSample, BrokenInput
from gateway.inputs.flow.capture import CaptureParser, starts_capture
from gateway.inputs.flow.hosts import Hosts
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.flow.table import FlowTable
from gateway.inputs.sample import Message, Reader, Refusal, Sample

# Each has a flow table of its own, because each has a clock of its own.
MAX_CAPTURES = 16
# A new file that begins this long before the last one ended is another recording, not the next part.
REWIND_S = 1.0

COUNTS = ("packets", "duplicates", "unknown_link", "flows", "flows_of_no_device", "flows_forgotten")


class CaptureStream:
    """One topic's capture: whole files one after another, or a file cut anywhere."""

    def __init__(self, table: FlowTable) -> None:
        self.table = table
        self.parser: CaptureParser | None = CaptureParser()  # None: its place is lost until the next file header
        self.heard_s = 0.0


class FlowReader(Reader):
    """Turns pieces of captures into flows."""

    order = "pipeline"
    buffers = True

    def __init__(self, spec: FlowInput, settings: FlowSettings, wanted: Collection[bytes] | None = None) -> None:
        self._spec, self._settings = spec, settings
        self._hosts = Hosts(settings, wanted)
        self._streams: OrderedDict[str, CaptureStream] = OrderedDict()
        self.counts = Counter(dict.fromkeys(COUNTS, 0))

    def read(self, message: Message) -> Iterator[Sample | Refusal]:
        topic = message.topic
        if not message.payload:  # how a sender says that its capture has ended
            yield from self.end(topic)
            return
        if topic not in self._streams:
            if len(self._streams) == MAX_CAPTURES:
                yield from self.end(next(iter(self._streams)))
            self._streams[topic] = CaptureStream(FlowTable(self._spec, self._settings, self._hosts, self.counts, topic))
        self._streams.move_to_end(topic)
        stream = self._streams[topic]
        stream.heard_s = message.running_s
        if new_file := starts_capture(message.payload):
            yield from _cut_off(stream, topic)
            stream.parser = CaptureParser()
        if stream.parser is None:
            raise BrokenInput("an earlier piece of this capture was lost or damaged; send its file header again")
        try:
            frames = stream.parser.feed(message.payload)
            if new_file and (first := next(frames, None)):
                if first[0] < stream.table.clock_s - REWIND_S:
                    yield from stream.table.flush()
                frames = chain([first], frames)
            yield from stream.table.add(frames)
        except BadSample:
            stream.parser = None if stream.parser.begun else CaptureParser()
            raise

    def end(self, topic: str) -> Iterator[Sample | Refusal]:
        """This capture is over: the flows that were waiting, and a refusal if it stopped within a packet."""
        if stream := self._streams.pop(topic, None):
            yield from stream.table.flush()
            yield from _cut_off(stream, topic)

    def expire(self, running_s: float) -> Iterator[Sample]:
        for stream in self._streams.values():
            yield from stream.table.expire(stream.table.clock_s + running_s - stream.heard_s)

    def interrupt(self) -> None:
        for stream in self._streams.values():
            if stream.parser and stream.parser.pending_bytes:
                stream.parser = None

    def status(self) -> Mapping[str, object]:
        return dict(self.counts)


def _cut_off(stream: CaptureStream, topic: str) -> Iterator[Refusal]:
    if stream.parser and stream.parser.pending_bytes:
        yield Refusal(BrokenInput("the capture is cut off; the packets before the cut were read"), topic)
