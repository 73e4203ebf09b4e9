"""Moves messages from the broker to the database, and acknowledges each only when it is on the disk."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec

from gateway.mqtt.connection import Delivery
from offramp.hub.database import HubDatabase

MOST_WAITING_BYTES = 16_000_000  # past this, messages wait at the broker
MESSAGE_OVERHEAD_BYTES = 500
MESSAGES_AT_ONCE = 500

Message = TypeVar("Message")
Decode = Callable[[bytes], Message]


class BadMessage(Exception):
    """One message cannot be used. The next is unaffected."""


def decoded(delivery: Delivery, decode: Decode[Message], limit_bytes: int) -> Message:
    if delivery.size_bytes > limit_bytes:
        raise BadMessage(f"it has {delivery.size_bytes:,} bytes, and the limit is {limit_bytes:,}")
    try:
        return decode(delivery.payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadMessage(str(error)[:200]) from None


class Inbox:
    """The queue behind one connection. All that is waiting shares one transaction."""

    def __init__(
        self,
        database: HubDatabase,
        store: Callable[[sqlite3.Connection, Delivery], None],  # on the writing thread; raises `BadMessage`
        on_refusal: Callable[[Delivery, str], None],
        pause: Callable[[bool], None],
    ) -> None:
        self._database, self._store, self._on_refusal, self._pause = database, store, on_refusal, pause
        self._waiting: deque[Delivery] = deque()
        self._size_bytes = 0
        self._arrived = asyncio.Event()

    def put(self, deliveries: list[Delivery]) -> None:
        self._waiting.extend(deliveries)
        self._count(_size_bytes(deliveries))
        self._arrived.set()

    async def run(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while batch := [self._waiting.popleft() for _ in range(min(len(self._waiting), MESSAGES_AT_ONCE))]:
                for delivery, problem in await self._database.write(partial(self._store_all, batch)):
                    self._on_refusal(delivery, problem)
                for delivery in batch:
                    delivery.ack()
                self._count(-_size_bytes(batch))

    def _store_all(self, batch: list[Delivery], db: sqlite3.Connection) -> list[tuple[Delivery, str]]:
        refused = []
        for delivery in batch:
            try:
                self._store(db, delivery)
            except BadMessage as error:
                refused.append((delivery, str(error)))
        return refused

    def _count(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        self._pause(self._size_bytes > MOST_WAITING_BYTES)


def _size_bytes(deliveries: list[Delivery]) -> int:
    return sum(len(each.payload) + len(each.topic) + MESSAGE_OVERHEAD_BYTES for each in deliveries)
