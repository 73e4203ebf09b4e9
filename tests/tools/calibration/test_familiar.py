"""The test for unfamiliar samples, in bundles that `calibrate` fits."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gateway.model.bundle import fingerprint, open_bundle
from offramp.calibration.calibrate import calibrate
from offramp.calibration.familiar import fit_familiar
from offramp.data.example import Example
from offramp.evaluation.evaluate import decision_records, evaluate
from offramp.evaluation.subjects import on_data
from rig.models import DOOR, colour_bundle, large_bundle
from rig.site import offramp
from rig.taught import shade


def test_a_rare_class_that_is_unlike_the_others_is_still_familiar():
    random, classes = np.random.default_rng(0), np.repeat([0, 1], [990, 10])

    def draw(classes):
        return (random.normal(size=(len(classes), 200)) * (1 + 5 * classes[:, None])).astype(np.float32)

    familiar = fit_familiar(draw(classes), classes, range(1000))
    assert not familiar.rejects(draw(np.repeat([0, 1], 100))).any()
    assert familiar.rejects(np.float32([[100] * 200, [3e38] * 200, [np.nan] * 200])).all()


def test_identical_samples_know_themselves_and_nothing_else():
    familiar = fit_familiar(np.ones((20, 4), np.float32), np.arange(20) % 2, [0] * 20)
    assert familiar.rejects(np.float32([[1, 1, 1, 1], [1, 1, 1, 2]])).tolist() == [False, True]


@pytest.mark.parametrize(("cloud_is_trained", "label"), [(False, "blue"), (True, "unknown")])
def test_a_sure_but_unfamiliar_sample_goes_to_the_cloud(site, broker, probe, cloud_is_trained, label):
    colours = ["red", "green"] * 30
    examples = [Example(site.folder / str(at), colour, content=shade(colour, at)) for at, colour in enumerate(colours)]
    cloud = replace(large_bundle(), trained_on=fingerprint(b"another") * cloud_is_trained)
    calibrate(cloud, examples).bundle.save(site.folder / "large.bundle")
    calibrate(colour_bundle(), examples).bundle.save(site.folder / "small.bundle")
    assert open_bundle(site.folder / "small.bundle").manifest.format == 1  # so the last release can still run it
    site.worker(broker, ["large.bundle"])
    site.gateway(broker, DOOR + '[trial]\nsamples = "uncertain"')
    probe.online(), probe.online("w", "worker")
    for colour in ("red", "blue"):
        probe.send("cameras/a/frame", shade(colour, 100), id=colour)
    known, stranger = probe.result(id="red", final=True), probe.result(id="blue", final=True)
    assert (known["label"], known["decided_by"], "unfamiliar" in known) == ("red", "edge", False)
    assert (stranger["label"], stranger["decided_by"], stranger["unfamiliar"]) == (label, "cloud", True)

    site.processes[-1].stop()
    exported = offramp("trial", "export", "state-gw/trial", "-o", "export", cwd=site.folder)
    assert ("1 with no label" in exported.stdout + exported.stderr) == cloud_is_trained
    (site.folder / "blue.png").write_bytes(shade("blue", 100))
    assert json.loads(offramp("classify", "small.bundle", "blue.png", cwd=site.folder).stdout)["label"] == "unknown"


@pytest.mark.parametrize(
    ("cloud_is_trained", "stranger", "accuracy", "offload_share"),
    [(None, ("unknown", "edge"), 0.5, 0), (False, ("blue", "cloud"), 1, 0.5), (True, ("unknown", "cloud"), 0.5, 0.5)],
)
def test_evaluate_counts_unfamiliar_samples_as_a_gateway_would(
    tmp_path, cloud_is_trained, stranger, accuracy, offload_share
):
    colours = ["red", "green"] * 30
    known = [Example(tmp_path / str(at), colour, content=shade(colour, at)) for at, colour in enumerate(colours)]
    later = [Example(tmp_path / colour, colour, content=shade(colour, 100)) for colour in ("red", "blue")]
    cloud = None
    if cloud_is_trained is not None:
        cloud = calibrate(replace(large_bundle(), trained_on=fingerprint(b"another") * cloud_is_trained), known).bundle
    evaluation = evaluate(on_data(calibrate(colour_bundle(), known).bundle, later, cloud, threshold=0.0))
    answers = [(record["label"], record["decided_by"]) for record in decision_records(evaluation)]
    assert answers == [("red", "edge"), stranger]
    figures = evaluation.figures
    assert (figures.accuracy.value, figures.offload_share.value) == (accuracy, offload_share)
    assert "50% of the samples are unlike all" in evaluation.verdict.lines[0]
