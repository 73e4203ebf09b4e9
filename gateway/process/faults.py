"""Turns an exception that one sample causes into that sample's error, so that the others go on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gateway.errors import BadSample
from gateway.process.logs import log

Item = TypeVar("Item")
Output = TypeVar("Output")


def as_bad_sample(error: Exception) -> BadSample:
    if isinstance(error, BadSample):
        return error
    log.error("a sample set off a fault", exc_info=error)
    return BadSample(f"the gateway failed on it ({type(error).__name__}); see its log")


def run_batch(
    run: Callable[[Sequence[Item]], Sequence[Output]], items: Sequence[Item], self_check: Callable[[], None]
) -> Sequence[Output | BadSample]:
    """If the batch fails, each item is tried alone. `self_check` raises if the model is at fault, and not the item."""
    try:
        return run(items)
    except Exception as error:
        if len(items) > 1:
            return [run_batch(run, [item], self_check)[0] for item in items]
        if not isinstance(error, BadSample):
            self_check()
        return [as_bad_sample(error)]
