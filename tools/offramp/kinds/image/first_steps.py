"""What an ONNX model does to an image by itself, before its first layer, found by running those steps.

Keras models often begin with `Resizing`, `Rescaling` or `Normalization`, and each exporter writes them differently.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from offramp.export.graph import run_graph
from offramp.export.onnx_source import OnnxSource
from offramp.kinds.image.preparation import RAW_PIXELS, ZERO_TO_ONE, Normalisation

ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
RESIZING = {"Resize", "Upsample"}
MOVING = {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Flatten"}
MOVING |= {"Pad", "Slice", "Gather", "Split", "Concat", "Tile"}
MEASURING = {"Shape", "Size"}  # their results do not depend on the pixels


class FirstSteps(NamedTuple):
    takes: Normalisation | None = None  # None: it does not normalise, or not in a way that shows what it expects
    size: tuple[int, int] | None = None  # the width and height that it resizes to


def first_steps(source: OnnxSource, sample_shape: tuple[int, ...]) -> FirstSteps:
    steps, output, operators = _before_first_layer(source.model.graph)
    if not operators & (ARITHMETIC | RESIZING):
        return FirstSteps()
    used = {name for node in steps for name in node.input}
    weights = [tensor for tensor in source.model.graph.initializer if tensor.name in used]
    graph = helper.make_graph(steps, "first", source.model.graph.input, [onnx.ValueInfoProto(name=output)], weights)
    model = helper.make_model(graph, opset_imports=source.model.opset_import, ir_version=source.model.ir_version)
    shape = (source.shape[0] or 1, *sample_shape)
    try:
        black, white = (
            run_graph(model.SerializeToString(), np.full(shape, value, source.dtype))[0].astype(float)
            for value in (0, 255)
        )
    except Exception:  # ONNX Runtime's exceptions share no base class; running the whole model will name the fault
        return FirstSteps()
    sides = [side for side in black.shape[1:] if side > 3]
    size = (sides[1], sides[0]) if operators & RESIZING and len(sides) == 2 else None
    return FirstSteps(_expected(float(np.abs(white - black).max()) / 255, float(black.min())), size)


def _expected(gain: float, black: float) -> Normalisation | None:
    if gain < 0.1 or (gain < 1.1 and black < -50):  # it divides by 255 or so, or subtracts a mean of 120 or so
        return RAW_PIXELS
    if gain > 100 or (gain > 1.9 and black < -0.4):  # it multiplies by 255, or applies a mean and a deviation below 1
        return ZERO_TO_ONE
    return None


def _before_first_layer(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], str, set[str]]:
    """The nodes, the value that they give to the first layer, and the operators that touch the pixels."""
    output = graph.input[0].name
    pixels, operators, before = {output}, set(), []
    for node in graph.node:
        if (taken := [name for name in node.input if name in pixels]) and node.op_type not in MEASURING:
            if node.op_type not in RESIZING | MOVING and not (node.op_type in ARITHMETIC and len(taken) == 1):
                output = taken[0]
                break
            pixels.update(node.output)
            operators.add(node.op_type)
            output = node.output[0]
        before.append(node)
    needed, steps = {output}, []
    for node in reversed(before):
        if needed.intersection(node.output):
            needed.update(node.input)
            steps.append(node)
    return steps[::-1], output, operators
