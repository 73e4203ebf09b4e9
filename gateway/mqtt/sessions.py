"""What the gateway remembers of its pipelines' sessions on the broker."""

import asyncio
from collections.abc import Collection

import msgspec

from gateway.mqtt.client import Client, Receiver
from gateway.mqtt.connection import Identity
from gateway.mqtt.wire import Traffic
from gateway.process.alarms import Alarms
from gateway.process.state import StateFolder
from gateway.settings.broker import BrokerSettings


class Session(msgspec.Struct, frozen=True):
    nonce: str  # new with each session, since packet ids start again in one
    filters: tuple[str, ...]


UNKNOWN_SESSION = Session("", ())


class Sessions:
    """Makes each pipeline's input connection, and keeps a record of the session that it has."""

    def __init__(
        self, broker: BrokerSettings, client_id: str, state: StateFolder, alarms: Alarms, traffic: Traffic
    ) -> None:
        self._traffic = traffic
        self._broker, self._client_id, self.state, self.alarms = broker, client_id, state, alarms
        self.known = state.read("sessions", dict[str, Session]) or {}
        self._saving = asyncio.Lock()

    def client(self, pipeline: str, receiver: Receiver | None) -> Client:
        """One with no receiver ends the pipeline's session as it connects."""
        identity = Identity(f"{self._client_id}:in:{pipeline}", persistent=receiver is not None, own_topics=False)
        name, while_down = f"input {pipeline}", "Nothing arrives on its topics."
        return Client(name, self._broker, identity, self.alarms, receiver, self._traffic, while_down)

    async def remember(self, pipeline: str, session: Session | None) -> bool:
        """Whether a restart would find it."""
        if session == self.known.get(pipeline):
            return True
        if session:
            self.known[pipeline] = session
        else:
            del self.known[pipeline]
        async with self._saving:
            return await asyncio.to_thread(self.state.write, "sessions", dict(self.known))

    async def end_all_but(self, pipelines: Collection[str]) -> None:
        """End the sessions of pipelines that are gone, or the broker would queue for them until they expire."""
        for pipeline in set(self.known) - set(pipelines):
            client, changed = self.client(pipeline, receiver=None), asyncio.Event()
            client.watch(changed.set)
            client.start()
            try:
                while not client.connected:
                    await changed.wait()
                    changed.clear()
                await self.remember(pipeline, None)
            finally:
                await client.stop()
