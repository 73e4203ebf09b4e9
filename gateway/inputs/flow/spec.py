"""How a flow becomes a model's tensor."""

import zlib
from functools import lru_cache
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from gateway.inputs.flow.encoding import HEADER, INTRODUCTION_BYTES, MAKER_BYTES, PACKET_BYTES, RECENT_BYTES, decode
from gateway.inputs.flow.model_names import MAX_NAMES
from gateway.inputs.flow.outline import OUTLINE_BYTES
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
OUTLINES_BYTES = 256
NAME_ID_BYTES = 3  # a float32 holds this many exactly
NAMES_BYTES = MAX_NAMES * NAME_ID_BYTES


class FlowInput(InputSpec, frozen=True, tag="flow"):
    """A flow model's input. The tensor is uint8, padded with zeros, in one of three layouts.

    "outline" is one row: the packets' headers, the device's maker and DHCP request, the outlines of the payloads, and
    the ids of the model names that the device has announced.
    "hex" is iBranchy's: [packets, 56, 56], a hexadecimal digit of a masked packet in each cell.
    "packed" is one row: the headers, the device's DHCP request and last long message, and the masked payloads.
    `train` no longer makes it.
    """

    private: ClassVar[bool] = True  # packets can hold passwords
    settings_type: ClassVar[type[InputSettings]] = FlowSettings

    packets: Annotated[int, msgspec.Meta(ge=1, le=MAX_PACKETS)] = 5
    layout: Literal["outline", "hex", "packed"] = "packed"

    @property
    def parts(self) -> list[int]:
        """The length of each part of the row."""
        if self.layout == "outline":
            return [self.packets * HEADER.size, MAKER_BYTES, INTRODUCTION_BYTES, OUTLINES_BYTES, NAMES_BYTES]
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
        parts: tuple[bytes, ...]
        if self.layout == "outline":
            # A packet that repeats another adds nothing.
            outlines = b"".join(dict.fromkeys([packet[size : size + OUTLINE_BYTES] for packet in packets]))
            parts = headers, encoded.maker, encoded.introduction, outlines, b"".join(map(name_id, encoded.names))
        else:
            payloads = b"".join([packet[size : size + EACH_PAYLOAD_BYTES] for packet in packets])
            parts = headers, encoded.introduction, encoded.recent, payloads
        return np.frombuffer(b"".join(map(_fit, parts, self.parts)), np.uint8)

    def blank(self) -> Tensor:
        return np.zeros((self.packets, 56, 56) if self.layout == "hex" else (sum(self.parts),), np.uint8)


@lru_cache(1024)
def name_id(name: bytes) -> bytes:
    """Never all zeros, which is padding."""
    return (zlib.crc32(name) % ((1 << 8 * NAME_ID_BYTES) - 1) + 1).to_bytes(NAME_ID_BYTES, "big")


def _fit(data: bytes, size: int) -> bytes:
    return data[:size].ljust(size, b"\0")
