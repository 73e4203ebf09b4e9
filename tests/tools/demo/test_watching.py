"""`offramp demo --classes`, with a tiny stand-in for the image-text model."""

import signal
import subprocess

from click.testing import CliRunner

from gateway.settings.camera import CameraSettings
from offramp.demo import CLIPS
from offramp.demo.watching import camera_urls
from rig.image_text import save_backbone, save_image_text_model
from rig.site import OFFRAMP, PATIENCE_S, offramp
from rig.video import crossing, write_video, yard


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


def test_the_clips_are_small():
    assert 0 < sum(clip.stat().st_size for clip in CLIPS.iterdir()) < 2_000_000
