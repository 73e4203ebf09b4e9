"""The networks for flows: Offramp's own, and iBranchy's."""

import torch
from torch import nn
from torch.nn import functional

from gateway.inputs.flow.spec import NAMES_BYTES, OUTLINES_BYTES, FlowInput
from offramp.train.network import Network

BUCKETS = 8191  # a prime, so that every byte of a trigram moves its hash
EMBEDDING, HIDDEN = 48, 128
EARLY_OUTLINE_BYTES = 64  # enough for a DNS name or the start of a request
DROPOUT = 0.1
MAKER_WEIGHT = 8  # it is one token, beside bags that add up dozens


class Bag(nn.Module):
    """The sum of the embeddings of a row of tokens. Token 0 is padding."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.table = nn.Embedding(tokens, EMBEDDING, padding_idx=0)
        nn.init.zeros_(self.table.weight)  # so that a token which training never saw says nothing

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.training:
            total = functional.embedding_bag(tokens, self.table.weight, mode="sum", padding_idx=0)
        else:  # the same sum; the fused one would be exported as a loop
            total = self.table(tokens).sum(1)
        return total


def trigrams_of(octets: torch.Tensor) -> torch.Tensor:
    """A token for every three bytes in a row, wherever they stand."""
    return (octets[:, :-2] * 65_536 + octets[:, 1:-1] * 256 + octets[:, 2:]) % BUCKETS


def unpack(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The hidden units and the outlines. A segment passes on these, and then the ids of the device's names."""
    hidden, outlines, _ = torch.split(features, [HIDDEN, OUTLINES_BYTES, NAMES_BYTES], 1)
    return hidden, outlines.long()


def dense(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT))


class HeaderSegment(nn.Module):
    """Reads the headers, the device's maker and DHCP request, and the start of the outlines.

    For one flow, each node of the graph costs more than its arithmetic, so all the trigrams are made at once.
    """

    places: torch.Tensor

    def __init__(self, spec: FlowInput) -> None:
        super().__init__()
        headers, maker, introduction, _, _ = spec.parts
        # The maker is one trigram. The two after it run into the DHCP request, and are not used.
        self.sizes = [headers, 1, maker - 1, introduction, EARLY_OUTLINE_BYTES]
        self.register_buffer("places", torch.arange(headers) * 256)
        self.placed = Bag(headers * 256)
        self.fields, self.maker, self.introduction, self.outlines = (Bag(BUCKETS) for _ in range(4))
        self.mix = dense(5 * EMBEDDING)

    def forward(self, row: torch.Tensor) -> torch.Tensor:
        octets = row[:, : sum(self.sizes) + 2].long()
        headers, maker, _, introduction, outlines = torch.split(trigrams_of(octets), self.sizes, 1)
        parts = [
            self.placed(octets[:, : self.sizes[0]] + self.places),
            self.fields(headers),
            self.maker(maker) * MAKER_WEIGHT,
            self.introduction(introduction),
            self.outlines(outlines),
        ]
        carried = row[:, sum(self.sizes[:-1]) :].float()
        return torch.cat([self.mix(torch.cat(parts, 1)).float(), carried], 1)


class TrigramSegment(nn.Module):
    """Adds the trigrams of all the outlines."""

    def __init__(self) -> None:
        super().__init__()
        self.outlines, self.mix = Bag(BUCKETS), dense(HIDDEN + EMBEDDING)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden, outlines = unpack(features)
        hidden = hidden + self.mix(torch.cat([hidden, self.outlines(trigrams_of(outlines))], 1))
        return torch.cat([hidden.float(), features[:, HIDDEN:]], 1)


class ConvolutionSegment(nn.Module):
    """Adds convolutions over the outlines, which see the order that a bag loses."""

    def __init__(self) -> None:
        super().__init__()
        self.octets = nn.Embedding(256, 16)
        self.convolutions = nn.Sequential(
            nn.Conv1d(16, 96, 8, stride=2), nn.ReLU(), nn.Conv1d(96, HIDDEN, 5, stride=2), nn.ReLU()
        )
        self.mix = dense(2 * HIDDEN)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden, outlines = unpack(features)
        found = self.convolutions(self.octets(outlines).transpose(1, 2)).amax(2)
        hidden = hidden + self.mix(torch.cat([hidden, found], 1))
        return torch.cat([hidden.float(), features[:, HIDDEN:]], 1)


class FlowHead(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(HIDDEN, classes)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.linear(features[:, :HIDDEN])
        return logits


def trigrams(spec: FlowInput, classes: int) -> Network:
    """Each exit reads more of the flow than the last."""
    return Network([HeaderSegment(spec), TrigramSegment(), ConvolutionSegment()], [FlowHead(classes) for _ in range(3)])


class Digits(nn.Module):
    def forward(self, digits: torch.Tensor) -> torch.Tensor:
        return digits.float() / 15


def ibranchy(spec: FlowInput, classes: int) -> Network:
    """Convolutions over the hexadecimal squares, with linear exits after the first, the third and the last.

    The paper's text gives neither the number of layers nor their widths.
    """

    def convolution(inputs: int, outputs: int, *pool: nn.Module) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), *pool, nn.BatchNorm2d(outputs), nn.ReLU())

    def linear(channels: int, side: int) -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(channels * side * side, classes))

    segments = [
        nn.Sequential(Digits(), convolution(spec.packets, 16, nn.MaxPool2d(2))),
        nn.Sequential(convolution(16, 32, nn.MaxPool2d(2)), convolution(32, 64)),
        nn.Sequential(convolution(64, 64, nn.MaxPool2d(2)), convolution(64, 64)),
    ]
    return Network(segments, [linear(16, 28), linear(64, 14), linear(64, 7)])
