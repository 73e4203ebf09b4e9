"""The sensors that a pipeline has heard: a bounded table, and what the status says about it."""

import math
from collections import OrderedDict

import msgspec

from gateway.errors import BadSample
from gateway.inputs.sensor.mixing import Sender
from gateway.inputs.sensor.rounds import Round
from gateway.inputs.sensor.windows import ReadingStream, Windowing

SHORTEST_SILENCE_S = 10.0
FIRST_SILENCE_S = 300.0  # until a device has shown how often it reports
NAMES_IN_STATUS = 20


class Sensor(msgspec.Struct):
    """What a pipeline keeps about one device."""

    stream: ReadingStream
    topic: str
    heard_s: float
    pause_s: float = 0.0  # its longest recent pause between messages
    round: Round | None = None
    sender: Sender | None = None  # as its last message named it
    relative_s: float = -math.inf  # the time given to its last reading with a relative time
    in_bursts: bool = False  # whether its last message held several readings, and was no whole sample
    fault: str | None = None  # why its last window or reading was refused


class Sensors:
    """The table of a pipeline's devices, by name."""

    def __init__(self, shape: Windowing, limit: int, silent_s: float | None) -> None:
        self._shape, self._limit, self._silent_s = shape, limit, silent_s
        self.known: OrderedDict[str, Sensor] = OrderedDict()  # the longest unheard first
        self._forgotten = 0

    def heard(self, name: str, topic: str, now_s: float, must_keep: bool) -> Sensor:
        """When the table is full, only a silent device makes room: taking turns would leave none with a window."""
        device = self.known.get(name)
        if device is not None:
            self.known.move_to_end(name)
            pause_s, device.heard_s = now_s - device.heard_s, now_s
            device.pause_s = pause_s if pause_s > device.pause_s else 0.98 * device.pause_s
            return device
        device = Sensor(ReadingStream(self._shape), topic, now_s)
        if len(self.known) >= self._limit:
            if not self._is_silent(next(iter(self.known.values())), now_s):
                if must_keep:
                    raise BadSample(f'{self._limit} other devices are sending; raise "max_sensors"')
                return device
            self.known.popitem(last=False)
            self._forgotten += 1
        self.known[name] = device
        return device

    def _is_silent(self, device: Sensor, now_s: float) -> bool:
        rate_hz = self._shape.spec.rate_hz
        usual_s = max(device.pause_s, 1 / rate_hz if rate_hz else 0) or FIRST_SILENCE_S / 3
        return now_s - device.heard_s > (self._silent_s or max(3 * usual_s, SHORTEST_SILENCE_S))

    def status(self, now_s: float) -> dict[str, object]:
        silent, faults, rates = [], {}, {}
        for name, device in self.known.items():
            if self._is_silent(device, now_s):
                silent.append(name)
            elif device.fault:
                faults[name] = device.fault
            elif off_hz := device.stream.pace.off_hz:
                rates[name] = float(f"{off_hz:.3g}")
        return {
            "devices": len(self.known),
            "forgotten": self._forgotten,
            "silent_count": len(silent),
            "silent": sorted(silent[-NAMES_IN_STATUS:]),
            "refused_count": len(faults),
            "refused": dict(sorted(faults.items())[:NAMES_IN_STATUS]),
            "other_rate_hz": dict(sorted(rates.items())[:NAMES_IN_STATUS]),
        }
