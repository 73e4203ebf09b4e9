"""Small ONNX files, as other programs export them, and `offramp import` on them."""

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import helper, numpy_helper

from gateway.model.bundle import open_bundle
from gateway.model.runner import Runner
from offramp.commands.import_ import command
from rig.models import frame

COLOUR = np.float32([200, 100, 50])
IMAGENET = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
NCHW, NHWC = ["n", 3, 8, 8], ["n", 8, 8, 3]


def model(shape, *steps, dtype=np.float32, opset=17, input_name="v0", metadata=None):
    """A chain of (operator, constant operands, attributes)."""
    nodes, constants = [], []
    for at, (operator, operands, attributes) in enumerate(steps):
        constants += [numpy_helper.from_array(operand, f"c{at}.{n}") for n, operand in enumerate(operands)]
        inputs = [f"v{at}" if at else input_name, *(f"c{at}.{n}" for n in range(len(operands)))]
        domain = "ai.onnx.ml" * (operator == "ZipMap")
        nodes.append(helper.make_node(operator, inputs, [f"v{at + 1}"], domain=domain, **attributes))
    given = helper.make_tensor_value_info(input_name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    graph = helper.make_graph(nodes, "g", [given], [onnx.ValueInfoProto(name=f"v{len(steps)}")], constants)
    made = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 5)]
    )
    helper.set_model_props(made, metadata or {})
    return made


def step(operator, *operands, **attributes):
    return operator, operands, attributes


def mean(*axes):
    return step("ReduceMean", axes=axes, keepdims=0)


def imported(folder, source, *options):
    if not isinstance(source, str):
        onnx.save(source, folder / "m.onnx")
        source = folder / "m.onnx"
    words = [str(word) for word in (source, "-o", folder / "out.bundle", *options)]
    CliRunner().invoke(command, words, catch_exceptions=False, standalone_mode=False)
    return open_bundle(folder / "out.bundle")


def scores(bundle):
    """For a frame of COLOUR, in a batch with others."""
    return Runner(bundle).logits([frame("black"), frame((200, 100, 50)), frame("white"), frame("red")])[-1][1]


POOL = (step("GlobalAveragePool"), step("Flatten"))
