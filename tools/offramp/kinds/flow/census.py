"""A verdict for each device in a capture, by the inventory's rule."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from gateway.model.evidence import Evidence, usual_address
from gateway.model.runner import Answer, Runner
from gateway.mqtt.messages import Device
from offramp.data.example import Example

# Past this many, the verdicts so far are given and counting starts again, so that forged addresses cannot fill memory.
MAX_DEVICES = 200_000


class Census:
    def __init__(self, runner: Runner) -> None:
        self._labels, self._model = runner.manifest.labels, runner.model
        self._file = Path()
        self._devices: dict[str, tuple[Evidence, str | None]] = {}

    def add(self, answered: Iterable[tuple[Example, Answer]]) -> Iterator[Device]:
        """Count these flows, and give the verdicts for each file that they leave behind."""
        for example, answer in answered:
            assert example.device is not None
            if example.file != self._file or len(self._devices) == MAX_DEVICES:
                yield from self.close()
                self._file = example.file
            evidence, ip = self._devices.get(example.device) or (Evidence(len(self._labels)), None)
            evidence.add(answer.probabilities)
            self._devices[example.device] = evidence, usual_address(ip, example.address)

    def close(self) -> Iterator[Device]:
        file = click.format_filename(self._file)
        for device, (evidence, ip) in self._devices.items():
            yield Device(device, *evidence.verdict(self._labels), ip, evidence.flows, model=self._model, file=file)
        self._devices = {}
