"""A real gateway, watching cameras on loopback and frames on topics."""

import itertools
import signal
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

from gateway.inputs.image.spec import ImageInput
from gateway.look.health import BLACK, BROKEN, FROZEN
from gateway.model.bundle import open_bundle
from gateway.model.route import route_to
from gateway.mqtt.requests import unpack_request
from gateway.settings.pipeline import PipelineSettings
from rig.models import YARD, yard_bundle
from rig.pictures import opened
from rig.site import free_port, offramp, patched, wait_for
from rig.video import BLUE, RED, HttpCamera, RtspServer, crossing, jpeg, write_video, yard

IMPATIENT = patched(
    """import gateway.look.health as h, gateway.look.cadence as c
h.CHECK_EVERY_S, h.BLIND_AFTER_S, h.FROZEN_AFTER_S, c.GONE_AFTER_S = 0.1, 0.3, 0.3, 1"""
)


@pytest.fixture(autouse=True)
def _bundles(tmp_path):
    yard_bundle().save(tmp_path / "yard.bundle")
    yard_bundle("large").save(tmp_path / "large.bundle")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "gate.mp4"
    return write_video(path, lambda t: yard(t, crossing(t % 5, 1.5, 4.5)), 30)


def camera(name, url, more=""):
    return f'[cameras.{name}]\nurl = "{url}"\n{more}\n'


def noisy(draw=yard):
    counter = itertools.count()
    return lambda: jpeg(draw(next(counter)))


def test_a_camera_gives_crops_and_a_faulty_one_its_own_alarm_with_no_password(site, broker, probe, clip):
    server = RtspServer(site, [clip], "--login", "viewer:s3cret")
    (site.folder / "password").write_text("s3cret\n")
    with HttpCamera(noisy(lambda t: yard(t, light=0.02))) as dark, HttpCamera(lambda: jpeg(yard(0))) as stuck:
        tables = (
            camera("gate", server.url("gate", "viewer"), 'password_file = "password"')
            + camera("locked", server.url("gate", "viewer:s3cret2"))
            + camera("gone", f"rtsp://127.0.0.1:{free_port()}/password=s3cret")
            + camera("dark", f"{dark.url}/stream")
            + camera("stuck", f"{stuck.url}/snapshot")
        )
        gateway = site.gateway(broker, tables + YARD + 'cameras = ["*"]\nlook = "motion"', launcher=IMPATIENT)
        result = probe.result(label="red")
        assert result["topic"] == "gate" and result["track"] > 0
        assert result["box"][1::2] == pytest.approx([80 / 180, 130 / 180], abs=0.05)
        assert "refuses the login" in probe.alarm("camera locked")
        assert "refuses the connection" in probe.alarm("camera gone")
        assert (probe.alarm("camera dark"), probe.alarm("camera stuck")) == (BLACK, FROZEN)
        status = probe.status()
        assert "camera gate" not in status["alarms"]
        shown = status["pipelines"]["yard"]["cameras"]["gate"]
        assert (shown["connected"], shown["codec"], shown["size"]) == (True, "H.264", [320, 180])
        checked = offramp("check", "-c", site.folder / "gw.toml")
    assert "gives H.264, 320x180, " in checked.stdout and checked.returncode == 1
    assert f"failed  camera locked: rtsp://127.0.0.1:{server.port} refuses the login" in checked.stdout
    assert gateway.stop() == 0
    said = gateway.output() + checked.stdout + checked.stderr + str([message.payload for message in probe.messages])
    assert "s3cret" not in said


def test_the_cloud_is_asked_after_another_look_and_sees_nothing_that_is_ignored(site, broker, probe):
    def draw(n):
        return yard(n, [(RED, 20 + 9 * n % 200, 0, 60, 72), *crossing(n % 40, 8, 38, BLUE)])

    site.worker(broker, ["large.bundle"])
    with HttpCamera(noisy(draw)) as served:
        tables = camera("gate", f"{served.url}/snapshot", "fps = 15\nignore = [[0, 0, 1, 0.45]]")
        settings = 'cameras = ["gate"]\nlook = "motion"\nthreshold = 1.0\ncloud_model = "large"'
        site.gateway(broker, tables + YARD + settings)
        probe.result(decided_by="cloud", label="blue")
    requests = [unpack_request(message.payload) for message in probe.on("offramp/cloud/+/request/+")]
    crops = [np.asarray(opened(data), int) for _, data in requests if data]
    assert crops and all((crop[..., 0] - crop[..., 2]).max() < 60 for crop in crops)


def test_a_waiting_crop_stays_on_the_site_once_more_is_ignored(site, broker, probe):
    with HttpCamera(noisy()) as served:
        tables = (
            YARD
            + 'cameras = ["gate"]\nthreshold = 1.0\ncloud_model = "large"\n'
            + camera("gate", f"{served.url}/snapshot")
        )
        gateway = site.gateway(broker, tables)
        waiting = probe.result(final=False, track=0)
        config = site.folder / "gw.toml"
        config.write_text(config.read_text() + "ignore = [[0, 0, 0.5, 0.5]]")
        gateway.child.send_signal(signal.SIGHUP)
        assert probe.result(id=waiting["id"], final=True)["reason"] == "other_region"
        wait_for(lambda: len(probe.results(final=False)) > 1)


def test_saver_looks_less_often(site, broker, probe):
    with HttpCamera(noisy()) as served:
        tables = '[battery]\ntopic = "battery"\n' + camera("gate", f"{served.url}/stream") + YARD + 'cameras = ["gate"]'
        probe.send("battery", b"3", retain=True)
        site.gateway(broker, tables)
        wait_for(lambda: probe.status()["pipelines"]["yard"]["effort"] == "saver")


@pytest.mark.parametrize(("look", "labels"), [("motion", ["red"]), ("changes", ["nothing", "red"])])
def test_frames_on_a_topic_are_looked_at_even_in_a_burst(site, broker, probe, look, labels):
    site.gateway(broker, YARD + f'topics = ["cameras/+/frame"]\nlook = "{look}"')
    probe.online()
    for n in range(41):
        probe.send("cameras/1/frame", jpeg(yard(n, [(RED, 60, 20, 200, 140)] * (n == 40))))
    probe.result(label="red", topic="cameras/1/frame")
    assert [result["label"] for result in probe.results()] == labels


@pytest.mark.parametrize("look", ["frames", "motion"])
def test_a_camera_on_a_topic_raises_alarms_too(site, broker, probe, look):
    gateway = site.gateway(broker, YARD + f'topics = ["+"]\nlook = "{look}"', launcher=IMPATIENT)
    probe.online()
    senders = {"good": noisy(), "dark": noisy(lambda t: yard(t, light=0.02)), "torn": lambda: jpeg(yard(0))[:900]}
    for _ in range(10):
        probe.send("gone", senders["good"]())

    def alarms():
        for topic, picture in senders.items():
            probe.send(topic, picture())
        time.sleep(0.03)
        found = probe.status()["alarms"]  # a sender that is held up has stopped publishing too, for a moment
        shown = found.get("camera dark"), found.get("camera torn"), "camera gone" in found, "camera good" in found
        return shown == (BLACK, BROKEN, True, False) and found

    assert "stopped publishing" in wait_for(alarms)["camera gone"]
    libraries = Path(f"/proc/{gateway.child.pid}/maps").read_text()
    assert "/av/" not in libraries and ("/cv2/" in libraries) == (look == "motion")


def test_a_centre_crop_is_not_applied_to_a_camera_here_or_in_the_cloud(tmp_path):
    manifest = open_bundle(tmp_path / "yard.bundle").manifest
    cropping = ImageInput(32, 32, fit="crop", crop_share=0.8)
    manifest = msgspec.structs.replace(manifest, rungs=(msgspec.structs.replace(manifest.rungs[0], input=cropping),))
    route = route_to("large", manifest, PipelineSettings(bundle="x", cameras=["gate"]))
    pixels = yard(0, [(RED, 0, 0, 30, 180)])
    for seen in (route.input.from_pixels(pixels), cropping.decode(route.payload(jpeg(pixels), 1, 10**6))):
        assert np.abs(seen[:, 0].astype(int) - RED).max() < 20


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (YARD + 'cameras = ["gat"]\n' + camera("gate", "rtsp://127.0.0.1/x"), "there is no [cameras.gat] table"),
        (YARD + 'cameras = ["*"]', "there is no [cameras.NAME] table"),
        (camera("gate", "rtsp://127.0.0.1/x", "ignore = [0, 0, 1, 1]"), "ignore must be a list of rectangles"),
        ('[cameras]\ngate = "rtsp://a:s3cret@127.0.0.1/x"', "cameras.gate"),
        (camera("gate", "rtsp://a:12/s3cret@127.0.0.1/x"), "%2F"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, tables, words):
    (tmp_path / "gw.toml").write_text(f'id = "gw"\n[broker]\nurl = "mqtt://127.0.0.1:{free_port()}"\n{tables}')
    done = offramp("check", "-c", tmp_path / "gw.toml")
    assert done.returncode == 2 and words in done.stderr and "s3cret" not in done.stderr
