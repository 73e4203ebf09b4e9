"""A retained status, kept fresh at little cost. The broker replaces it with the last will if the process dies."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gateway.mqtt.client import Client, Receipt
from gateway.process.lifetime import spawn, wait

CHECK_EVERY_S = 1.0

Status = Mapping[str, Any]


def last_will(id: str, **fields: object) -> bytes:
    return msgspec.json.encode({"online": False, "id": id, **fields})


class StatusPublisher:
    """Publishes a status. A new `headline` goes out at once, and any other change at most once in `interval_s`."""

    def __init__(
        self,
        client: Client,
        topic: str,
        status: Callable[[], Status],
        interval_s: float = 0,
        headline: Callable[[], object] = lambda: None,
    ) -> None:
        self._client, self._topic, self._status = client, topic, status
        self._interval_s, self._headline = interval_s, headline
        self._published: tuple[bytes, bytes] | None = None
        self._published_s = 0.0
        self._receipt: asyncio.Future[Receipt] | None = None
        self._task: asyncio.Task[None] | None = None
        client.watch(self.announce)  # the will may have taken its place

    def start(self) -> None:
        self._task = spawn(self._keep_fresh())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
        if self._client.connected:
            goodbye = msgspec.json.encode({**self._status(), "online": False})
            receipt = self._client.publish(self._topic, goodbye, retain=True)
            self._client.said_goodbye = await wait(receipt, 0.3) and not receipt.result().refusal

    def refresh(self) -> None:
        if not (self._task and self._client.connected) or (self._receipt and not self._receipt.done()):
            return
        payload, headline = msgspec.json.encode(self._status()), msgspec.json.encode(self._headline())
        due = time.monotonic() - self._published_s >= self._interval_s
        if not self._published or self._published[1] != headline or (due and self._published[0] != payload):
            self._published, self._published_s = (payload, headline), time.monotonic()
            self._receipt = self._client.publish(self._topic, payload, retain=True)
            self._receipt.add_done_callback(lambda _: None if self._published else self.refresh())

    async def _keep_fresh(self) -> None:
        while True:
            self.refresh()
            await asyncio.sleep(CHECK_EVERY_S)

    def announce(self) -> None:
        """Publish it now, changed or not, or as soon as the one on its way has arrived."""
        self._published = None
        self.refresh()
