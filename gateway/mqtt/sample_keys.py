"""Names for samples that are unique, yet the same when the broker delivers a message again, even after a crash.

A packet id names a message only until the broker uses that id again. So the ids are divided into runs, in each of which
they only rise, and each run has a random name. Only the list of recent runs is stored, and never a message.
"""

import hashlib
import secrets
import threading
import zlib

import msgspec

from gateway.mqtt.connection import Delivery
from gateway.process.state import StateFolder

RUN_LENGTH = 4096
KEPT_RUNS = 12  # together they span fewer than the 65,535 ids that there are


class SampleKeys:
    """Makes the keys of one pipeline's QoS 1 samples."""

    def __init__(self, state: StateFolder, pipeline: str) -> None:
        self._state, self._record, self._saving = state, f"packet-ids-{pipeline}", threading.Lock()
        # Each run's first id and name, the newest first.
        self._runs = self._saved = state.read_unsynced(self._record, list[tuple[int, str]]) or []
        self._last_id: int | None = None  # in the newest run

    def run_of(self, delivery: Delivery) -> str | None:
        """On the event loop, in the order of arrival."""
        packet_id = delivery.packet_id
        if delivery.repeated:
            if self._last_id is not None and self._last_id < packet_id < self._runs[0][0] + RUN_LENGTH:
                self._last_id = packet_id
            return next((name for first, name in self._runs if 0 <= packet_id - first < RUN_LENGTH), None)
        if self._last_id is None or not self._last_id < packet_id < self._runs[0][0] + RUN_LENGTH:
            self._runs = [(packet_id, secrets.token_hex(6)), *self._runs[: KEPT_RUNS - 1]]
        self._last_id = packet_id
        return self._runs[0][1]

    def key(self, session: str, run: str | None, delivery: Delivery, index: int) -> str:
        """In a lane, which stores the run's name before any result can carry the key."""
        if self._saved is not self._runs:
            with self._saving:
                self._state.write_unsynced(self._record, runs := self._runs)
                self._saved = runs
        content = zlib.crc32(delivery.payload), delivery.size_bytes
        parts = session + (run or ""), delivery.topic, delivery.packet_id, delivery.id, content, index
        return hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=10).hexdigest()
