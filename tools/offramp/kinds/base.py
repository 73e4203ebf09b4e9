"""What a kind of input gives the tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

from gateway.errors import UsageError
from offramp.data.example import Example

if TYPE_CHECKING:
    from gateway.model.decision import Decision
    from gateway.model.runner import Runner
    from gateway.mqtt.messages import Device
    from offramp.export.importer import Importer
    from offramp.replay.publish import Replayed
    from offramp.train.recipe import Options, Recipe
    from offramp.trial.export import Exported
    from offramp.trial.record import Seen

# Gives one file's samples. None means that a pipe has nothing more for now.
ReadFile = Callable[[Path], Iterator[Example | None]]


class Summary(Protocol):
    """Combines the answers for many samples, for `classify` to print in place of each result."""

    def add(self, answered: Iterable[Decision]) -> Iterator[Device]: ...

    def close(self) -> Iterator[Device]: ...


class Kind:
    """The tools' side of one kind of input. Only `read_data` is required.

    Each `spec` argument is this kind's own spec. Every command imports every kind, so a method that needs torch,
    onnx or another slow library imports it inside the method.
    """

    # Command-line options that only this kind takes. The methods below get their values as `chosen`.
    train_options: Sequence[click.Option] = ()
    import_options: Sequence[click.Option] = ()
    classify_options: Sequence[click.Option] = ()

    has_small_copies = False  # whether its spec can `shrink` a sample, so that `calibrate` should try that
    # A sample is unfamiliar beyond this multiple of the usual distance. A new person or device can be far, and known.
    unfamiliar_margin = 3.0
    # A sample is always familiar within this share of the known samples' whole variance, however alike they are.
    familiar_share = 0.0
    replay_order = 50  # `replay` offers DATA to the kinds in this order, lowest first

    def __init__(self, name: str) -> None:
        self.name = name

    def read_data(self, path: Path, spec: Any) -> list[Example]:
        """The examples in DATA, in a fixed order."""
        raise NotImplementedError

    def file_reader(self, spec: Any, files: Sequence[Path], **chosen: Any) -> ReadFile:
        """How `classify` reads each of `files`. By default, a whole file is one sample."""
        return lambda file: iter([Example(file)])

    def summary(self, runner: Runner, **chosen: Any) -> Summary | None:
        """What `classify` prints in place of a result for each sample, if anything."""
        return None

    def replay(self, data: Path) -> Iterator[Replayed] | None:
        """The messages that a device would publish for DATA, or None if DATA is not of this kind."""
        return None

    def recipe(self, options: Options, **chosen: Any) -> Recipe:
        """How `train` trains a network on DATA."""
        raise UsageError(f"Offramp cannot train a model for {self.name} input")

    def importer(self, **options: Any) -> Importer:
        """How `import` feeds a model. `options` has the shared options of `Importer`, and `import_options`."""
        raise UsageError(f"Offramp cannot import a model for {self.name} input; make one with `offramp train`")

    def export_samples(
        self, folder: Path, kept: list[Exported], population: Sequence[Seen], spec: Any
    ) -> list[Exported]:
        """Write a trial's kept samples into `folder` as DATA, and return those that were written."""
        click.echo(f"Samples of {self.name} input cannot be exported, so only the decisions are written.", err=True)
        return []

    def cloud_mismatch(self, name: str, spec: Any, cloud_name: str, cloud_spec: Any) -> str | None:
        """Why a cloud model of the same kind cannot read the samples that the model `name` sends, if it cannot."""
        return None
