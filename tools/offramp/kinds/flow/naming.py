"""An exit that corrects the network's answer with the model names that the device has announced."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from gateway.inputs.flow.model_names import MAX_NAMES
from gateway.inputs.flow.spec import NAME_ID_BYTES, NAMES_BYTES, name_id
from offramp.kinds.flow.siblings import TypeFacts

# Without a name, a sibling is at least this likely, as a share of the type that the traffic suggests.
SIBLING_SHARE = 0.85
# A name makes its type this many times likelier. With many types that is not enough alone: the traffic must fit too.
NAME_FOR = 50
# It also makes the type's siblings this many times less likely.
NAME_AGAINST = 100
# The most that a type can have while it lacks the name that it usually announces. The inventory needs more.
UNCONFIRMED = 0.75
UNRELATED = -1e4  # as a logarithm


class NamingHead(nn.Module):
    """Wraps a trained head. The features end with the ids of the device's names, one byte in each column."""

    places: torch.Tensor
    ids: torch.Tensor
    announces: torch.Tensor
    siblings: torch.Tensor
    floors: torch.Tensor
    doubts: torch.Tensor

    def __init__(self, head: nn.Module, facts: Sequence[TypeFacts]) -> None:
        super().__init__()
        self.head, self.classes = head, len(facts)
        names = sorted({name for each in facts for name in each.names}) or [b""]  # a tensor may not be empty
        siblings = torch.tensor([[index in each.siblings for index in range(self.classes)] for each in facts])
        # Spreading this share of the probability over all types leaves at most UNCONFIRMED on any one.
        doubt = (1 - UNCONFIRMED) * self.classes / (self.classes - 1)
        tables = {
            "places": 256 ** torch.arange(NAME_ID_BYTES).flip(0),
            "ids": torch.tensor([int.from_bytes(name_id(name), "big") for name in names]),
            "announces": torch.tensor([[name in each.names for each in facts] for name in names]),
            "siblings": siblings,
            "floors": torch.where(siblings, math.log(SIBLING_SHARE), UNRELATED).fill_diagonal_(0),
            "doubts": doubt * torch.tensor([each.needs_name for each in facts]),
        }
        for key, table in tables.items():
            self.register_buffer(key, table.float())

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        ids = (features[:, -NAMES_BYTES:].reshape(-1, MAX_NAMES, NAME_ID_BYTES) * self.places).sum(2, keepdim=True)
        matches = (ids == self.ids).float().amax(1) @ self.announces
        named = (matches >= matches.amax(1, keepdim=True).clamp(min=1)).float()  # the types with the most matches
        unnamed = 1 - named
        ruled_out = (named @ self.siblings).clamp(max=1) * unnamed

        logits = (self.head(features)[:, :, None] + self.floors).amax(1)
        probabilities = (logits + named * math.log(NAME_FOR) - ruled_out * math.log(NAME_AGAINST)).softmax(1)
        doubt = (probabilities * unnamed * self.doubts).sum(1, keepdim=True)
        corrected: torch.Tensor = probabilities * (1 - doubt) + (doubt / self.classes + 1e-9)
        return corrected.log()
