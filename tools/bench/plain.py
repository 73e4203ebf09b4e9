"""`offramp train` with one more network, `plain`: no exits, and about the `tiny` ladder's average time."""

from torch import nn

from gateway.inputs.sample import Tensor
from offramp.commands.train import command
from offramp.kinds.image.recipe import BUILT_IN
from offramp.kinds.image.tiny import convolution_block, flat_heads, tiny
from offramp.train.network import Network


def plain(classes: int, sample: Tensor) -> Network:
    body: list[nn.Module] = [nn.Sequential(tiny(classes, sample).segments[0], convolution_block(32, 32))]
    return Network(body, flat_heads(body, classes, sample))


if __name__ == "__main__":
    BUILT_IN["plain"] = plain
    command()
