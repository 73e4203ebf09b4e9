import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from gateway.model.bundle import fingerprint, open_bundle
from gateway.model.ladder import normal_rule
from offramp.demo import ASSETS, CLOUD_BUNDLE, EDGE_BUNDLE
from offramp.demo.camera import DemoCamera
from rig.site import PATIENCE_S, free_port, wait_for


@pytest.fixture
def demo(tmp_path):
    """A demo that has printed its first result, where torch cannot be imported and the user's broker is elsewhere."""
    (tmp_path / "blocked").mkdir()
    (tmp_path / "scratch").mkdir()
    for package in ("torch", "timm", "onnx"):
        (tmp_path / "blocked" / f"{package}.py").write_text("raise ModuleNotFoundError")
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "blocked"),
        "TMPDIR": str(tmp_path / "scratch"),
        "OFFRAMP_BROKER__URL": f"mqtt://127.0.0.1:{free_port()}",
    }
    started = []

    def start(*options):
        command = [sys.executable, "-m", "offramp", "demo", *options]
        child = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)
        started.append(child)
        assert any(line.startswith("frame ") for line in child.stdout), child.stderr.read()
        return child, child.children()

    yield start
    for child in started:
        if child.poll() is None:
            child.kill()
        child.communicate()


def gone(processes):
    return all(map(zombie, processes))


def zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_summary_is_what_the_ladder_gives_offline_and_nothing_is_left(demo, tmp_path):
    child, daemons = demo("--seconds", "3")
    printed, complaints = child.communicate(timeout=PATIENCE_S)
    assert (child.returncode, complaints, len(daemons)) == (0, "", 2)
    assert gone(daemons) and not list((tmp_path / "scratch").glob("offramp-*"))

    count = int(re.search(r"Summary: (\d+) frames classified\.\s*\n", printed)[1])
    camera = DemoCamera()
    frames = [camera.frame(number) for number in range(count)]
    answers = camera.edge.climb([frame.data for frame in frames], normal_rule(camera.edge.manifest))
    offloaded = sum(not answer.sure for answer in answers) / count
    in_the_cloud = sum(frame.cloud_only == frame.label for frame in frames) / count
    assert re.search(rf"Offramp +[\d.]+% +{offloaded:.1%}", printed)
    assert re.search(rf"cloud only +{in_the_cloud:.1%}", printed)


def test_ctrl_c_ends_it_with_a_summary(demo):
    child, daemons = demo()
    child.send_signal(signal.SIGINT)
    printed, complaints = child.communicate(timeout=PATIENCE_S)
    assert (child.returncode, complaints) == (0, "")
    assert "Summary" in printed and gone(daemons)


def test_the_daemons_do_not_outlive_a_killed_demo(demo):
    child, daemons = demo()
    child.kill()
    assert wait_for(lambda: gone(daemons))


def test_a_daemon_that_dies_ends_the_demo_with_a_reason(demo):
    child, daemons = demo()
    next(daemon for daemon in daemons if "worker" in daemon.cmdline()).kill()
    _, complaints = child.communicate(timeout=PATIENCE_S)
    assert child.returncode == 1 and complaints.startswith("the demo's worker ended")
    assert gone(daemons)


def test_the_shipped_files_are_small_belong_together_and_were_not_trained_on_the_images():
    edge, cloud, camera = open_bundle(EDGE_BUNDLE), open_bundle(CLOUD_BUNDLE), DemoCamera()
    assert sum(file.stat().st_size for file in ASSETS.iterdir()) < 5_000_000
    assert edge.manifest.cloud.hash == cloud.hash
    marks = [fingerprint(camera.frame(number).data) for number in range(len(camera))]
    assert not any(mark in bundle.trained_on for mark in marks for bundle in (edge, cloud))
