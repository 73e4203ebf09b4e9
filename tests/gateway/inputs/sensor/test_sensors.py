"""Sensors from training to live results, through the real commands and a real broker."""

import json
from dataclasses import replace

import msgspec
import pytest

from gateway.model.bundle import open_bundle
from rig.oldest_runtime import assert_same_on_oldest_runtime
from rig.recordings import recording
from rig.site import offramp, wait_for

PUMP = '[pipelines.pump]\ntopics = ["pumps/+"]\nbundle = "{}"\n'


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pump")
    for n in range(4):
        recording(folder / "data" / f"{n}.csv", n, group=n)
    done = offramp(
        "train", folder / "data", "--input", "sensor", "--window", 32, "--epochs", 20, "-o", folder / "p.bundle"
    )
    assert done.returncode == 0, done.stderr
    return folder / "p.bundle"


def test_a_trained_bundle_runs_on_the_oldest_onnx_runtime(bundle):
    assert_same_on_oldest_runtime(open_bundle(bundle))


def classified(bundle, file):
    return [json.loads(line) for line in offramp("classify", bundle, file, "--json").stdout.splitlines()]


def test_a_recording_not_trained_on_is_classified_and_a_bad_row_is_named(bundle, tmp_path):
    file = recording(tmp_path / "new.csv", 9)
    file.write_text(file.read_text() + "19.2,0,nan,1,worn\n")
    done = offramp("classify", bundle, file, "--json")
    labels = {result["row"]: result["label"] for result in map(json.loads, done.stdout.splitlines())}
    assert [labels[row] for row in (0, 288, 320, 608, 640, 928)] == ["idle", "idle", "busy", "busy", "worn", "worn"]
    assert done.returncode == 1
    assert "row 960: no usable reading for acc_y" in done.stderr


def test_live_results_equal_those_of_classify(bundle, site, broker, probe):
    file = recording(site.folder / "new.csv", 9, rows=150, group="north")
    lines = file.read_text().splitlines()
    file.write_text("\n".join(lines[:107] + lines[130:]))  # a gap
    site.gateway(broker, PUMP.format(bundle))
    offline = classified(bundle, file)
    probe.online()
    assert offramp("replay", file, "--topic", "pumps/+", "--broker", broker.url).returncode == 0
    wait_for(lambda: len(probe.results()) >= len(offline) > 20)
    assert [result["label"] for result in probe.results(device="pumps/north")] == [each["label"] for each in offline]
    confidences = [each["confidence"] for each in offline]
    assert [result["confidence"] for result in probe.results()] == pytest.approx(confidences, abs=2e-4)


def test_an_unsure_window_goes_to_a_worker_and_other_units_go_nowhere(bundle, site, broker, probe):
    small = open_bundle(bundle)
    replace(small, manifest=msgspec.structs.replace(small.manifest, name="large")).save(site.folder / "large.bundle")
    site.worker(broker, ["large.bundle"])
    site.gateway(broker, PUMP.format(bundle) + 'cloud_model = "large"\nthreshold = 1.0\nsilent_s = 0.1')
    probe.online(), probe.online("w", "worker")
    probe.send("pumps/a", json.dumps([[0, 0, 9.81]] * 32), id="si")
    probe.send("pumps/a", json.dumps([[0, 0, 1]] * 32), id="g")
    assert probe.result(id="g", final=True).items() >= {"decided_by": "cloud", "device": "pumps/a"}.items()
    assert [(error["id"], "units" in error["error"]) for error in probe.errors()] == [("si", True)]
    wait_for(lambda: probe.status()["pipelines"]["pump"]["sensors"]["silent"] == ["pumps/a"])
