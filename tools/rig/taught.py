"""Tiny taught bundles that know colours, made without torch."""

import numpy as np
import onnx
from msgspec.structs import replace

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Copy
from gateway.model.bundle import Bundle
from gateway.model.head import Head, Phrases
from gateway.model.manifest import TAUGHT_FORMAT, CloudModel, CloudRung, LocalRung, Manifest, Taught
from gateway.model.matrix import matrix
from rig.models import COLOURS, colour_graph, frame

YARD = '[pipelines.yard]\ntopics = "frames"\nbundle = "yard.bundle"\n'


def colour_network():
    """Its embedding is the frame's mean colour."""
    model = onnx.load_from_string(colour_graph(np.eye(3)))
    model.graph.node[-1].output[0] = model.graph.output[0].name = "embedding"
    return model.SerializeToString()


def taught_pair(vectors=None):
    """A gateway's bundle that knows nothing yet, and a worker's that names the strongest colour."""
    rungs = (LocalRung(input=ImageInput(16, 16)),)
    manifest = Manifest(format=TAUGHT_FORMAT, name="yard-cloud", labels=COLOURS, rungs=rungs, taught=Taught(True))
    phrases = Phrases(matrix(20 * (np.eye(3) if vectors is None else vectors)), matrix(np.zeros(3)), (1, 1, 1))
    cloud = Bundle(manifest, (colour_network(),), head=Head(classes=3, phrases=phrases))
    top = CloudModel("yard-cloud", cloud.hash, manifest.input, (CloudRung(copy=Copy("webp", 85, enlarge=False)),))
    manifest = replace(manifest, name="yard", cloud=top, taught=Taught(True, 0.01))
    return Bundle(manifest, cloud.graphs, head=Head(classes=3)), cloud


def save_taught_pair(folder, vectors=None):
    for bundle in taught_pair(vectors):
        bundle.save(folder / f"{bundle.manifest.name}.bundle")


def shade(colour, seed):
    """One of many frames that are mostly this colour."""
    values = np.random.default_rng(seed).integers(10, 50, 3) + 180 * (np.array(COLOURS) == colour)
    return frame(tuple(values.tolist()))
