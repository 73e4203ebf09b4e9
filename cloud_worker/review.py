"""Copies of answered samples, for the hub's review.

The worker sends them because the hub must not subscribe to requests: the broker would then stop telling a gateway
that no worker is listening.
"""

import asyncio
from functools import partial
from typing import Annotated

import msgspec

from cloud_worker.backlog import Request
from gateway.inputs.kinds import Input
from gateway.model.condensed import unpack
from gateway.model.ladder import calibrated
from gateway.mqtt.client import Client, Receipt
from gateway.mqtt.requests import TOKEN_BYTES, Reply
from gateway.process.alarms import Alarms

MOST_UNSENT_BYTES = 16_000_000


class ModelDescription(msgspec.Struct, frozen=True):
    name: str  # with the start of its hash, as in a result
    labels: tuple[str, ...]
    input: Input


class Answered(msgspec.Struct, frozen=True):
    """A sample with the cloud's answer. It is sent as MessagePack."""

    token: Annotated[bytes, msgspec.Meta(min_length=TOKEN_BYTES, max_length=TOKEN_BYTES)]
    model: ModelDescription
    label: str
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]
    unfamiliar: bool
    data: bytes


def copy_for_review(request: Request, reply: Reply) -> bytes | None:
    """None for a private kind of sample, and for one that the model could not answer."""
    runner = request.model.runner
    manifest = runner.manifest
    if manifest.input.private or reply.error is not None:
        return None
    try:
        probabilities = calibrated(unpack(reply.scores, len(manifest.labels)), manifest.rungs[-1])
    except ValueError:
        return None
    label, confidence = manifest.labels[int(probabilities.argmax())], float(probabilities.max())
    model = ModelDescription(runner.model, manifest.labels, manifest.input)
    return msgspec.msgpack.encode(Answered(request.token, model, label, confidence, reply.unfamiliar, request.data))


class CopySender:
    """Publishes copies. It drops them when the broker is slow, so that they never hold replies up for long."""

    def __init__(self, client: Client, alarms: Alarms) -> None:
        self._client, self._alarms = client, alarms
        self._unsent_bytes = 0

    def send(self, topic: str, copy: bytes) -> None:
        if self._unsent_bytes > MOST_UNSENT_BYTES:
            self._alarms.set("review", "the broker is too slow, so some samples are not sent to the hub")
            return
        self._unsent_bytes += len(copy)
        self._client.publish(topic, copy).add_done_callback(partial(self._sent, len(copy)))

    def _sent(self, size_bytes: int, receipt: asyncio.Future[Receipt]) -> None:
        self._unsent_bytes -= size_bytes
        refusal = receipt.result().refusal
        if refusal or not self._unsent_bytes:
            self._alarms.set("review", refusal and f"a sample was not sent to the hub: {refusal}")
