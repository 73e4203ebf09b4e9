"""How a flow becomes a model's tensor."""

from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from gateway.inputs.flow.encoding import HEADER, INTRODUCTION_BYTES, PACKET_BYTES, RECENT_BYTES, decode
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.sources import open_source
from gateway.inputs.sample import Reader, Tensor
from gateway.inputs.source import Source
from gateway.inputs.spec import InputSpec, InventoryOptions
from gateway.settings.input import InputSettings

MAX_PACKETS = 32
PAYLOAD_BYTES = 512
# One long packet must leave room for the next.
EACH_PAYLOAD_BYTES = 384


class FlowInput(InputSpec, frozen=True, tag="flow"):
    """The tensor is uint8, and padded with zeros.

    "hex" is iBranchy's: [packets, 56, 56], a hexadecimal digit in each cell.
    "packed" is one row: the packets' headers, the device's introduction and recent message, and the payloads.
    """

    private: ClassVar[bool] = True  # packets can hold passwords
    settings_type: ClassVar[type[InputSettings]] = FlowSettings

    packets: Annotated[int, msgspec.Meta(ge=1, le=MAX_PACKETS)] = 5
    layout: Literal["packed", "hex"] = "packed"

    @property
    def parts(self) -> list[int]:
        """The length of each part of a packed row."""
        return [self.packets * HEADER.size, INTRODUCTION_BYTES, RECENT_BYTES, PAYLOAD_BYTES]

    def open_reader(self, settings: InputSettings) -> Reader:
        from gateway.inputs.flow.reader import FlowReader  # which imports this module

        assert isinstance(settings, FlowSettings)
        return FlowReader(self, settings)

    def open_source(self, settings: InputSettings) -> Source | None:
        assert isinstance(settings, FlowSettings)
        return open_source(settings)

    def inventory(self, settings: InputSettings) -> InventoryOptions:
        assert isinstance(settings, FlowSettings)
        return InventoryOptions(settings.max_devices, settings.flow_results)

    def decode(self, data: bytes) -> Tensor:
        encoded = decode(data)
        packets = encoded.packets[: self.packets]
        if self.layout == "hex":
            rows = b"".join(_fit(packet, PACKET_BYTES) for packet in packets)
            octets = np.frombuffer(_fit(rows, self.packets * PACKET_BYTES), np.uint8)
            return np.stack([octets >> 4, octets & 0x0F], axis=1).reshape(self.packets, 56, 56)
        size = HEADER.size
        headers = b"".join([packet[:size] for packet in packets])
        payloads = b"".join([packet[size : size + EACH_PAYLOAD_BYTES] for packet in packets])
        row = b"".join(map(_fit, (headers, encoded.introduction, encoded.recent, payloads), self.parts))
        return np.frombuffer(row, np.uint8)

    def blank(self) -> Tensor:
        return np.zeros((self.packets, 56, 56) if self.layout == "hex" else (sum(self.parts),), np.uint8)


def _fit(data: bytes, size: int) -> bytes:
    return data[:size].ljust(size, b"\0")
