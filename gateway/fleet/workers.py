import asyncio
import time
from collections.abc import Callable, Mapping

from gateway.model.classifier import Running
from gateway.mqtt.requests import HEADER_BYTES, new_token, unpack_reply
from gateway.offload.uplink import Uplink
from gateway.process.lifetime import spawn

FIRST_PROBE_S = 0.5
LONGEST_PROBE_S = 60


class WorkerCheck:
    """Probes each cloud model that a push has newly named, until a worker answers or it is no longer in use."""

    def __init__(
        self, pipelines: Mapping[str, Running], uplink: Uplink, timeout_s: float, on_change: Callable[[], None]
    ) -> None:
        self._pipelines, self._uplink, self._timeout_s, self._on_change = pipelines, uplink, timeout_s, on_change
        self._awaited: dict[bytes, tuple[str, float]] = {}  # by token: the model, and when it is overdue

    def in_use(self) -> set[str]:
        return {route.model for pipeline in self._pipelines.values() if (route := pipeline.classifier.route)}

    @property
    def waiting(self) -> bool:
        return any(model in self.in_use() for model, _ in self._awaited.values())

    @property
    def unserved(self) -> tuple[str, ...]:
        overdue = {model for model, due_s in self._awaited.values() if time.monotonic() > due_s}
        return tuple(sorted(overdue.intersection(self.in_use())))

    def expect(self, model: str) -> None:
        self._awaited[token := new_token()] = model, time.monotonic() + self._timeout_s
        spawn(self._probe(model, token))

    def receive(self, payload: bytes) -> None:
        if self._awaited and (reply := unpack_reply(payload)) and self._awaited.pop(reply.token, None):
            self._on_change()

    async def _probe(self, model: str, token: bytes) -> None:
        delay_s = FIRST_PROBE_S
        while token in self._awaited and model in self.in_use():
            if self._uplink.client.connected and self._uplink.affords(HEADER_BYTES):
                self._uplink.probe(model, token)
            await asyncio.sleep(delay_s)
            delay_s = 1 if model not in self.unserved else min(2 * delay_s, LONGEST_PROBE_S)
            self._on_change()
        self._awaited.pop(token, None)
