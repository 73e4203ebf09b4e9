"""A sensor reader that is fed messages on a made-up clock, and the models' inputs that it is tried with."""

import json

from gateway.inputs.sample import Message, Sample
from gateway.inputs.sensor.spec import SensorInput, Vector
from gateway.settings.pipeline import PipelineSettings

ONE = SensorInput(("a", "b"))
FOUR = SensorInput(("a", "b"), 4)
MOTION = SensorInput(("x", "y", "z"), 128, rate_hz=50, ranges=((-2, 2),) * 3, vectors=(Vector((0, 1, 2), 1.0),))
AT_REST = {"x": 0.0, "y": 0.1, "z": 1.0}


class Feed:
    def __init__(self, spec, **settings):
        self.spec, self.now, self.samples, self.errors = spec, 0.0, [], []
        self.reader = spec.open_reader(PipelineSettings(bundle="x", **{"topics": ["#"], **settings}))

    def send(self, *payloads, topic="t", id=None, after=0.0):
        for payload in payloads:
            self.now += after
            payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            message = Message(topic, payload, self.now, self.now, id)
            self.keep(self.reader.read(message))
            self.buffered = self.reader.buffers
        return self

    def keep(self, outcomes):
        for outcome in outcomes:
            self.samples.append(outcome) if isinstance(outcome, Sample) else self.errors.append(str(outcome.error))

    def status(self, after=0.0):
        self.now += after
        self.keep(self.reader.expire(self.now))
        return self.reader.status()["sensors"]

    @property
    def values(self):
        return [self.spec.decode(sample.data).tolist() for sample in self.samples]

    @property
    def starts(self):
        return [window[0][0] for window in self.values]


def counting(numbers, **fields):
    return [{"a": n, "b": -n, **fields} for n in numbers]
