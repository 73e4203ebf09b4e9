"""Results and errors leave here, on a connection that takes no input."""

import asyncio
from collections.abc import Mapping
from functools import partial

import msgspec

from gateway.model.classifier import Running
from gateway.model.decision import Completion, Decision, Listeners, Refused
from gateway.mqtt.client import ACCEPTED, Client, Receipt
from gateway.mqtt.topics import Topics
from gateway.process.alarms import Alarms

_encode = msgspec.json.Encoder().encode


class Results:
    """Publishes each outcome, and tells the listeners. A future is done once the broker has taken or refused it."""

    def __init__(
        self, gateway: str, client: Client, topics: Topics, pipelines: Mapping[str, Running], alarms: Alarms
    ) -> None:
        self.gateway, self.client, self.topics = gateway, client, topics
        self._pipelines, self._alarms = pipelines, alarms
        self.listeners = Listeners()
        self.refused_by_broker = 0

    def publish(self, outcome: Decision | Completion | Refused) -> asyncio.Future[Receipt]:
        pipeline = self._pipelines.get(outcome.pipeline)
        inventory = pipeline and pipeline.classifier.inventory
        if isinstance(outcome, Refused):
            receipt = self.send(self.topics.error(self.gateway, outcome.pipeline), _encode(outcome.error))
        elif inventory and not inventory.publish_results:
            receipt = asyncio.get_running_loop().create_future()
            receipt.set_result(ACCEPTED)
        else:
            receipt = self.send(self.topics.result(self.gateway, outcome.pipeline), _encode(outcome.result))
        self.listeners.tell(outcome)
        return receipt

    def send(self, topic: str, payload: bytes, retain: bool = False) -> asyncio.Future[Receipt]:
        """A refusal is counted, and raises an alarm."""
        receipt = self.client.publish(topic, payload, retain)
        receipt.add_done_callback(partial(self._check, topic))
        return receipt

    def _check(self, topic: str, receipt: asyncio.Future[Receipt]) -> None:
        if refusal := not receipt.cancelled() and receipt.result().refusal:
            self.refused_by_broker += 1
            self._alarms.set_for_a_while(topic, f"a message was lost: {refusal}")
        else:
            self._alarms.set(topic, None)
