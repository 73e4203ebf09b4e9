"""One entry of DATA."""

from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from gateway.errors import BadSample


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

    def __post_init__(self) -> None:
        if self.label:  # a Mac spells the accents in a folder's name otherwise than a keyboard does
            object.__setattr__(self, "label", normalize("NFC", self.label))

    def data(self) -> bytes:
        """The bytes that a gateway would hold as `Sample.data`."""
        if self.fault:
            raise BadSample(self.fault)
        return self.file.read_bytes() if self.content is None else self.content
