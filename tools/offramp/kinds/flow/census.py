"""The type of each device in a capture, by the same rule as the gateway's inventory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.inputs.fields import timestamp
from gateway.inputs.flow.encoding import decode
from gateway.model.decision import Decision
from gateway.model.evidence import Evidence, usual_address
from gateway.model.runner import Runner
from gateway.mqtt.messages import Device

# Past this many, the devices so far are printed and counting starts again, so that forged addresses cannot fill memory.
MAX_DEVICES = 200_000
YEAR_10000_S = 253_402_300_800  # a later time cannot be written as a date, and comes only from a damaged capture


@dataclass(slots=True)
class _Entry:
    evidence: Evidence
    ip: str | None = None
    last_flow_s: float | None = None  # by the capture's clock


class Census:
    """The devices of the file that is being classified."""

    def __init__(self, runner: Runner) -> None:
        self._labels, self._model = runner.manifest.labels, runner.model
        self._file: str | None = None
        self._entries: dict[str, _Entry] = {}

    def add(self, answered: Iterable[Decision]) -> Iterator[Device]:
        """Count these flows. When they move on to another file, give the devices of the last one."""
        for decision in answered:
            sample = decision.sample
            assert sample.device is not None
            if sample.file != self._file or len(self._entries) == MAX_DEVICES:
                yield from self.close()
                self._file = sample.file
            if (entry := self._entries.get(sample.device)) is None:
                entry = self._entries[sample.device] = _Entry(Evidence(len(self._labels)))
            entry.evidence.add(decision.probabilities)
            entry.ip = usual_address(entry.ip, sample.address)
            if (entry.last_flow_s or 0) <= (start_s := decode(sample.data).start_s) < YEAR_10000_S:
                entry.last_flow_s = start_s

    def close(self) -> Iterator[Device]:
        file = self._file or ""
        for device, entry in self._entries.items():
            found = entry.evidence.identify(self._labels)
            last_seen = None if entry.last_flow_s is None else timestamp(entry.last_flow_s)
            yield Device(device, *found, entry.ip, entry.evidence.flows, last_seen, self._model, file)
        self._entries = {}
