"""Int8 versions of a bundle's rungs. Whether one is worth keeping is for the caller to measure."""

import dataclasses
import logging
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from gateway.errors import OfframpError
from gateway.inputs.sample import Tensor
from gateway.model.bundle import Bundle
from gateway.model.runner import Runner
from offramp.data.framing import AS_STORED, Framing
from offramp.export.opset import opset_of, portable

WEIGHTED = {"Conv", "Gemm", "MatMul"}
# What lies between those in most networks, and would otherwise cost a trip through float each time.
BETWEEN = {"Add", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat"}
PER_CHANNEL_OPSET = 13


class _Feeds(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, feeds: Sequence[Tensor]) -> None:
        self._feeds = ({name: feed} for feed in feeds)

    def get_next(self) -> dict[str, Tensor] | None:
        return next(self._feeds, None)


def quantised(
    bundle: Bundle, samples: Sequence[bytes], framing: Framing = AS_STORED, rungs: Collection[int] | None = None
) -> Bundle:
    """`bundle` with these rungs (by default, all) in int8, their ranges taken from about a hundred good samples.

    Every rung keeps its float inputs and outputs, so the two kinds can be mixed. One that is already quantised, or
    has no weights to quantise, stays as it is. So does one whose input is still a guess, which would set its ranges.
    Raises `OfframpError` where the quantiser fails.
    """
    runner, graphs = Runner(bundle), list(bundle.graphs)
    feeds: list[Tensor] = []
    for index, rung in enumerate(bundle.manifest.rungs):
        if rung.input:
            feeds = [framing.of(rung.input).decode(data)[None] for data in samples]
        else:
            feeds = [features for feed in feeds if (features := runner.run(index - 1, feed)[1]) is not None]
        if (rungs is None or index in rungs) and not (rung.has_rules or rung.guessed):
            graphs[index] = _quantised_graph(graphs[index], feeds)
    return dataclasses.replace(bundle, graphs=tuple(graphs))


def _quantised_graph(graph: bytes, feeds: Sequence[Tensor]) -> bytes:
    model = onnx.load_from_string(graph)
    operators = {node.op_type for node in model.graph.node}
    if not operators & WEIGHTED or "DequantizeLinear" in operators:
        return graph
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the quantiser gives advice through the root logger
    try:
        if (opset_of(model) or 0) < PER_CHANNEL_OPSET:
            model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(model, source)
            quantize_static(
                source,
                result,
                _Feeds(model.graph.input[0].name, feeds),
                quant_format=QuantFormat.QDQ,
                op_types_to_quantize=sorted(WEIGHTED | BETWEEN),
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                # Full-range weights overflow on x86 without VNNI, where the answers would not be those measured.
                reduce_range=True,
                # Logits in 256 steps would tie, and make thresholds coarse.
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            )
            return bytes(portable(onnx.load(result)).SerializeToString())
    except Exception as error:  # the quantiser's exceptions share no base class
        raise OfframpError(f"the model cannot be quantised: {' '.join(str(error).split())[:200]}") from error
    finally:
        logging.disable(disabled)
