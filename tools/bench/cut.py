"""`offramp train`, with the built-in network cut off at an earlier exit: a plain rival for `bench.exits --plain`."""

import click

from gateway.inputs.sample import Tensor
from offramp.commands.train import command as train
from offramp.kinds.image.recipe import BUILT_IN
from offramp.kinds.image.tiny import tiny
from offramp.train.network import Network


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("exit", type=click.IntRange(1, 3))
@click.argument("train_arguments", nargs=-1)
def main(exit: int, train_arguments: tuple[str, ...]) -> None:
    def cut(classes: int, sample: Tensor) -> Network:
        whole = tiny(classes, sample)
        return Network(list(whole.segments)[:exit], list(whole.heads)[:exit])

    BUILT_IN["cut"] = cut
    train([*train_arguments, "--input=image", "--network=cut", "--no-exits"])


if __name__ == "__main__":
    main()
