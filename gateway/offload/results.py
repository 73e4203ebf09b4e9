"""Results and errors leave here, on a connection that takes no input."""

import asyncio
from functools import partial

import msgspec

from gateway.model.decision import Decision, Listeners, Refused
from gateway.mqtt.client import ACCEPTED, Client, Receipt
from gateway.mqtt.topics import Topics
from gateway.process.alarms import Alarms

_encode = msgspec.json.Encoder().encode


class Results:
    """Each future is done once the broker has the message, or has refused it; a refusal is counted and shown."""

    def __init__(self, gateway: str, client: Client, topics: Topics, alarms: Alarms) -> None:
        self.gateway = gateway
        self.client, self._topics, self._alarms = client, topics, alarms
        self.decisions: Listeners[Decision] = Listeners()
        self.refusals: Listeners[Refused] = Listeners()
        self.refused_by_broker = 0
        self.unpublished: set[str] = set()  # pipelines whose results go to the listeners alone

    def decide(self, decision: Decision) -> asyncio.Future[Receipt]:
        if decision.pipeline in self.unpublished:
            receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
            receipt.set_result(ACCEPTED)
        else:
            receipt = self._publish(self._topics.result(self.gateway, decision.pipeline), _encode(decision.result))
        self.decisions.tell(decision)
        return receipt

    def refuse(self, refused: Refused) -> asyncio.Future[Receipt]:
        receipt = self._publish(self._topics.error(self.gateway, refused.pipeline), _encode(refused.error))
        self.refusals.tell(refused)
        return receipt

    def _publish(self, topic: str, payload: bytes) -> asyncio.Future[Receipt]:
        receipt = self.client.publish(topic, payload)
        receipt.add_done_callback(partial(self._check, topic))
        return receipt

    def _check(self, topic: str, receipt: asyncio.Future[Receipt]) -> None:
        refusal = None if receipt.cancelled() else receipt.result().refusal
        self.refused_by_broker += refusal is not None
        self._alarms.set(topic, refusal and f"a message was lost: {refusal}")
