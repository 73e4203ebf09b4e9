"""What all exported graphs share: their ONNX version, and the check against their source."""

import numpy as np

from gateway.errors import OfframpError
from gateway.inputs.sample import Tensor
from gateway.model.runner import open_session
from gateway.settings.runtime import RuntimeSettings

OPSET = 17
IR_VERSION = 8
# The newest that ONNX Runtime 1.19 loads, which is the oldest that pyproject.toml allows.
NEWEST_OPSET = 21
NEWEST_ML_OPSET = 4
NEWEST_IR_VERSION = 10

ROUNDING = 2e-3  # of the largest output; float32 sums taken in another order differ by far less


def run_graph(graph: bytes, batch: Tensor) -> list[Tensor]:
    session = open_session(graph, RuntimeSettings())
    outputs: list[Tensor] = session.run(None, {session.get_inputs()[0].name: batch})
    return outputs


def check_same(got: Tensor, wanted: Tensor, rounding: float = ROUNDING) -> None:
    if got.shape != wanted.shape:
        raise OfframpError(f"the export gives outputs of shape {got.shape}, and its source {wanted.shape}")
    gap = float(np.abs(got - wanted).max())
    if not gap <= rounding * max(1.0, float(np.abs(wanted).max())):
        raise OfframpError(f"the export's outputs differ from its source's by up to {gap:.3g}")
