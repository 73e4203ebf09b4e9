"""Varies training flows to look as they might on another unit, on another network, or long after set-up."""

import torch

from gateway.inputs.flow.encoding import HEADER, MIDSTREAM
from gateway.inputs.flow.packet import SYN
from gateway.inputs.flow.spec import FlowInput

# Shares of the training flows that are varied in each way.
WITHOUT_DHCP = 0.4  # the device got its lease before the capture began
WITHOUT_MAKER = 0.4  # a maker has many MAC prefixes, and a router hides them
WITHOUT_HANDSHAKE = 0.15  # in daily use, many devices keep one connection open for weeks
STRANGERS = 0.1
STRANGERS_OF_SAME_MAKER = 0.3  # of the strangers
# Another unit may have another firmware build, so no one stretch of bytes may decide alone.
STRETCH_BYTES, STRETCHES_LOST = 8, 0.15
HEADER_BYTES_CHANGED = 0.03

HANDSHAKE_PACKETS = 2
FLAGS_AT, LENGTH_AT = 3, 10  # in HEADER
TLS_HANDSHAKE, TLS_DATA = 0x16, (0x17, 3, 3)


def vary(spec: FlowInput, batch: torch.Tensor) -> torch.Tensor:
    headers, maker, introduction, outlines, names = torch.split(batch, spec.parts, 1)

    def rows(share: float) -> torch.Tensor:
        return _chance(share, batch[:, :1])

    if spec.packets > HANDSHAKE_PACKETS:
        midstream = ((headers[:, FLAGS_AT : FLAGS_AT + 1] & SYN) > 0) & rows(WITHOUT_HANDSHAKE)
        headers = torch.where(midstream, _without_handshake(headers), headers)
        encrypted = torch.zeros_like(outlines[:1])
        encrypted[0, : len(TLS_DATA)] = torch.tensor(TLS_DATA)
        outlines = torch.where(midstream & (outlines[:, :1] == TLS_HANDSHAKE), encrypted, outlines)

    # A stranger is made of parts of other flows, so its label cannot be guessed, and the network learns to be unsure.
    # Some keep their maker, so that an unfamiliar flow leans towards that maker's types.
    stranger = rows(STRANGERS)
    headers = torch.where(stranger, headers.roll(1, 0), headers)
    introduction = torch.where(stranger, _with_noise(introduction.roll(2, 0), 0.5), introduction)
    outlines = torch.where(stranger, _with_noise(outlines.roll(3, 0), 0.5), outlines)
    maker = torch.where(stranger & ~rows(STRANGERS_OF_SAME_MAKER), maker.roll(4, 0), maker)

    headers = torch.where(_chance(HEADER_BYTES_CHANGED, headers), _noise(headers), headers)
    introduction = _with_noise(introduction, STRETCHES_LOST / 2) * ~rows(WITHOUT_DHCP)
    maker = maker * ~rows(WITHOUT_MAKER)
    return torch.cat([headers, maker, introduction, _with_noise(outlines, STRETCHES_LOST), names], 1)


def _chance(share: float, like: torch.Tensor) -> torch.Tensor:
    return torch.rand(like.shape, device=like.device) < share


def _noise(like: torch.Tensor) -> torch.Tensor:
    """Random bytes, with zeros where `like` has them."""
    return torch.randint_like(like, 256) * (like > 0)


def _with_noise(octets: torch.Tensor, share: float) -> torch.Tensor:
    """Replaces this share of the stretches."""
    width = octets.shape[1]
    lost = _chance(share, octets[:, : width // STRETCH_BYTES + 1]).repeat_interleave(STRETCH_BYTES, 1)
    start = int(torch.randint(STRETCH_BYTES, ()))
    return torch.where(lost[:, start : start + width], _noise(octets), octets)


def _without_handshake(headers: torch.Tensor) -> torch.Tensor:
    """Packets from later in the same connection: those after the handshake, in any order and of other lengths."""
    packets = headers.reshape(len(headers), -1, HEADER.size)
    count = packets.shape[1]
    later = packets[:, torch.randint(HANDSHAKE_PACKETS, count, (count,))]
    later[:, :, 0] |= (later[:, :, 0] > 0).to(later.dtype) * MIDSTREAM
    later[:, :, LENGTH_AT + 1] = _noise(later[:, :, LENGTH_AT + 1])
    return later.flatten(1)
