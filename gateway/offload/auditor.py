"""Has the cloud check a random share of confident samples. An audit is tried once, and never touches the disk."""

import asyncio
import random

from gateway.errors import BadSample
from gateway.model.decision import Audit, Decision, Listeners
from gateway.model.route import Route
from gateway.mqtt.requests import HEADER_BYTES, Reply, new_token, pack_request
from gateway.offload.requester import Requester
from gateway.offload.uplink import Parcel, Uplink
from gateway.process.lifetime import spawn, wait

MOST_OPEN = 64
MOST_OPEN_BYTES = 16_000_000


class Auditor:
    def __init__(self, uplink: Uplink, requester: Requester, timeout_s: float) -> None:
        self._uplink, self._requester, self._timeout_s = uplink, requester, timeout_s
        self.audits: Listeners[Audit] = Listeners()
        self._open: dict[bytes, asyncio.Future[Reply]] = {}
        self._open_bytes = 0
        self._uplink.on_reply.append(self._on_reply)

    def consider(self, decision: Decision, route: Route, share: float) -> None:
        """Nothing here looks at the answer or its confidence, so the audits are a fair sample."""
        if random.random() >= share or decision.sample is None:
            return
        size_bytes, account = len(decision.sample.data), self._uplink.account
        crowded = len(self._open) >= MOST_OPEN or self._open_bytes > MOST_OPEN_BYTES
        if crowded or not self._uplink.client.connected or self._requester.is_behind(route.model):
            return
        if account is None or account.budget.admits_audit(account.cost_bytes(size_bytes)):
            token = new_token()
            self._open[token] = asyncio.get_running_loop().create_future()
            self._open_bytes += size_bytes
            spawn(self._audit(decision, decision.sample.data, route, token))

    async def _audit(self, decision: Decision, data: bytes, route: Route, token: bytes) -> None:
        answer, sent_bytes = self._open[token], [0]

        async def pack(limit_bytes: int) -> bytes:
            payload = await self._uplink.encode(route, data, route.top_rung, limit_bytes - HEADER_BYTES)
            return pack_request(token, payload)

        try:
            topic = self._uplink.request_topic(route.model)
            receipt = await self._uplink.upload(Parcel(topic, pack, len(data), on_send=sent_bytes.append))
            if not receipt.refusal and receipt.heard and await wait(answer, self._timeout_s):
                reply = answer.result()
                if reply.labels_hash == route.labels_hash:
                    probabilities = route.probabilities(reply.scores, route.top_rung, b"")
                    self.audits.tell(Audit(decision, probabilities, sent_bytes[-1] - HEADER_BYTES))
        except (BadSample, ValueError):
            pass  # it cannot be sent, or the worker was busy or failed
        finally:
            del self._open[token]
            self._open_bytes -= len(data)

    def _on_reply(self, reply: Reply) -> None:
        if (answer := self._open.get(reply.token)) and not answer.done():
            answer.set_result(reply)
