"""`offramp classify`, through the real command."""

import dataclasses
import json

import numpy as np
import pytest
from msgspec.structs import replace

from gateway.model.manifest import Calibration, Plan
from rig.models import colour_bundle, colour_graph, frame
from rig.pictures import saved, scene
from rig.site import offramp


@pytest.fixture
def classify(tmp_path):
    """With a ladder whose first rung names the strongest colour, and whose second always says green."""
    bundle = colour_bundle()
    calibration = Calibration((Plan((1, -1), 1, 0, 2, 0), Plan((0.5, -1), 0.9, 0, 1, 0)), normal=1, samples=10)
    manifest = replace(bundle.manifest, rungs=bundle.manifest.rungs * 2, calibration=calibration)
    graphs = (*bundle.graphs, colour_graph(np.tile([0, 10, 0], (3, 1))))
    dataclasses.replace(bundle, manifest=manifest, graphs=graphs).save(tmp_path / "a.bundle")
    (tmp_path / "shots").mkdir()
    for colour in ("red", "grey"):
        (tmp_path / "shots" / f"{colour}.png").write_bytes(frame(colour))

    def run(*arguments):
        done = offramp("classify", "a.bundle", *arguments, cwd=tmp_path)
        return done, [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_each_file_gets_a_result_in_order_and_a_bad_one_does_not_stop_the_rest(classify, tmp_path):
    (tmp_path / "cut.png").write_bytes(frame("red")[:-40])
    done, (first, *rest) = classify("shots/red.png", "cut.png", "gone.png", "shots", "--json")
    assert first.pop("model").startswith("small@")
    assert first == {
        "file": "shots/red.png",
        "label": "red",
        "class": 0,
        "confidence": 0.9999,
        "decided_by": "edge",
        "exit": 1,
        "final": True,
        "plan": "normal",
    }
    assert [(result["file"], result["exit"]) for result in rest] == [("shots/grey.png", 2), ("shots/red.png", 1)]
    assert done.returncode == 1
    assert "cut.png: the PNG image is cut off" in done.stderr
    assert "gone.png: No such file" in done.stderr


@pytest.mark.parametrize("options", [["--no-exits"], ["--plan", "1"], ["--threshold", "0,1", "--measure", "entropy"]])
def test_a_sure_sample_can_be_made_to_climb(classify, options):
    done, (result,) = classify("shots/red.png", *options)
    assert (done.returncode, result["label"], result["exit"]) == (0, "green", 2)


def test_only_the_region_is_classified(classify, tmp_path):
    image = scene()
    image.paste("blue", (0, 0, 100, 375))
    (tmp_path / "a.jpg").write_bytes(saved(image))
    assert classify("a.jpg", "--region", "0,0,0.2,1")[1][0]["label"] == "blue"
