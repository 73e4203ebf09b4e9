"""What the user asks for, and what each kind of input gives the trainer."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor
from offramp.data.example import Example
from offramp.train.network import Network


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line. The trainer itself applies `exits`, `epochs`, `seed` and `hold_out`."""

    data: Path
    kind: str
    network: str | None = None  # None: the kind's default
    exits: bool = True
    epochs: int | None = None
    seed: int = 0
    hold_out: float = 0.2
    for_kind: Mapping[str, Any] = field(default_factory=dict)  # the values of the kind's `train_options`
    teacher_input: Input | None = None


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The learning rate rises over the first tenth of the steps, then falls in a line to zero."""

    epochs: int
    batch: int = 64
    min_steps: int = 200  # little data takes more epochs, unless the user has fixed them
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    # "muon" takes far fewer epochs from scratch. Its steps are sized like AdamW's, so the same rates suit both.
    optimizer: Literal["adamw", "muon"] = "adamw"
    segment_rate: float = 1.0  # the segments' share of the learning rate, for pretrained ones
    exit_weights: tuple[float, ...] = ()  # in the joint loss; equal by default
    label_smoothing: float = 0.05
    balance: float = 0.5  # 0 draws classes as often as they occur, and 1 draws them equally often


def stated_groups(examples: Sequence[Example], _tensors: Tensor) -> Sequence[Hashable]:
    return [example.file if example.group is None else example.group for example in examples]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    input: Input
    examples: Sequence[Example]  # those that `input` cannot decode are named and skipped
    # From the number of classes and up to a few thousand training tensors, for scaling. Torch is already seeded.
    network: Callable[[int, Tensor], Network]
    schedule: Schedule
    # A batch of decoded tensors to a varied one, on the same device. Draw only on torch's random numbers.
    augment: Callable[[torch.Tensor], torch.Tensor] = lambda batch: batch
    # A key for each readable example: one key is never on both sides of the split. None is on neither side.
    groups: Callable[[Sequence[Example], Tensor], Sequence[Hashable]] = stated_groups
    # Changes the trained network's exits to follow rules, given the training examples, their classes and the labels.
    # The rungs are then marked `has_rules`.
    add_rules: Callable[[Network, Sequence[Example], Sequence[int], Sequence[str]], None] | None = None
