"""A simulated camera: labelled images, published as JSON since MQTT 3.1.1 has no other place for an id."""

import base64
import zipfile
from dataclasses import dataclass

import msgspec

from gateway.model.bundle import open_bundle
from gateway.model.runner import Runner
from offramp.demo import CLOUD_BUNDLE, EDGE_BUNDLE, IMAGES

TOPIC = "cameras/demo/frame"
FRAMES_A_SECOND = 20


@dataclass(frozen=True)
class DemoFrame:
    data: bytes
    label: str
    edge_only: str  # what the gateway's network says when it runs to its end
    cloud_only: str

    def message(self, id: str) -> bytes:
        return msgspec.json.encode({"id": id, "image": base64.b64encode(self.data).decode()})


class DemoCamera:
    """It also runs both models on every frame, outside the ladder, so that there is something to compare with."""

    def __init__(self) -> None:
        with zipfile.ZipFile(IMAGES) as archive:
            self._images = [(archive.read(name), name.partition("/")[0]) for name in archive.namelist()]
        self.edge, self.cloud = (Runner(open_bundle(path)) for path in (EDGE_BUNDLE, CLOUD_BUNDLE))

    def __len__(self) -> int:
        return len(self._images)

    def frame(self, number: int) -> DemoFrame:
        data, label = self._images[number % len(self)]
        answers = [runner.manifest.labels[runner.logits([data])[-1].argmax()] for runner in (self.edge, self.cloud)]
        return DemoFrame(data, label, *answers)
