"""The recipe for flows."""

from functools import partial

import torch

from gateway.errors import UsageError
from gateway.inputs.flow.encoding import HEADER, MIDSTREAM
from gateway.inputs.flow.packet import SYN
from gateway.inputs.flow.spec import FlowInput
from offramp.kinds.flow.data import read_captures
from offramp.kinds.flow.networks import ibranchy, trigrams
from offramp.train.recipe import Options, Recipe, Schedule

# Shares of the training flows that are varied in each way.
UNINTRODUCED = 0.3  # a device that got its lease before the capture began
MIDSTREAMED = 0.05
STRANGERS = 0.1
# Another unit has other names and another firmware build, so no one stretch of bytes may decide alone.
STRETCH_BYTES, STRETCHES_LOST = 8, 0.15
HEADER_BYTES_CHANGED = 0.03

HANDSHAKE_PACKETS = 2
FLAGS_AT = 3


def recipe(options: Options, packets: int | None = None) -> Recipe:
    packets = packets or FlowInput().packets
    if options.network == "ibranchy":
        spec = FlowInput(packets, "hex")
        return Recipe(
            input=spec,
            examples=read_captures(options.data, spec),
            network=lambda classes, _: ibranchy(spec, classes),
            schedule=Schedule(epochs=10, learning_rate=1e-3),
        )
    if options.network not in (None, "trigrams"):
        raise UsageError(f"--network: flows have trigrams and ibranchy, not {options.network}")
    spec = FlowInput(packets)
    return Recipe(
        input=spec,
        examples=read_captures(options.data, spec),
        network=lambda classes, _: trigrams(spec, classes),
        schedule=Schedule(epochs=12, batch=128, min_steps=400, learning_rate=6e-3, label_smoothing=0.02, balance=0.65),
        augment=partial(vary, spec),
    )


def vary(spec: FlowInput, batch: torch.Tensor) -> torch.Tensor:
    """The same flows as another unit, or a gateway that started later, might show them."""
    count, device = len(batch), batch.device

    def chance(share: float, *shape: int) -> torch.Tensor:
        return torch.rand(count, *shape, device=device) < share

    def noise(like: torch.Tensor) -> torch.Tensor:
        return torch.randint_like(like, 256) * (like > 0)

    def patchy(octets: torch.Tensor, share: float) -> torch.Tensor:
        lost = chance(share, octets.shape[1] // STRETCH_BYTES + 1).repeat_interleave(STRETCH_BYTES, 1)
        start = int(torch.randint(STRETCH_BYTES, ()))
        return torch.where(lost[:, start : start + octets.shape[1]], noise(octets), octets)

    headers, introduction, recent, payloads = torch.split(batch, spec.parts, 1)
    if spec.packets > HANDSHAKE_PACKETS:
        opens = (headers[:, FLAGS_AT : FLAGS_AT + 1] & SYN) > 0
        headers = torch.where(opens & chance(MIDSTREAMED, 1), _without_handshake(headers), headers)

    # A stranger is made of parts of other flows, so its label cannot be guessed, and the network learns to be unsure.
    stranger = chance(STRANGERS, 1)
    headers = torch.where(stranger, headers.roll(1, 0), headers)
    introduction = torch.where(stranger, patchy(introduction.roll(2, 0), 0.5), introduction)
    recent = torch.where(stranger, patchy(recent.roll(4, 0), 0.5), recent)
    payloads = torch.where(stranger, patchy(payloads.roll(3, 0), 0.5), payloads)

    headers = torch.where(chance(HEADER_BYTES_CHANGED, spec.parts[0]), noise(headers), headers)
    introduction = patchy(introduction, STRETCHES_LOST / 2) * ~chance(UNINTRODUCED, 1)
    recent = patchy(recent, STRETCHES_LOST) * ~chance(UNINTRODUCED, 1)
    return torch.cat([headers, introduction, recent, patchy(payloads, STRETCHES_LOST)], 1)


def _without_handshake(headers: torch.Tensor) -> torch.Tensor:
    packets = headers.reshape(len(headers), -1, HEADER.size)
    count = packets.shape[1]
    later = packets[:, torch.randint(HANDSHAKE_PACKETS, count, (count,))]
    later[:, :, 0] |= (later[:, :, 0] > 0).to(later.dtype) * MIDSTREAM
    return later.flatten(1)
