"""What an observer may know of a pipeline."""

from collections.abc import Sequence
from typing import Protocol

from gateway.inputs.intake import Intake
from gateway.inputs.source import Source
from gateway.model.classifier import Running
from gateway.model.manifest import Manifest


class Watched(Running, Protocol):
    sources: Sequence[Source]
    intake: Intake


def ladder_names(manifest: Manifest) -> list[str]:
    """A name for each rung, local then cloud."""
    local, cloud = len(manifest.rungs), manifest.cloud_rungs
    names = [f"Gateway, exit {at + 1}" for at in range(local)] if local > 1 else ["On the gateway"]
    if len(cloud) == 1:
        return [*names, "Cloud"]
    copies = ["Cloud, small copy", "Cloud, larger copy"]
    return names + [copies[min(at, 1)] if rung.copy else "Cloud, original" for at, rung in enumerate(cloud)]
