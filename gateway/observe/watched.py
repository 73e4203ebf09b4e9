"""What an observer may know of a pipeline."""

from typing import Protocol

from gateway.model.classifier import Classifier
from gateway.model.ladder import Rule
from gateway.model.manifest import Manifest
from gateway.mqtt.client import Client
from gateway.mqtt.intake import Intake


class Watched(Protocol):
    classifier: Classifier
    rule: Rule
    client: Client
    intake: Intake


def ladder_names(manifest: Manifest) -> list[str]:
    """A name for each rung, local then cloud."""
    local, cloud = len(manifest.rungs), manifest.cloud_rungs
    names = [f"Exit {at + 1}" for at in range(local)] if local > 1 else ["On the gateway"]
    if len(cloud) == 1:
        return [*names, "Cloud"]
    return names + ["Cloud, small copy" if rung.copy else "Cloud, original" for rung in cloud]
