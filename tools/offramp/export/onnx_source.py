"""A user's ONNX file: loading it, and finding its input and the output that holds its scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper

from gateway.errors import OfframpError, UsageError
from gateway.model.bundle import MAX_BUNDLE_BYTES
from offramp.export.opset import portable


@dataclass(frozen=True)
class OnnxSource:
    model: onnx.ModelProto  # with one input, one output, and all its weights inside
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # with the batch axis; 0 where a size is free
    axis_names: tuple[str, ...]  # of those that are free; empty where there is none
    labels: tuple[str, ...] | None
    path: Path
    metadata: dict[str, str]
    unconverted: onnx.ModelProto | None  # if `model` was converted to another opset


def open_source(path: Path, output: str | None) -> OnnxSource:
    model = _load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]  # old files list their weights too
    if len(inputs) != 1 or not inputs[0].type.tensor_type.elem_type:
        raise UsageError(f"a classifier has one input, a tensor; this has {[value.name for value in inputs]}")
    labels = _unzip(graph)
    chosen = _scores(graph, output)
    for values, only in ((graph.input, inputs[0]), (graph.output, chosen)):
        for at in reversed(range(len(values))):
            if values[at].name != only.name:
                del values[at]
    tensor = graph.input[0].type.tensor_type
    shape = tuple(max(size.dim_value, 0) for size in tensor.shape.dim)
    names = tuple(size.dim_param for size in tensor.shape.dim)
    dtype, converted = helper.tensor_dtype_to_np_dtype(tensor.elem_type), portable(model)
    return OnnxSource(converted, dtype, shape, names, labels, path, metadata, None if converted is model else model)


def _load(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise UsageError("no such file" + ("" if path.suffix == ".onnx" else "; for a timm model, write timm:NAME"))
    if path.stat().st_size >= MAX_BUNDLE_BYTES:
        raise OfframpError(f"larger than the {MAX_BUNDLE_BYTES:,} bytes that a bundle holds")
    try:
        model = onnx.load(path, format="protobuf")
    except DecodeError:
        raise OfframpError("not an ONNX file, or cut off; export the model to ONNX first") from None
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise OfframpError(f"its weights must be in a file beside it: {' '.join(str(error).split())}") from error
    if not model.graph.node:
        raise OfframpError("not an ONNX file, or one with an empty graph")
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) >= MAX_BUNDLE_BYTES:
        raise OfframpError(f"its weights are larger than the {MAX_BUNDLE_BYTES:,} bytes that a bundle holds")
    return model


def _unzip(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    """scikit-learn's exporter ends in a map from label to probability; take the tensor before it, and its labels."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            labels = helper.get_attribute_value(node.attribute[0])
            for value in graph.output:
                if value.name == node.output[0]:
                    value.CopyFrom(helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None))
            graph.node.remove(node)
            return tuple(label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels)
    return None


def _scores(graph: onnx.GraphProto, name: str | None) -> onnx.ValueInfoProto:
    outputs: list[onnx.ValueInfoProto] = list(graph.output)
    if name is not None:
        found = [value for value in outputs if value.name == name]
    elif len(outputs) == 1:
        found = outputs
    else:
        fractions = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
        found = [value for value in outputs if value.type.tensor_type.elem_type in fractions]
        found = [value for value in found if value.name == "logits"] or found
    if len(found) != 1:
        raise UsageError(f"choose its scores with --scores-from: one of {', '.join(value.name for value in outputs)}")
    return found[0]


def input_shape(source: OnnxSource) -> str:
    return f"[{', '.join(str(size or '?') for size in source.shape)}]"
