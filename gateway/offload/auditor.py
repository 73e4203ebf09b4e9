"""Has the cloud check a random share of confident samples. An audit is tried once, and never touches the disk."""

import asyncio
from collections.abc import Callable
from functools import partial

from gateway.errors import BadSample
from gateway.model.decision import Audit, Decision
from gateway.model.route import Route
from gateway.mqtt.requests import HEADER_BYTES, Reply, pack_request
from gateway.offload.permissions import Permissions
from gateway.offload.uplink import Uplink, Upload
from gateway.process.lifetime import spawn, wait

MOST_OPEN = 64
MOST_OPEN_BYTES = 16_000_000


class Auditor:
    """Asks the cloud about a sure sample, to check the gateway's answer."""

    def __init__(
        self, uplink: Uplink, permissions: Permissions, timeout_s: float, on_audit: Callable[[Audit], None]
    ) -> None:
        self._uplink, self._permissions, self._timeout_s, self._on_audit = uplink, permissions, timeout_s, on_audit
        self._open: dict[bytes, asyncio.Future[Reply]] = {}
        self._open_bytes = 0

    def audit(self, decision: Decision, route: Route) -> None:
        """If there is room. Nothing here looks at the answer or its confidence, so the audits are a fair sample."""
        size_bytes, account = decision.sample.size_bytes, self._uplink.account
        if len(self._open) >= MOST_OPEN or self._open_bytes > MOST_OPEN_BYTES or not self._uplink.client.connected:
            return
        if account is None or account.budget.admits_audit(account.cost_bytes(size_bytes)):
            token = decision.new_token()
            self._open[token] = asyncio.get_running_loop().create_future()
            self._open_bytes += size_bytes
            spawn(self._ask(decision, route, token, size_bytes))

    def on_reply(self, reply: Reply) -> None:
        if (answer := self._open.get(reply.token)) and not answer.done():
            answer.set_result(reply)

    async def _ask(self, decision: Decision, route: Route, token: bytes, size_bytes: int) -> None:
        answer, sent_bytes = self._open[token], [0]

        async def pack(limit_bytes: int) -> bytes:
            room_bytes = limit_bytes - HEADER_BYTES
            payload = await self._uplink.encode(lambda: route.payload(decision.sample.data, route.top_rung, room_bytes))
            return pack_request(token, payload)

        try:
            topic = self._uplink.request_topic(route.model)
            allowed = partial(self._permissions.allows_audit, decision.pipeline, route)
            receipt = await self._uplink.upload(Upload(topic, pack, size_bytes, allowed, on_send=sent_bytes.append))
            if not receipt.refusal and receipt.heard and await wait(answer, self._timeout_s):
                reply = answer.result()
                probabilities, model = route.probabilities(reply, route.top_rung, b""), reply.model_named(route.model)
                self._on_audit(Audit(decision, probabilities, sent_bytes[-1] - HEADER_BYTES, model))
        except (BadSample, ValueError):
            pass  # it cannot be sent, or the worker was busy, failed or has other labels
        finally:
            del self._open[token]
            self._open_bytes -= size_bytes
