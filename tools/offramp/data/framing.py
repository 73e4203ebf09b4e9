"""Which part of each example a model is shown, so that commands see DATA as the pipeline will."""

from dataclasses import dataclass

from gateway.inputs.spec import Spec
from gateway.model.bundle import Bundle
from gateway.model.runner import Runner
from gateway.settings.image import Region


@dataclass(frozen=True)
class Framing:
    """How examples are shown to a model: cut to `region`, or whole if looking has cut them already (`looks`)."""

    region: Region | None = None
    looks: bool = False

    def runner(self, bundle: Bundle) -> Runner:
        return Runner(bundle, region=self.region, looks=self.looks)

    def of(self, spec: Spec) -> Spec:
        return spec.as_seen(self.region, self.looks)


AS_STORED = Framing()  # only the bundle's own fit applies
