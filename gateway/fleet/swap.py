"""The function with which pushes and reloads switch the running gateway to other settings."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from gateway.settings.daemon import GatewaySettings


@dataclass(frozen=True)
class Swap:
    risky: tuple[str, ...]  # the pipelines that have another model, input or cloud model, and so could start to fail
    undo: Callable[[], Awaitable[object]]  # it keeps the old models in memory


class Apply(Protocol):
    async def __call__(self, settings: GatewaySettings, reread: bool = False) -> Swap:
        """With `reread`, a bundle whose file has changed is loaded again.

        Raises `BadBundle` if one fails its self-test, or else another `OfframpError`, and has then changed nothing.
        """
