"""Changing the pipelines of a running gateway."""

import os
import signal

import pytest

from rig.models import DOOR, frame
from rig.packets import CLOUD, End, capture, port_bundle, udp
from rig.site import offramp, wait_for

pytestmark = pytest.mark.usefixtures("bundles")

TAP = '[pipelines.tap]\ncapture = "pipe"\nbundle = "ports.bundle"\n'


def reload(site, gateway, old, new):
    config = site.folder / "gw.toml"
    config.write_text(config.read_text().replace(old, new))
    gateway.child.send_signal(signal.SIGHUP)


def flows(devices):
    ends = [End(f"50:c7:bf:00:00:{n:02x}", f"192.168.1.{n}") for n in range(2, 2 + devices)]
    return capture([udp(each, CLOUD, (40_000, 443)) for each in ends])


def test_a_reload_that_fails_on_a_missing_password_file_leaves_the_old_pipeline_running(site, broker, probe):
    (password := site.folder / "password").write_text("secret")
    gateway = site.gateway(broker, f'username = "gw"\npassword_file = "password"\n{DOOR}')
    probe.online()
    password.unlink()
    reload(site, gateway, "door]", "gate]")
    assert "nothing was changed" in probe.alarm("reload")
    probe.send("cameras/front/frame", frame("red"))
    wait_for(lambda: probe.on("offramp/gateway/gw/result/door"))


def test_a_pipeline_that_is_removed_and_added_back_reads_the_next_capture_from_its_pipe(site, broker, probe):
    port_bundle().save(site.folder / "ports.bundle"), os.mkfifo(site.folder / "pipe")
    gateway = site.gateway(broker, f"{DOOR}{TAP}")
    probe.online()
    reload(site, gateway, TAP, "# gone")
    wait_for(lambda: "tap" not in probe.status()["pipelines"])
    reload(site, gateway, "# gone", TAP)
    wait_for(lambda: "tap" in probe.status()["pipelines"])
    (site.folder / "pipe").write_bytes(flows(5))
    wait_for(lambda: len(probe.results()) == 5)


def test_lowering_max_devices_shortens_the_inventory(site, broker, probe):
    port_bundle().save(site.folder / "ports.bundle")
    gateway = site.gateway(broker, TAP.replace('capture = "pipe"', 'topics = "tap"') + "max_devices = 10\n")
    probe.online()
    probe.send("tap", flows(8)), probe.send("tap", b"")
    wait_for(lambda: probe.status()["devices"] == 8)
    reload(site, gateway, "max_devices = 10", "max_devices = 3")
    wait_for(lambda: probe.status()["devices"] == 3)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (DOOR.replace("cameras/+/frame", "rtsp://viewer:secret@camera.invalid/sub"), "is an address"),
        (f'{DOOR}packed = "int16"', "pipelines.door.packed is for sensors"),
    ],
)
def test_check_refuses_settings_that_would_do_nothing(site, broker, tables, words):
    (config := site.folder / "gw.toml").write_text(f'id = "gw"\n[broker]\nurl = "{broker.url}"\n{tables}')
    run = offramp("check", "-c", config)
    assert (run.returncode, words in run.stderr, "secret" in run.stderr) == (2, True, False)
