"""What the tools do differently for each kind of input. Each kind has a folder here, named as its spec's tag."""

import importlib
import pkgutil
from pathlib import Path

from gateway.inputs.kinds import Input
from offramp.data.example import Example
from offramp.data.files import name_empty_classes
from offramp.kinds.base import Kind


def kind_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def kind_named(name: str) -> Kind:
    kind: Kind = importlib.import_module(f"{__name__}.{name}.kind").KIND
    return kind


def all_kinds() -> list[Kind]:
    return [kind_named(name) for name in kind_names()]


def kind_for(spec: Input) -> Kind:
    return kind_named(spec.kind)


def read_data(path: Path, spec: Input) -> list[Example]:
    """DATA as `train`, `calibrate` and `evaluate` read it, in a fixed order."""
    examples = kind_for(spec).read_data(path, spec)
    name_empty_classes(path, examples)
    return examples
