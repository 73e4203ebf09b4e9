"""A torch module becomes a rung's graph."""

import io
import warnings

import numpy as np
import onnx
import torch

from gateway.errors import OfframpError
from gateway.inputs.sample import Tensor
from offramp.export.graph import IR_VERSION, OPSET, check_same, run_graph


def export_rung(
    module: torch.nn.Module,
    examples: Tensor,
    outputs_named: tuple[str, ...] = ("logits", "features"),
    opset: int = OPSET,
) -> bytes:
    """The graph of `module`, which maps one batch to `logits` or to `(logits, features)`.

    `examples` is a batch of two or more inputs, on which the graph must give what the module gives.
    The module is left on the CPU, in evaluation mode.
    """
    module = module.cpu().eval()
    batch = torch.from_numpy(np.array(examples))
    with torch.no_grad():
        outputs = module(batch)
    expected = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    names = list(outputs_named[: len(expected)])
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns of what it cannot prove; the check below settles it
        try:
            torch.onnx.export(
                module,
                (batch[:1],),
                file,  # type: ignore[arg-type]
                input_names=["input"],
                output_names=names,
                dynamic_axes={name: {0: "batch"} for name in ["input", *names]},
                opset_version=opset,
                dynamo=False,  # several times quicker, and it keeps the opset that it is given
            )
        except RuntimeError as error:
            raise OfframpError(f"torch cannot export the model to ONNX: {str(error).splitlines()[0]}") from error
    model = onnx.load_from_string(file.getvalue())
    model.ir_version = max(IR_VERSION, onnx.helper.find_min_ir_version_for(model.opset_import))
    _pool_in_place_of_means(model)
    graph: bytes = model.SerializeToString()
    for got, wanted in zip(run_graph(graph, examples), expected, strict=True):
        check_same(got, wanted.numpy())
    return graph


def _pool_in_place_of_means(model: onnx.ModelProto) -> None:
    """ONNX Runtime pools in its convolutions' own memory layout, and must leave that layout for a `ReduceMean`."""
    shapes = onnx.shape_inference.infer_shapes(model).graph.value_info
    images = {value.name for value in shapes if len(value.type.tensor_type.shape.dim) == 4}
    for node in model.graph.node:
        if node.op_type == "ReduceMean" and node.input[0] in images:
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if attributes == {"axes": [2, 3], "keepdims": 1}:
                node.op_type = "GlobalAveragePool"
                del node.attribute[:]
