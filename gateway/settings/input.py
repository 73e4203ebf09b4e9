"""The base of each input kind's settings, and how the kinds are found."""

from importlib import import_module
from pathlib import Path
from typing import ClassVar

from gateway.settings.table import OneOrMore, Table

KINDS_FOLDER = Path(__file__).parents[1] / "inputs"


class InputSettings(Table):
    """The keys of a pipeline that say how its input is read. A kind of input adds its own keys in a subclass."""

    samples_name: ClassVar[str] = "another kind of input"  # as an error names them
    pushable: ClassVar[frozenset[str]] = frozenset()  # never a path, a device, an address or a credential
    keeps_reader: ClassVar[frozenset[str]] = frozenset({"topics"})  # keys that can change under a running reader

    topics: OneOrMore[str] = ()
    # Fields of a JSON message, as dotted paths.
    field: str | None = None
    id_field: str | None = None
    time_field: str | None = None


def import_from_each_kind(module: str) -> None:
    """A kind of input is a folder in `gateway/inputs`. Importing its modules makes their classes known."""
    for path in sorted(KINDS_FOLDER.glob(f"*/{module}.py")):
        import_module(f"gateway.inputs.{path.parent.name}.{module}")
