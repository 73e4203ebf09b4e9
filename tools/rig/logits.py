"""Made-up scores for ladders, with a known truth."""

import json

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto, helper

from gateway.inputs.sensor.spec import SensorInput, numbered_channels
from gateway.model.bundle import Bundle
from gateway.model.manifest import CloudRung, LocalRung, Manifest
from offramp.calibration.scores import RungScores, Scores
from rig.site import wait_for

SENT_BYTES = 1000


def made_scores(count, skills=(2, 4), seed=0, shares=(0.2,) * 5, overconfidence=1, cloud=True):
    """Each rung sees the class through its own noise. Its logits are the true posterior, times `overconfidence`."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), count, p=shares)
    rungs = []
    for at, skill in enumerate(skills):
        seen = skill * np.eye(len(shares))[labels] + random.normal(size=(count, len(shares)))
        logits = np.float32((skill * seen + np.log(shares)) * overconfidence)
        rungs.append(RungScores(logits, np.full(count, SENT_BYTES * float(cloud and at == len(skills) - 1))))
    return Scores(tuple(rungs), labels, np.ones(count), np.arange(count))


def made_rungs(local=1, cloud=True):
    return (*(LocalRung(cost_ms=1),) * local, *(CloudRung(),) * cloud)


def slicing_bundle(name, start, labels):
    """A message holds both models' saved logits, and this passes one half through."""
    bounds = [
        helper.make_tensor(key, TensorProto.INT64, [1], [at])
        for key, at in {"a": start, "b": start + len(labels), "axis": 1}.items()
    ]
    graph = helper.make_graph(
        [helper.make_node("Slice", ["values", "a", "b", "axis"], ["logits"])],
        name,
        [helper.make_tensor_value_info("values", TensorProto.FLOAT, ["batch", 2 * len(labels)])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(labels)])],
        bounds,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    rung = LocalRung(input=SensorInput(channels=numbered_channels(2 * len(labels)), window=None))
    return Bundle(Manifest(name=name, labels=labels, rungs=(rung,)), (model.SerializeToString(),))


def save_stand_ins(subject, folder):
    """Write edge.bundle, with the subject's calibration, and cloud.bundle. Returns the first's path."""
    fitted = subject.manifest
    edge, cloud = slicing_bundle("edge", 0, fitted.labels), slicing_bundle("cloud", len(fitted.labels), fitted.labels)
    rung = replace(fitted.rungs[0], input=edge.manifest.input)
    remote = replace(fitted.cloud, hash=cloud.hash, input=cloud.manifest.input)
    Bundle(replace(fitted, name="edge", rungs=(rung,), cloud=remote), edge.graphs).save(folder / "edge.bundle")
    cloud.save(folder / "cloud.bundle")
    return folder / "edge.bundle"


def stream_live(probe, subject, rows, topic="logits", burst=25):
    """The final result for each of these samples, sent in turn."""
    values = np.hstack([rung.logits for rung in subject.scores.rungs])
    for start in range(0, len(rows), burst):
        some = rows[start : start + burst]
        for n, row in enumerate(some, start):
            probe.send(topic, json.dumps(values[row].tolist()), id=str(n))
        wait_for(lambda last=n: sum(b'"final":true' in each.payload for each in probe.messages) > last)
    return sorted(probe.results(final=True), key=lambda result: int(result["id"]))
