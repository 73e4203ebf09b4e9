"""Tiny real models whose answers a test can choose."""

import io

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import Bundle
from gateway.model.manifest import Calibration, CloudModel, LocalRung, Manifest, Plan

COLOURS = ("red", "green", "blue")


def colour_graph(weights, side=16):
    """A graph whose logits are the frame's mean colour, from 0 to 1, times a 3 x classes matrix."""
    weights = np.float32(weights) / 255
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("ReduceMean", ["floats"], ["colour"], axes=[1, 2], keepdims=0),
            helper.make_node("MatMul", ["colour", "weights"], ["logits"]),
        ],
        "colour",
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", side, side, 3])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", weights.shape[1]])],
        [numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def colour_bundle(name="small", weights=None, labels=COLOURS, side=16):
    """Names a frame's strongest colour: sure of a pure one, unsure of grey."""
    weights = 10 * np.eye(3) if weights is None else weights
    manifest = Manifest(name=name, labels=labels, rungs=(LocalRung(input=ImageInput(side, side)),))
    return Bundle(manifest, (colour_graph(weights, side),))


def save_door_bundles(folder):
    """The two bundles that `DOOR` names."""
    colour_bundle("small").save(folder / "small.bundle")
    large_bundle().save(folder / "large.bundle")


def meter_bundle(name="meter", window=None):
    """Names the largest of a reading's three channels, or of their means over a window."""
    mean = helper.make_node("ReduceMean", ["readings"], ["logits"], axes=[2], keepdims=0)
    graph = helper.make_graph(
        [mean if window else helper.make_node("Add", ["readings", "readings"], ["logits"])],
        "meter",
        [helper.make_tensor_value_info("readings", TensorProto.FLOAT, ["batch", 3, *([window] if window else [])])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 3])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    rung = LocalRung(input=SensorInput(tuple("xyz"), window))
    return Bundle(Manifest(name=name, labels=tuple("xyz"), rungs=(rung,)), (model.SerializeToString(),))


def frame(colour, size=(64, 48), format="PNG"):
    encoded = io.BytesIO()
    Image.new("RGB", size, colour).save(encoded, format)
    return encoded.getvalue()


# The small model leans to red on this frame and is unsure; the large one is sure that it is blue.
GREY = frame((130, 128, 128))

METER = """
[pipelines.meter]
topics = ["meters/+"]
bundle = "meter.bundle"
threshold = 0.5
cloud_model = "large-meter"
audit = 0
"""

DOOR = """
[pipelines.door]
topics = ["cameras/+/frame"]
bundle = "small.bundle"
threshold = 0.5
cloud_model = "large"
audit = 0
"""


def planned_bundle():
    """The small colour model, with five plans. The normal one offloads below a margin of 0.5."""
    figures = [(0.9, 0.91, 0.6), (0.5, 0.9, 0.4), (0.2, 0.89, 0.2), (0.05, 0.86, 0.1), (-1.0, 0.7, 0.0)]
    plans = tuple(
        Plan((margin, -1.0), accuracy, share, 1.0, 100 * share, agreement=0.98) for margin, accuracy, share in figures
    )
    bundle, cloud = colour_bundle(), CloudModel("large", large_bundle().hash, ImageInput(16, 16))
    return Bundle(
        replace(
            bundle.manifest,
            cloud=cloud,
            calibration=Calibration(plans, 1, 1000, confidence_quantiles=tuple(n / 20 for n in range(1, 20))),
        ),
        bundle.graphs,
    )


def large_bundle():
    return colour_bundle("large", [[10, 0, 0], [0, 10, 0], [0, 0, 30]])


YARD = """
[pipelines.yard]
bundle = "yard.bundle"
audit = 0
"""


def yard_bundle(name="yard"):
    """For the scenes of rig.video: it names a coloured thing, and says "nothing" of a grey picture."""
    weights = [[60, -30, -30, 1], [-30, 60, -30, 1], [-30, -30, 60, 1]]
    return colour_bundle(name, weights, (*COLOURS, "nothing"))
