"""One entry of DATA."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import click

from gateway.errors import BadSample
from gateway.inputs.sample import Sample
from gateway.model.bundle import fingerprint


@dataclass(frozen=True, slots=True)
class Example:
    file: Path
    label: str | None = None  # a class name or index, as DATA gives it
    group: str | None = None  # examples of one group are never split between training and testing
    weight: float = 1.0  # how many samples of the real stream it stands for
    content: bytes | None = None  # None: the whole file, read when it is needed
    row: int | None = None
    device: str | None = None
    address: str | None = None
    midstream: bool = False
    fault: str | None = None  # why a gateway would refuse it before decoding it
    label_is_guess: bool = False  # the label is from a path, which may name a place or a day instead
    # Where different samples can have equal bytes, as single readings do, this tells them apart.
    context: bytes = b""
    view: Callable[[bytes], bytes] | None = None  # makes the sample from what is stored, as by hiding a part of it

    def __post_init__(self) -> None:
        if self.label:  # a Mac spells the accents in a folder's name otherwise than a keyboard does
            object.__setattr__(self, "label", normalize("NFC", self.label))

    def sample(self) -> Sample:
        """As a gateway's reader would give it."""
        file = click.format_filename(self.file)
        return Sample(
            self.data(), device=self.device, row=self.row, address=self.address, midstream=self.midstream, file=file
        )

    def data(self) -> bytes:
        """The bytes that a gateway would hold as `Sample.data`."""
        return self.view(self.stored()) if self.view else self.stored()

    def stored(self) -> bytes:
        """The bytes as DATA holds them."""
        if self.fault:
            raise BadSample(self.fault)
        return self.file.read_bytes() if self.content is None else self.content

    def is_among(self, fingerprints: Container[bytes]) -> bool:
        """Whether a model with these fingerprints was trained on it. Bundles from 0.1.0 have them with no context."""
        data = self.stored()
        return any(fingerprint(data + context) in fingerprints for context in {b"", self.context})
