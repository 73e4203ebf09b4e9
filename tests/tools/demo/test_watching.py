"""`offramp demo --classes`, with a tiny stand-in for the image-text model."""

import base64
import os
import signal
import subprocess
import sys

import psutil
from click.testing import CliRunner

from gateway.settings.camera import CameraSettings
from offramp.demo import CLIPS
from offramp.demo.watching import camera_urls
from rig.image_text import save_backbone, save_image_text_model
from rig.site import OFFRAMP, PATIENCE_S, offramp, wait_for
from rig.video import HttpCamera, crossing, jpeg, write_video, yard

WITH_READY_BUNDLES = """
from offramp.cli import main
from offramp.commands import teach
from rig.taught import save_taught_pair

teach.command.callback = lambda output, **_: save_taught_pair(output.parent)
main()
"""


def test_it_teaches_the_words_and_prints_an_event_from_the_visitors_own_video(tmp_path):
    save_image_text_model(tmp_path / "siglip"), save_backbone(tmp_path / "network")
    write_video(tmp_path / "my yard.mp4", lambda t: yard(t, crossing(t, 1, 5, shape=(60, 60))), 6)
    options = "--classes", "red, blue", "--camera", "my yard.mp4", "--cloud-model", "siglip", "--network", "network"
    with subprocess.Popen([*OFFRAMP, "demo", *options], stdout=subprocess.PIPE, text=True, cwd=tmp_path) as demo:
        try:
            assert any("camera: red appeared" in line for line in demo.stdout)
            demo.send_signal(signal.SIGINT)
            printed = demo.communicate(timeout=PATIENCE_S)[0]
        finally:
            demo.kill()
    assert (demo.returncode, "Summary" in printed) == (0, True)


def test_a_wrong_camera_is_refused_before_any_teaching():
    run = offramp("demo", "--classes", "person", "--camera", "ftp://camera.invalid/x")
    assert (run.returncode, run.stderr.startswith("--camera: url must be")) == (2, True)


def test_a_password_is_asked_for_and_never_shown():
    with CliRunner().isolation("p@ss/w#rd\n"):
        url = camera_urls("rtsp://viewer@127.0.0.1:8554/a?b=1")["camera"]
    assert (url.endswith("@127.0.0.1:8554/a?b=1"), CameraSettings(url=url).login()) == (True, ("viewer", "p@ss/w#rd"))
    run = offramp("demo", "--classes", "person", "--camera", "viewer:s3cret@127.0.0.1/a")
    assert run.returncode == 2 and "s3cret" not in run.stderr


def test_a_whole_address_can_be_asked_for():
    with CliRunner().isolation(url := "http://127.0.0.1/a?user=viewer&pwd=s3cret") as streams:
        assert camera_urls("-") == {"camera": url}
        assert not any(b"s3cret" in stream.getvalue() for stream in streams)


def test_a_password_in_the_address_reaches_the_camera_and_is_in_no_process_or_file(tmp_path):
    login = "Basic " + base64.b64encode(b"viewer:s3cret").decode()

    def ask_for_login(handler):
        return handler.headers["Authorization"] != login and handler.answer(401, {"WWW-Authenticate": "Basic"})

    with HttpCamera(lambda: jpeg(yard(0)), ask_for_login) as camera:
        url = camera.url.replace("://", "://viewer:s3cret@") + "/snapshot"
        command = [sys.executable, "-c", WITH_READY_BUNDLES, "demo", "--classes", "red", "--camera", url]
        environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, env=environment) as demo:
            try:
                assert any(b"Dashboard" in line for line in demo.stdout)
                wait_for(lambda: any(headers["Authorization"] == login for headers in camera.requests))
                parent = psutil.Process(demo.pid)
                shown = [(each.cmdline(), each.environ()) for each in (parent, *parent.children(recursive=True))]
                files = [file.read_bytes() for end in ("toml", "log") for file in tmp_path.glob(f"offramp-*/*.{end}")]
                demo.send_signal(signal.SIGINT)
                demo.communicate(timeout=PATIENCE_S)
            finally:
                demo.kill()
    assert (len(shown) >= 3, len(files)) == (True, 4)
    assert "s3cret" not in repr([shown, files])


def test_the_clips_are_small():
    assert 0 < sum(clip.stat().st_size for clip in CLIPS.iterdir()) < 2_000_000
