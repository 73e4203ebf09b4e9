"""Wraps a classifier's graph so that it takes a bundle's tensor, in batches of any size, and gives logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from gateway.inputs.sample import Tensor
from gateway.model.ladder import SMALLEST_PROBABILITY

FEED = "before"  # the names of the feed's nodes and constants begin with this


@dataclass(frozen=True)
class InputConversion:
    """How a batch of a bundle's tensors becomes the source's input: `(x - offset) * gain`, then the layout."""

    dtype: np.dtype[Any]
    offset: Tensor  # each broadcasts against the bundle's tensor
    gain: Tensor
    axes: tuple[int, ...] | None = None  # a transposition
    shape: tuple[int, ...] | None = None  # of one sample, where it is not simply the transposed tensor's
    reverse_channels: bool = False

    def apply(self, batch: Tensor) -> Tensor:
        """In numpy, what `adapt` does in the graph: the one checks the other."""
        values = ((batch[..., ::-1] if self.reverse_channels else batch) - self.offset) * self.gain
        values = values.transpose(self.axes) if self.axes else values
        return np.ascontiguousarray(values.reshape(-1, *self.shape) if self.shape else values, self.dtype)


@dataclass(frozen=True)
class OutputKind:
    """What the source's output holds."""

    name: str
    count: int
    probabilities: bool = False


def as_logits(output: Tensor, scores: OutputKind) -> Tensor:
    """In numpy, what `adapt` does to the source's output."""
    rows = output.reshape(-1, scores.count).astype(np.float32)
    if scores.count == 1:
        rows = np.hstack([float(scores.probabilities) - rows * scores.probabilities, rows])
    return np.log(np.maximum(rows, SMALLEST_PROBABILITY)) if scores.probabilities else rows


class _Chain:
    """Nodes, each fed by the one before."""

    def __init__(self, start: str, constants: list[TensorProto], prefix: str) -> None:
        self.end, self._constants, self._prefix = start, constants, prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *operands: Tensor | str, to_name: str = "", **attributes: Any) -> None:
        name = f"{self._prefix}/{len(self.nodes)}"
        inputs = [self.end]
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"{name}/{len(inputs)}")
            if not isinstance(operand, str):
                self._constants.append(numpy_helper.from_array(operand, inputs[-1]))
        self.end = to_name or name
        self.nodes.append(helper.make_node(operator, inputs, [self.end], name, **attributes))


def adapt(
    source: onnx.ModelProto, blank: Tensor, feed: InputConversion, scores: OutputKind, fixed_batch: int = 0
) -> onnx.ModelProto:
    """`blank` is one tensor of the bundle's. With `fixed_batch`, the source takes only batches of that size."""
    model = compose.add_prefix(source, "source/", rename_functions=False)
    graph = model.graph
    constants: list[TensorProto] = []
    batch = _Chain("sample" if fixed_batch else "input", constants, "batch")
    if fixed_batch:
        batch.add("Reshape", np.array([1, *blank.shape]))
        batch.add("Expand", np.array([fixed_batch, *blank.shape]))
    before = _Chain(batch.end, constants, FEED)
    _feed(before, feed, graph.input[0].name, blank.ndim)
    after = _Chain(f"source/{scores.name}", constants, "after")
    _score(after, scores)
    if fixed_batch:
        after.add("Gather", np.array(0), to_name="row")
    else:
        after.add("Identity", to_name="logits")

    nodes = [*batch.nodes, *before.nodes, *graph.node, *after.nodes]
    kind, classes = helper.np_dtype_to_tensor_dtype(blank.dtype), max(scores.count, 2)
    if fixed_batch:
        # Its shapes may be written into its nodes, so it is run once for each sample.
        sample = helper.make_tensor_value_info("sample", kind, blank.shape)
        row = helper.make_tensor_value_info("row", TensorProto.FLOAT, [classes])
        body = helper.make_graph(nodes, "one sample", [sample], [row], [*graph.initializer, *constants])
        nodes, constants = [helper.make_node("Scan", ["input"], ["logits"], body=body, num_scan_inputs=1)], []
    else:
        constants += graph.initializer
    whole = helper.make_graph(
        nodes,
        "rung",
        [helper.make_tensor_value_info("input", kind, ["batch", *blank.shape])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", classes])],
        constants,
    )
    return helper.make_model(
        whole, opset_imports=model.opset_import, functions=model.functions, ir_version=model.ir_version
    )


def feed_of(adapted: bytes) -> InputConversion:
    """The feed of a graph that `adapt` made for images."""
    _, _, nodes, constants = _feed_in(onnx.load_from_string(adapted))
    last = {node.op_type: node for node in nodes}
    operands = {
        operator: numpy_helper.to_array(constants[last[operator].input[1]]).ravel()
        for operator in ("Sub", "Mul", "Reshape")
        if operator in last
    }
    return InputConversion(
        helper.tensor_dtype_to_np_dtype(last["Cast"].attribute[0].i),
        operands.get("Sub", np.zeros(1)),
        operands.get("Mul", np.ones(1)),
        axes=tuple(last["Transpose"].attribute[0].ints) if "Transpose" in last else None,
        shape=tuple(operands["Reshape"][1:]) if "Reshape" in last else None,
        reverse_channels="Gather" in last,
    )


def with_feed(adapted: bytes, feed: InputConversion) -> bytes:
    """A graph that `adapt` made, with another feed."""
    model = onnx.load_from_string(adapted)
    graph, start, nodes, constants = _feed_in(model)
    added: list[TensorProto] = []
    chain = _Chain(nodes[0].input[0], added, FEED)
    _feed(chain, feed, nodes[-1].output[0], len(model.graph.input[0].type.tensor_type.shape.dim) - 1)
    del graph.node[start : start + len(nodes)]
    for node in reversed(chain.nodes):
        graph.node.insert(start, node)
    for tensor in constants.values():
        graph.initializer.remove(tensor)
    graph.initializer.extend(added)
    return bytes(model.SerializeToString())


def _feed_in(model: onnx.ModelProto) -> tuple[onnx.GraphProto, int, list[onnx.NodeProto], dict[str, TensorProto]]:
    """The graph that holds the feed, the place of its first node, its nodes and its constants."""
    graph = model.graph.node[0].attribute[0].g if model.graph.node[0].op_type == "Scan" else model.graph
    nodes = {at: node for at, node in enumerate(graph.node) if node.name.startswith(f"{FEED}/")}
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name.startswith(f"{FEED}/")}
    return graph, min(nodes), list(nodes.values()), constants


def _feed(chain: _Chain, feed: InputConversion, source_input: str, rank: int) -> None:
    offset, gain = (np.array(values, np.float32, ndmin=rank + 1) for values in (feed.offset, feed.gain))
    channel_axis = rank
    # Bytes are transposed quicker than floats, and arithmetic is vectorised only along a long last axis.
    if feed.axes:
        chain.add("Transpose", perm=feed.axes)
        offset, gain, channel_axis = offset.transpose(feed.axes), gain.transpose(feed.axes), feed.axes.index(rank)
    if feed.reverse_channels:
        chain.add("Gather", np.array([2, 1, 0]), axis=channel_axis)
    chain.add("Cast", to=TensorProto.FLOAT)
    if offset.any():
        chain.add("Sub", offset)
    if (gain != 1).any():
        chain.add("Mul", gain)
    if feed.shape:
        chain.add("Reshape", np.array([-1, *feed.shape]))
    chain.add("Cast", to=helper.np_dtype_to_tensor_dtype(feed.dtype), to_name=source_input)


def _score(chain: _Chain, scores: OutputKind) -> None:
    chain.add("Cast", to=TensorProto.FLOAT)
    chain.add("Reshape", np.array([-1, scores.count]))
    if scores.count == 1:  # a binary classifier scores its second class alone
        chain.add("Mul", np.array([-float(scores.probabilities), 1], np.float32))
        chain.add("Add", np.array([scores.probabilities, 0], np.float32))
    if scores.probabilities:
        chain.add("Max", np.array(SMALLEST_PROBABILITY, np.float32))
        chain.add("Log")
