"""Keeps the latest battery, heat and interface readings."""

import asyncio
import time
from collections.abc import Callable

from gateway.mqtt.client import Client, Receiver
from gateway.mqtt.connection import Delivery, Identity
from gateway.process.alarms import Alarms
from gateway.process.lifetime import spawn
from gateway.readings.battery import BadReading, Charge, parse_charge, read_charge
from gateway.readings.heat import Heat, read_heat
from gateway.readings.interface import Interface, InterfaceWatch
from gateway.settings.daemon import GatewaySettings

POLL_S = 2
POLLS_FOR_EACH_INTERFACE_READING = 5


class Board:
    """The board that the gateway runs on. An absurd or stale reading raises an alarm; the last good one stays."""

    def __init__(
        self, settings: GatewaySettings, client_id: str, alarms: Alarms, local_address: Callable[[], str | None]
    ) -> None:
        self._battery, self._heat, self._alarms = settings.battery, settings.heat, alarms
        self._local_address = local_address
        self.charge: Charge | None = None
        self.heat: Heat | None = None
        self.interface: Interface | None = None
        self._charge_s = time.monotonic()
        self.client: Client | None = None
        if settings.battery.topic:
            receiver = Receiver([settings.battery.topic], self._on_messages)
            self.client = Client("battery input", settings.broker, Identity(f"{client_id}:battery"), alarms, receiver)

    def start(self) -> None:
        self._task = spawn(self._poll())
        if self.client:
            self.client.start()

    async def stop(self) -> None:
        self._task.cancel()
        if self.client:
            await self.client.stop()

    async def _poll(self) -> None:
        watch, polls = InterfaceWatch(), 0
        while True:
            if not self.client:
                try:
                    self._accept(await asyncio.to_thread(read_charge, self._battery))
                except BadReading as error:
                    self._alarms.set("battery", str(error))
            elif time.monotonic() - self._charge_s > self._battery.stale_s and "battery" not in self._alarms.active:
                self._alarms.set("battery", f"no reading on {self._battery.topic} for {self._battery.stale_s:g} s")
            self.heat = await asyncio.to_thread(read_heat, self._heat)
            if polls % POLLS_FOR_EACH_INTERFACE_READING == 0 or not (self.interface and self.interface.up):
                self.interface = await asyncio.to_thread(watch.read, self._local_address())
            polls += 1
            await asyncio.sleep(POLL_S)

    def _on_messages(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            try:
                self._accept(parse_charge(delivery.payload, self._battery))
            except BadReading as error:
                self._alarms.set("battery", f"{delivery.topic}: {error}")

    def _accept(self, charge: Charge | None) -> None:
        if charge is None and self.charge is not None:
            raise BadReading("the battery is no longer there")
        self.charge, self._charge_s = charge, time.monotonic()
        self._alarms.set("battery", None)
