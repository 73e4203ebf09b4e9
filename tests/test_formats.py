"""What format 1 stored must open, whole, in every later release. Never rewrite the files in `format-1/`."""

import json
import shutil
from pathlib import Path

import pytest

from rig.models import GREY, frame
from rig.pictures import gap, opened
from rig.site import offramp, wait_for, wall_clock_from


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)


def test_a_bundle_keeps_its_labels_and_its_calibration(tmp_path):
    (tmp_path / "green.png").write_bytes(frame("green"))
    (tmp_path / "grey.png").write_bytes(GREY)
    done = offramp("classify", "calibrated.bundle", "green.png", "grey.png", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    answers = [(each["label"], each["plan"], each.get("reason")) for each in map(json.loads, done.stdout.splitlines())]
    assert answers == [("green", "normal", None), ("red", "normal", "offline")]


def test_a_state_folder_keeps_its_push_outbox_budget_learning_and_inventory(site, broker, probe):
    (clock := site.folder / "clock").write_text("@2027-01-03 00:00:00")  # within the stored billing period
    site.worker(broker, ["large.bundle"])
    site.gateway(broker, (site.folder / "tables.toml").read_text(), environment=wall_clock_from(clock))

    waiting = probe.result(id="waiting", final=True)
    assert (waiting["label"], waiting["decided_by"], waiting["late"]) == ("blue", "cloud", True)
    device = wait_for(lambda: probe.json_on("offramp/gateway/gw/device/50:c7:bf:00:fc:a3"))[-1]
    assert (device["label"], device["flows"]) == ("plug", 8)
    probe.online()
    status = probe.status()
    assert status["config_version"] == 1
    assert status["pipelines"]["door"]["plan"] == "normal"  # of the pushed bundle; the local one has no plans
    assert status["pipelines"]["site"]["learning"]["adopted"]
    assert 74_900 < status["budget"]["spent_bytes"] < 200_000
    assert not list(site.folder.glob("state-gw/**/*damaged*"))


def test_a_trial_record_keeps_its_totals_and_its_samples(tmp_path):
    done = offramp("trial", "report", "trial", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    totals = json.loads(done.stdout)
    assert (totals["samples"], totals["errors"], totals["offloaded"]) == (11, 1, 2)
    done = offramp("trial", "export", "trial", "-o", "export", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    exported = [path.read_bytes() for path in tmp_path.glob("export/**/*.png")]
    assert all(png in (tmp_path / "trial/00000002.samples").read_bytes() for png in exported)
    assert any(gap(opened(png), opened(GREY)) == 0 for png in exported)
