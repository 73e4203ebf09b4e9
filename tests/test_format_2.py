"""Taught bundles, and what a gateway learnt with them, must open in every later release. Never rewrite `format-2/`."""

import json
import shutil
from pathlib import Path

import pytest

from rig.models import COLOURS
from rig.site import offramp
from rig.taught import YARD, shade


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-2"), tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(("options", "third"), [((), "unknown"), (("--cloud", "yard-cloud.bundle"), "blue")])
def test_a_bundle_keeps_its_examples_its_phrases_and_what_is_familiar(tmp_path, options, third):
    for colour in COLOURS:
        (tmp_path / f"{colour}.png").write_bytes(shade(colour, 100))
    done = offramp("classify", "parts.bundle", *(f"{colour}.png" for colour in COLOURS), *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    answers = [(each["label"], each.get("unfamiliar")) for each in map(json.loads, done.stdout.splitlines())]
    assert answers == [("red", None), ("green", None), (third, True)]


def test_a_state_folder_keeps_what_a_head_has_learnt(site, broker, probe):
    site.gateway(broker, YARD)
    probe.online()
    probe.send("frames", shade("green", 100))
    result = probe.result()
    assert (result["label"], result["final"]) == ("green", True)
