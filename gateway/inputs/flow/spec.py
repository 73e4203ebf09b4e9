"""How a flow becomes a model's tensor."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from gateway.inputs.flow.encoding import HEADER, INTRODUCTION_BYTES, PACKET_BYTES, decode
from gateway.inputs.sample import InputSpec, Tensor

MAX_PACKETS = 32
PAYLOAD_BYTES = 512
# One long packet must leave room for the next.
EACH_PAYLOAD_BYTES = 384


class FlowInput(InputSpec, frozen=True, tag="flow"):
    """The tensor is uint8, and padded with zeros.

    "hex" is iBranchy's: [packets, 56, 56], a hexadecimal digit in each cell.
    "packed" is one row: each packet's header, the device's introduction, and the start of the payloads.
    """

    packets: Annotated[int, msgspec.Meta(ge=1, le=MAX_PACKETS)] = 5
    layout: Literal["packed", "hex"] = "packed"

    @property
    def header_bytes(self) -> int:
        return self.packets * HEADER.size

    def decode(self, data: bytes) -> Tensor:
        introduction, packets = decode(data)
        del packets[self.packets :]
        if self.layout == "hex":
            rows = b"".join(_fit(packet, PACKET_BYTES) for packet in packets)
            octets = np.frombuffer(_fit(rows, self.packets * PACKET_BYTES), np.uint8)
            return np.stack([octets >> 4, octets & 0x0F], axis=1).reshape(self.packets, 56, 56)
        size = HEADER.size
        headers = b"".join([packet[:size] for packet in packets])
        payloads = b"".join([packet[size : size + EACH_PAYLOAD_BYTES] for packet in packets])
        row = _fit(headers, self.header_bytes) + _fit(introduction, INTRODUCTION_BYTES) + _fit(payloads, PAYLOAD_BYTES)
        return np.frombuffer(row, np.uint8)

    def blank(self) -> Tensor:
        packed = (self.header_bytes + INTRODUCTION_BYTES + PAYLOAD_BYTES,)
        return np.zeros((self.packets, 56, 56) if self.layout == "hex" else packed, np.uint8)


def _fit(data: bytes, size: int) -> bytes:
    return data[:size].ljust(size, b"\0")
