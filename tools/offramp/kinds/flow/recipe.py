"""How a flow model is trained."""

from collections.abc import Sequence
from functools import partial

from torch import nn

from gateway.errors import UsageError
from gateway.inputs.flow.spec import FlowInput
from offramp.calibration.progress import note
from offramp.data.example import Example
from offramp.kinds.flow.augment import vary
from offramp.kinds.flow.data import read_captures
from offramp.kinds.flow.naming import NamingHead
from offramp.kinds.flow.networks import ibranchy, trigrams
from offramp.kinds.flow.siblings import describe, type_facts
from offramp.train.network import Network
from offramp.train.recipe import Options, Recipe, Schedule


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
    spec = FlowInput(packets, "outline")
    return Recipe(
        input=spec,
        examples=read_captures(options.data, spec),
        network=lambda classes, _: trigrams(spec, classes),
        schedule=Schedule(epochs=12, batch=128, min_steps=400, learning_rate=6e-3, label_smoothing=0.02, balance=0.65),
        augment=partial(vary, spec),
        add_rules=_add_naming,
    )


def _add_naming(network: Network, examples: Sequence[Example], classes: Sequence[int], labels: Sequence[str]) -> None:
    facts = type_facts(examples, classes, len(labels))
    network.heads = nn.ModuleList(NamingHead(head, facts) for head in network.heads)
    for line in describe(facts, labels):
        note(line)
