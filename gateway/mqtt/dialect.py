"""The ways in which a broker differs from Mosquitto, as far as a client can find them out by itself."""

from dataclasses import replace

from gateway.mqtt.connection import Connection, ConnectionLost, Identity
from gateway.settings.broker import BrokerSettings

# Nothing is published on these.
PLAIN_FILTER, DOTTED_FILTER = "offramp/check/a-b", "offramp/check/a.b"


class Dialect:
    """What one client has learnt of its broker. It lasts through reconnections."""

    def __init__(self, broker: BrokerSettings, identity: Identity) -> None:
        self._identity = identity
        self.version_5 = self._tried_version_5 = broker.protocol == "5"
        self.mishandles_dots = None if identity.own_topics else False  # None: not known yet
        self._denies_sharing = False

    @property
    def identity(self) -> Identity:
        """For the next connection. A will with a dot is left out until its spelling is known."""
        unsure = self.mishandles_dots is None and self._identity.will and "." in self._identity.will[0]
        return replace(self._identity, will=None) if unsure else self._identity

    @property
    def lacks_sharing(self) -> bool:
        """MQTT 3.1.1 has no shared subscriptions. Brokers that know only that version accept one, and send nothing."""
        return self._denies_sharing or (self._tried_version_5 and not self.version_5) or bool(self.mishandles_dots)

    async def learn(self, connection: Connection) -> None:
        """Call it first on each connection."""
        self._denies_sharing = connection.denies_sharing
        if self.mishandles_dots is None:
            # RabbitMQ gives no sign of what it does to dots. It is known by its lack of shared subscriptions.
            self.mishandles_dots = self._denies_sharing if self.version_5 else await self._refuses_dots(connection)
            connection.escapes_dots = self.mishandles_dots

    async def _refuses_dots(self, connection: Connection) -> bool:
        """An access list refuses both filters or neither."""
        try:
            refused = await connection.subscribe([PLAIN_FILTER, DOTTED_FILTER])
            await connection.unsubscribe([text for text in (PLAIN_FILTER, DOTTED_FILTER) if text not in refused])
        except ConnectionLost:
            if connection.hung_up:  # as some brokers refuse a subscription, so do not ask again
                self.mishandles_dots = False
            raise
        return refused == [DOTTED_FILTER]
