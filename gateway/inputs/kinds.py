"""`Input` is the union of every kind's `InputSpec`. A stored input is read as that type, and its `kind` picks one."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, TypeAlias

from gateway.inputs.spec import InputSpec
from gateway.settings.input import import_from_each_kind

if TYPE_CHECKING:
    Input: TypeAlias = InputSpec
else:
    import_from_each_kind("spec")
    Input = reduce(or_, InputSpec.__subclasses__())
