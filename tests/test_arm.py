"""The aarch64 base install, on the processors of a Pi 3 and a Pi 4 under QEMU, answers as this machine does."""

import io
import json
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from gateway.model.bundle import open_bundle
from offramp.export.int8 import quantised
from rig.arm import BOARDS, OFFRAMP_PACKAGES, offramp_on
from rig.hub import succeed
from rig.models import DOOR, GREY, yard_bundle
from rig.packets import CAMERA, CLOUD, PLUG, capture, connection, dhcp_request, port_bundle
from rig.recordings import recording
from rig.site import OFFRAMP, ROOT, wait_for
from rig.video import BLUE, crossing, write_video, yard

pytestmark = pytest.mark.skipif(not OFFRAMP_PACKAGES.exists(), reason="scripts/test installs it: python -m rig.arm")

ASSETS = ROOT / "tools/offramp/demo/assets"
FASHION = ASSETS / "fashion-edge.bundle"


def classify(launcher, arguments):
    done = subprocess.run([*launcher, "classify", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def same_answers(*arguments, tolerance=0.002):
    """Each field but the time and a generated id is the same on each board. Returns the answers."""
    with ThreadPoolExecutor() as pool:
        on_boards = {board: pool.submit(classify, offramp_on(board), arguments) for board in BOARDS}
        expected = classify(OFFRAMP, arguments)
    for board, answers in on_boards.items():
        for here, there in zip(expected, answers.result(), strict=True):
            close = {"confidence": pytest.approx(here["confidence"], abs=tolerance)}
            assert there == here | close | {name: there[name] for name in ("id", "time") if name in there}, board
    return expected


def garments(count):
    with zipfile.ZipFile(ASSETS / "images.zip") as archive:
        return [archive.read(name) for name in archive.namelist()[:count]]


def labels(answers):
    return {answer["label"] for answer in answers}


def test_frames(tmp_path):
    """At a camera's sizes, so that each decoder and the resize run their own SIMD code."""
    for number, data in enumerate(garments(24)):
        size, suffix = [(320, 240), (1280, 720)][number % 8 == 0], ["jpg", "png", "webp"][number % 3]
        Image.open(io.BytesIO(data)).convert("RGB").resize(size).save(tmp_path / f"{number}.{suffix}")
    answers = same_answers(FASHION, tmp_path)
    assert len(answers) == 24
    assert len(labels(answers)) > 5
    assert len({answer["exit"] for answer in answers}) > 1


def test_video(tmp_path):
    """FFmpeg decodes H.264 and H.265, and OpenCV finds what moves."""
    red = write_video(tmp_path / "red.mp4", lambda time_s: yard(time_s, crossing(time_s, 2, 6)), 7, fps=5)
    blue = write_video(
        tmp_path / "blue.mp4", lambda time_s: yard(time_s, crossing(time_s, 2, 6, BLUE)), 7, 5, "libx265"
    )
    yard_bundle().save(tmp_path / "yard.bundle")
    events = same_answers(tmp_path / "yard.bundle", red, blue, "--look", "motion", "--events")
    assert [event["label"] for event in events] == ["red", "blue"]


def test_an_int8_bundle(tmp_path):
    samples = garments(40)
    bundle = quantised(open_bundle(FASHION), samples)
    assert all(b"DequantizeLinear" in graph for graph in bundle.graphs)
    bundle.save(tmp_path / "int8.bundle")
    for number, data in enumerate(samples):
        (tmp_path / f"{number}.png").write_bytes(data)
    assert len(labels(same_answers(tmp_path / "int8.bundle", *tmp_path.glob("*.png"), tolerance=0.02))) > 5


def test_sensors(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # beside other tests, more threads only wait for each other
    for seed in range(4):
        recording(tmp_path / f"data/{seed}.csv", seed)
    bundle = tmp_path / "machine.bundle"
    succeed("train", tmp_path / "data", "--input", "sensor", "--window", 32, "--epochs", 10, "--no-int8", "-o", bundle)
    assert labels(same_answers(bundle, recording(tmp_path / "new.csv", seed=9))) == {"idle", "busy", "worn"}


def test_flows(tmp_path):
    port_bundle().save(tmp_path / "ports.bundle")
    frames = [dhcp_request(PLUG, b"plug"), *connection(PLUG, CLOUD), *connection(CAMERA, CLOUD, (40001, 554), vlan=7)]
    (tmp_path / "lan.pcap").write_bytes(capture(frames))
    assert labels(same_answers(tmp_path / "ports.bundle", tmp_path / "lan.pcap")) >= {"plug", "camera"}


@pytest.mark.parametrize("board", BOARDS)
def test_a_live_gateway_and_worker_answer_a_sample(site, broker, probe, bundles, board):
    worker = site.worker(broker, ["large.bundle"], launcher=offramp_on(board))
    gateway = site.gateway(broker, DOOR, launcher=offramp_on(board))
    wait_for(lambda: probe.status().get("online") and probe.status("w", "worker").get("online"), timeout_s=150)
    probe.send("cameras/door/frame", GREY, id="grey", retain=True)  # under QEMU, it may not have subscribed yet
    assert probe.result(id="grey", final=False)["label"] == "red"
    assert probe.result(id="grey", decided_by="cloud")["label"] == "blue"
    assert (gateway.stop(), worker.stop()) == (0, 0)
