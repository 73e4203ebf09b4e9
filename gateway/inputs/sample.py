"""Messages, the samples that they hold, and the reader that turns the first into the second."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import msgspec
from numpy.typing import NDArray

from gateway.errors import BadSample
from gateway.settings.image import Polygon, Region

if TYPE_CHECKING:
    from gateway.inputs.spec import InputSpec

Tensor = NDArray[Any]
Order = Literal["any", "source", "pipeline"]


class Message(msgspec.Struct, frozen=True, gc=False):
    """One MQTT message, or one piece of a local source, as a reader sees it."""

    topic: str
    payload: bytes
    received: float  # seconds since the epoch; the clock can jump
    running_s: float  # `time.monotonic()` at receipt
    id: str | None = None  # the MQTT 5 user property `id`
    late: bool = False  # it waited at the broker, so its time of receipt says nothing of when it was made
    content: "Sample | TrackEnd | None" = None  # in place of a payload, from a source that reads its own input
    retained: bool = False  # the broker kept it from before the subscription, so it may be of any age


class Unencoded(Protocol):
    """A sample's content as it lies in memory, such as pixels. It becomes bytes only if it is stored or sent."""

    @property
    def size_bytes(self) -> int:
        """Of its encoding if it has one yet, and otherwise of its memory."""

    def decode(self, spec: "InputSpec") -> Tensor:
        """What `spec.decode` would give for its bytes."""

    def encode(self) -> bytes:
        """Slow the first time, so never called on the event loop before a lane has called it."""


class Sample(msgspec.Struct, frozen=True, gc=False):
    """One thing to classify: a frame, a window or a flow."""

    content: bytes | Unencoded
    topic: str = ""
    id: str | None = None  # the publisher's, if any
    time: str | None = None  # the publisher's, if any, in ISO 8601
    device: str | None = None
    row: int | None = None  # of a window from a file: its first data row
    address: str | None = None  # of a flow: its device's IP address
    midstream: bool = False  # of a TCP flow: its start was not seen, so these are not its first packets
    file: str | None = None  # of a sample that `classify` read
    # Of a sample that looking made. Its `topic` may be a camera's name.
    box: Region | None = None  # of the thing that it shows, in shares of the frame
    track: int | None = None  # that thing; 0 for the whole region
    may_ask: bool = True  # False: if the gateway is unsure, the sample has no result, and another look follows

    @property
    def data(self) -> bytes:
        """Complete in itself: what `InputSpec.decode` reads, the outbox stores and a worker is sent."""
        return self.content if isinstance(self.content, bytes) else self.content.encode()

    @property
    def size_bytes(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size_bytes


class TrackEnd(msgspec.Struct, frozen=True):
    """The thing that some samples showed has gone, or its camera's stream was lost."""

    topic: str
    track: int
    seen_s: float  # when it was last in view, by `time.monotonic()`


class Refusal(msgspec.Struct, frozen=True):
    """What a reader yields in place of a sample, to refuse it and carry on with the rest of the message."""

    error: BadSample
    topic: str
    id: str | None = None


class Copy(msgspec.Struct, frozen=True):
    """How a sample is shrunk for a cloud rung."""

    format: str
    quality: int
    size: int | None = None  # pixels on the longer side; by default, the cloud model's own input
    enlarge: bool = True  # False: a picture that is smaller than that keeps its own size


class View(NamedTuple):
    """What a camera shows at present, for a person to see."""

    seen_s: float  # when its latest frame came, by `time.monotonic()`
    region: Region
    ignore: tuple[Polygon, ...]
    moving: list[Region]  # the box of each thing that is being followed
    picture: Callable[[int], bytes | None]  # a JPEG of what may be seen, at most this long; slow, and can be refused


class Reader:
    """Turns one pipeline's messages into samples, off the event loop.

    Its `order` says what state it may keep:

    - "any": none. Several lanes call it at once.
    - "source": some for each topic or camera. Each one's messages are read in order, by one lane at a time.
    - "pipeline": any. One lane calls it, in arrival order, with as many messages as are waiting.
    """

    order: Order = "any"
    buffers = False  # the last message read was only a part of some sample, so it is acknowledged without a result

    def read(self, message: Message) -> Iterable[Sample | Refusal | TrackEnd]:
        """The samples that this message is or completes. Raising `BadSample` refuses what is left of it."""
        raise NotImplementedError

    def expire(self, running_s: float) -> Iterable[Sample | Refusal | TrackEnd]:
        """The samples that time alone has completed. Called about once a second, unless `order` is "any"."""
        return ()

    def interrupt(self) -> None:
        """Messages may have been lost since the last one that was read. Called if `order` is "pipeline"."""

    def answered(self, topic: str, track: int, label: str, sure: bool) -> None:
        """The gateway or the cloud has answered for a sample of this track. Called from any thread."""

    def close(self) -> Iterable[TrackEnd]:
        """Its pipeline has stopped, so all that it follows ends."""
        return ()

    def problems(self, running_s: float) -> Mapping[str, str]:
        """The alarms to raise about its input, by name. Called on the event loop, once a second."""
        return {}

    def suits(self, spec: "InputSpec") -> bool:
        """Whether it can go on, with what it holds, for another model that has this input."""
        return False

    def adopt(self, spec: "InputSpec", is_source: Callable[[str], bool]) -> None:
        """Go on for a model that it suits, and forget what is no source now. A lane may be reading meanwhile."""

    def views(self) -> Mapping[str, View]:
        """By camera or topic, where it sees more than its samples show. Called on the event loop."""
        return {}

    def status(self) -> Mapping[str, object]:
        """Fields for this pipeline's part of the status. Called on the event loop, so it only reads."""
        return {}
