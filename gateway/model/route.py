"""The cloud's part of a ladder. The outbox stores it, so a sample finishes under the model that took it."""

import hashlib
from functools import cached_property

import msgspec

from gateway.inputs.kinds import Input
from gateway.inputs.sample import Copy
from gateway.model.condensed import condense, unpack
from gateway.model.ladder import Probabilities, Rule, calibrated, log
from gateway.model.manifest import CloudRung, Manifest, labels_hash
from gateway.mqtt.messages import NO_ANSWER, Result, label_fields
from gateway.mqtt.requests import Reply
from gateway.settings.image import Region
from gateway.settings.pipeline import PipelineSettings


class Route(msgspec.Struct, frozen=True, dict=True):
    """A pipeline's way to the cloud. Rungs count from 0 over the whole ladder, as in a `Rule`."""

    model: str
    calibrated_hash: str | None
    labels: tuple[str, ...]
    local_rungs: int
    cloud_rungs: tuple[CloudRung, ...]
    input: Input
    cloud_input: Input
    forward: tuple[str, ...] = ()  # the labels whose final results cross the uplink
    forward_sample: bool = False
    masks: tuple[str, ...] = ()  # those that looking has applied to its samples

    @property
    def top_rung(self) -> int:
        return self.local_rungs + len(self.cloud_rungs) - 1

    @property
    def region(self) -> Region | None:
        return self.input.region

    @property
    def applied_masks(self) -> frozenset[str]:
        return frozenset({*self.masks, f":{self.region}"})

    def hides_all_that(self, masks: frozenset[str]) -> bool:
        """Whether what these masks hide of a frame is also missing from this route's samples, as they are sent."""
        return not masks or masks <= self.applied_masks

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:16]

    @cached_property
    def labels_hash(self) -> str:
        return labels_hash(self.labels)

    def payload(self, data: bytes, rung: int, limit_bytes: int) -> bytes:
        """What the cloud is sent for this rung. Slow, and raises `BadSample`."""
        copy = self.cloud_rungs[rung - self.local_rungs].copy
        return cloud_payload(data, self.input, self.cloud_input, copy, limit_bytes)

    def mismatch(self, reply: Reply) -> str | None:
        """How the worker's model differs from the one expected, if it does."""
        if reply.labels_hash != self.labels_hash:
            return "a worker's labels are not those of the pipeline's bundle"
        if self.calibrated_hash not in (None, reply.model_hash):
            return f"a worker runs {reply.model_hash:.8}, and the plans were made for {self.calibrated_hash:.8}"
        return None

    def carried(self, probabilities: Probabilities) -> bytes:
        """What a sample takes from one rung to the next, which is nothing unless a later rung blends it in."""
        return condense(log(probabilities)).pack() if any(rung.blend for rung in self.cloud_rungs) else b""

    def probabilities(self, reply: Reply, rung: int, carried: bytes) -> Probabilities:
        """Raises `ValueError` if the reply has no scores for these labels."""
        if reply.labels_hash != self.labels_hash:
            raise ValueError("the worker's model has other labels")
        previous = calibrated(unpack(carried, len(self.labels)), CloudRung()) if carried else None
        return calibrated(unpack(reply.scores, len(self.labels)), self.cloud_rungs[rung - self.local_rungs], previous)


def cloud_payload(data: bytes, own_input: Input, cloud_input: Input, copy: Copy | None, limit_bytes: int) -> bytes:
    copy = copy or cloud_input.copy_for_original()
    return cloud_input.shrink(data, copy) if copy else own_input.original(data, limit_bytes)


def cloud_answer(
    local: Result, model: str, reply: Reply, probabilities: Probabilities, route: Route, rule: Rule, rung: int
) -> tuple[Result, bool]:
    """The result that a worker's reply gives, and whether the sample leaves at this rung.

    A sample that both models find unfamiliar is unknown. A small copy can look unfamiliar, so it does not settle that.
    """
    is_unknown = local.unfamiliar and reply.unfamiliar
    fields = NO_ANSWER if is_unknown else label_fields(probabilities, route.labels)
    result = msgspec.structs.replace(local, **fields, decided_by="cloud", model=reply.model_named(model))
    return result, rung == route.top_rung or (not is_unknown and bool(rule.leaves(probabilities, rung)))


def route_to(model: str, manifest: Manifest, settings: PipelineSettings) -> Route:
    cloud, region = manifest.cloud, settings.region
    return Route(
        model,
        cloud.hash if cloud else None,
        manifest.labels,
        len(manifest.rungs),
        manifest.cloud_rungs,
        manifest.input.as_seen(region, settings.looks),
        (cloud or manifest).input.as_seen(region, settings.looks),
        settings.forward,
        settings.forward_sample,
        settings.masks() if settings.looks else (),
    )
