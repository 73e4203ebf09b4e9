"""Makes a transformer's matrix products run in int8.

A few of a vision transformer's channels and tokens hold huge values. With one scale for a whole tensor, as ONNX
Runtime's own quantiser uses, all other values round to nothing. So part of each channel's size is moved into the
weights (SmoothQuant, by Xiao and others), and each token is then divided by its own largest value.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gateway.inputs.sample import Tensor
from offramp.export.graph import run_graph

LARGEST_INT8 = 127
MOST_SIZE = 16  # times the median channel's; moving more than its root would make the weights too coarse
SMALLEST = np.float32(1e-12)


def in_int8(graph: bytes, batch: Tensor) -> bytes:
    """The graph must have opset 18 or later. The same channels are large for any input, so a small batch will do."""
    model = onnx.load_from_string(graph)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    matrices = {name for name, tensor in tensors.items() if len(tensor.dims) == 2}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    sizes = _channel_sizes(model, sorted({node.input[0] for node in products}), batch)
    added = {"int8/last_axis": np.array([-1]), "int8/smallest": np.array(SMALLEST)}
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        if node not in products:
            nodes.append(node)
            continue
        rows, name = node.input
        moved = np.sqrt(sizes[rows])
        if f"{rows}/factor" not in added:
            added[f"{rows}/factor"] = 1 / moved
            nodes += _quantise(rows)
        weights = numpy_helper.to_array(tensors[name]) * moved[:, None]
        steps = _steps(weights)
        output = node.output[0]
        added |= {f"{output}/weights": np.round(weights / steps).astype(np.int8), f"{output}/weight_step": steps}
        nodes += _product(rows, output)
    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in tensors.items() if name in used]
    kept += [numpy_helper.from_array(values, name) for name, values in added.items()]
    rebuilt = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, kept)
    result: bytes = helper.make_model(
        rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version
    ).SerializeToString()
    return result


def _steps(weights: Tensor) -> Tensor:
    """The finest step for each column at which no sum overflows.

    An x86 processor without VNNI adds the products of two neighbouring rows in 16 bits. The usual cure gives up one
    bit of every weight, but it is enough that each such pair's sum fits in int8 too.
    """
    pair_sums = np.add.reduceat(weights, np.arange(0, len(weights), 2), axis=0)
    largest = np.maximum(np.abs(weights).max(axis=0), np.abs(pair_sums).max(axis=0))
    steps: Tensor = np.maximum(largest, SMALLEST) / np.float32(LARGEST_INT8)
    return steps


def _channel_sizes(model: onnx.ModelProto, names: list[str], batch: Tensor) -> dict[str, Tensor]:
    """The root mean square of each channel of these tensors. It is given as a multiple of the median."""
    count = len(model.graph.output)
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    values = run_graph(model.SerializeToString(), batch)[count:]
    del model.graph.output[count:]
    sizes = [np.sqrt(np.square(each.reshape(-1, each.shape[-1])).mean(axis=0)) + SMALLEST for each in values]
    return {name: np.clip(size / np.median(size), 1, MOST_SIZE) for name, size in zip(names, sizes, strict=True)}


def _quantise(rows: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Mul", [rows, f"{rows}/factor"], [f"{rows}/smooth"]),
        helper.make_node("Abs", [f"{rows}/smooth"], [f"{rows}/abs"]),
        helper.make_node("ReduceMax", [f"{rows}/abs", "int8/last_axis"], [f"{rows}/max"]),
        helper.make_node("Max", [f"{rows}/max", "int8/smallest"], [f"{rows}/range"]),
        helper.make_node("Div", [f"{rows}/smooth", f"{rows}/range"], [f"{rows}/scaled"]),
        helper.make_node("DynamicQuantizeLinear", [f"{rows}/scaled"], [f"{rows}/int8", f"{rows}/step", f"{rows}/zero"]),
    ]


def _product(rows: str, output: str) -> list[onnx.NodeProto]:
    """ONNX Runtime fuses the first four nodes into one."""
    return [
        helper.make_node("MatMulInteger", [f"{rows}/int8", f"{output}/weights", f"{rows}/zero"], [f"{output}/int32"]),
        helper.make_node("Cast", [f"{output}/int32"], [f"{output}/float"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{rows}/step", f"{output}/weight_step"], [f"{output}/step"]),
        helper.make_node("Mul", [f"{output}/float", f"{output}/step"], [f"{output}/unscaled"]),
        helper.make_node("Mul", [f"{output}/unscaled", f"{rows}/range"], [output]),
    ]
