"""A network with exits."""

from collections.abc import Sequence

import torch
from torch import nn


class Network(nn.Module):
    """Segments in a row, each with an exit head. Each pair becomes one rung of the bundle.

    The first segment takes a batch of the input's decoded tensors as they are, so it does its own casting and scaling.
    """

    def __init__(self, segments: Sequence[nn.Module], heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.segments, self.heads = nn.ModuleList(segments), nn.ModuleList(heads)

    def forward(self, features: torch.Tensor) -> list[torch.Tensor]:
        logits = []
        for segment, head in zip(self.segments, self.heads, strict=True):
            features = segment(features)
            logits.append(head(features))
        return logits

    def without_exits(self) -> "Network":
        return Network([nn.Sequential(*self.segments)], [self.heads[-1]])
