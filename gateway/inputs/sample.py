"""Messages, the samples that they hold, and the reader that turns the first into the second."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from numpy.typing import NDArray

from gateway.errors import BadSample

if TYPE_CHECKING:
    from gateway.inputs.spec import InputSpec

Tensor = NDArray[Any]


class Message(msgspec.Struct, frozen=True, gc=False):
    """One MQTT message, or one piece of a local source, as a reader sees it."""

    topic: str
    payload: bytes
    received: float  # seconds since the epoch; the clock can jump
    running_s: float  # `time.monotonic()` at receipt
    id: str | None = None  # the MQTT 5 user property `id`


class Sample(msgspec.Struct, frozen=True, gc=False):
    """One thing to classify: a frame, a window or a flow."""

    data: bytes  # complete in itself: what `InputSpec.decode` reads, the outbox stores and a worker is sent
    topic: str = ""
    id: str | None = None  # the publisher's, if any
    time: str | None = None  # the publisher's, if any, in ISO 8601
    device: str | None = None
    row: int | None = None  # of a window from a file: its first data row
    address: str | None = None  # of a flow: its device's IP address
    midstream: bool = False  # of a TCP flow: its start was not seen, so these are not its first packets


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


class Reader:
    """Turns one pipeline's messages into samples, off the event loop.

    An `ordered` reader keeps state: one thread calls it, in arrival order, with as many messages as are waiting.
    Any other is called from several threads at once.
    """

    ordered = False

    def read(self, message: Message) -> Iterable[Sample | Refusal]:
        """The samples that this message is or completes. Raising `BadSample` refuses what is left of it."""
        raise NotImplementedError

    def buffers(self, message: Message, samples: int) -> bool:
        """Whether the message was only a piece of samples, and so is acknowledged without waiting for any result."""
        return False

    def expire(self, running_s: float) -> Iterable[Sample | Refusal]:
        """The samples that time alone has completed. Called about once a second, on an ordered reader only."""
        return ()

    def interrupt(self) -> None:
        """Messages may have been lost since the last one that was read. Called on an ordered reader only."""

    def suits(self, spec: "InputSpec") -> bool:
        """Whether it can go on, with what it holds, for another model that has this input."""
        return False

    def adopt(self, spec: "InputSpec") -> None:
        """Go on for a model that it suits. Called on the event loop, while a lane may be reading."""

    def status(self) -> Mapping[str, object]:
        """Fields for this pipeline's part of the status. Called on the event loop, so it only reads."""
        return {}
