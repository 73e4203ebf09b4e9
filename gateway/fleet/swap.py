"""The function with which pushes and reloads switch the running gateway to other settings."""

from dataclasses import dataclass
from typing import Protocol

from gateway.settings.daemon import GatewaySettings


class Undo(Protocol):
    async def __call__(self, settings: GatewaySettings | None = None) -> None:
        """Go back to the old models, which it keeps in memory, with the old settings or with these."""


@dataclass(frozen=True)
class Swap:
    risky: tuple[str, ...]  # the pipelines that have another model, input or cloud model, and so could start to fail
    new_input: tuple[str, ...]  # those among them that have other topics, another field or another kind of input
    undo: Undo


class Apply(Protocol):
    async def __call__(self, settings: GatewaySettings, reread: bool = False) -> Swap:
        """With `reread`, a bundle whose file has changed is loaded again.

        Raises `BadBundle` if one fails its self-test, or else another `OfframpError`, and has then changed nothing.
        """
