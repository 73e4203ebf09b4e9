"""Past each stated limit comes a clear refusal, in a gateway whose memory is capped."""

import io
import json
import re
import struct
from pathlib import Path

import pytest
from PIL import Image

from rig.models import DOOR, METER, frame, meter_bundle
from rig.packets import CLOUD, End, capture, port_bundle, udp
from rig.site import OFFRAMP, wait_for
from rig.standins import noise

pytestmark = pytest.mark.usefixtures("bundles")

CAP_BYTES = 500_000_000  # of data, which counts the stack that each thread reserves
CAPPED = ["prlimit", f"--data={CAP_BYTES}", *OFFRAMP]
TAP = '[pipelines.tap]\ntopics = ["tap"]\nbundle = "ports.bundle"\nmax_flows = 100\nmax_devices = 20\n'
READING = '{"x": 1, "y": 0, "z": 0}'


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.child.pid}/status").read_text())[1]) / 1000


def pixel_bomb():
    Image.new("1", (12_000, 12_000)).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def test_input_past_each_limit_is_refused_in_words_and_the_next_is_served(site):
    broker = site.broker("allow_anonymous true\nmax_queued_messages 10000")  # for a probe that falls behind
    meter_bundle().save(site.folder / "meter.bundle"), port_bundle().save(site.folder / "ports.bundle")
    probe = site.probe(broker, "offramp/gateway/#")
    gateway = site.gateway(broker, f"{DOOR}{METER}max_sensors = 5\n{TAP}", launcher=CAPPED)
    probe.online()
    past_limits = {
        "bytes": ("cameras/a/frame", bytes(120_000_000), "120000000 bytes, over the limit"),
        "pixels": ("cameras/a/frame", pixel_bomb(), "pixels"),
        "depth in a frame": ("cameras/a/frame", b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "deep"),
        "values beside a frame": ("cameras/a/frame", b'{"a":[' + b"[]," * 10_000_000 + b"1]}", "arrays"),
        "strings beside a frame": ("cameras/a/frame", b'{"a":[' + b'"ab",' * 6_000_000 + b"1]}", "strings"),
        "depth": ("meters/a", b"[" * 100_000 + b"]" * 100_000, "deep"),
        "values": ("meters/a", b'{"x":[' + b"1," * 10_000_000 + b"1]}", "bytes"),
        "record": ("tap", capture([]) + struct.pack("<4I", 0, 0, 2**31, 2**31) + bytes(99), ""),
    }
    for count, (id, (topic, payload, words)) in enumerate(past_limits.items(), 1):
        probe.send(topic, payload, id=id)
        error = wait_for(lambda count=count: probe.errors()[count - 1 :])[0]
        assert words in error["error"], id
        assert "the gateway failed" not in error["error"], id
        assert peak_mb(gateway) < 300, id

    for n in range(50):
        probe.send(f"meters/{n}", READING)
    devices = [End(f"50:c7:bf:00:00:{n:02x}", f"192.168.1.{n}") for n in range(2, 250)]
    probe.send("tap", capture([udp(each, CLOUD, (port, 443)) for each in devices for port in range(40_000, 40_010)]))
    probe.send("cameras/a/frame", frame("red"), id="next")
    probe.result(id="next"), probe.result(topic="meters/0")
    wait_for(lambda: len(probe.results(topic="tap")) > 2000)
    assert wait_for(lambda: probe.status()["devices"]) <= 20
    assert peak_mb(gateway) < 300


def test_a_backlog_at_the_broker_is_taken_a_little_at_a_time(site, broker):
    probe = site.probe(broker, "offramp/gateway/#")
    gateway = site.gateway(broker, f"{DOOR}offload = false\n", launcher=CAPPED)
    probe.online()
    idle_mb = peak_mb(gateway)
    gateway.stop()
    [probe.send("cameras/a/frame", noise(1_000_000), id=str(n)) for n in range(200)][-1].wait_for_publish()
    gateway.start()
    wait_for(lambda: len(probe.finals()) == 200)
    assert peak_mb(gateway) < idle_mb + 100


def test_small_messages_that_each_make_many_windows_do_not_pile_up(site, broker):
    meter_bundle(window=1024).save(site.folder / "meter.bundle")
    probe = site.probe(broker, "offramp/gateway/gw/status")
    gateway = site.gateway(broker, f"{METER}step = 1\noffload = false\n", launcher=CAPPED)
    probe.online()
    gateway.stop()
    readings = json.dumps({"x": [1] * 2023, "y": [0] * 2023, "z": [0] * 2023})  # 18 kB, which become 12 MB of windows
    [probe.send(f"meters/{n}", readings) for n in range(15)][-1].wait_for_publish()
    gateway.start()
    wait_for(lambda: probe.status().get("pipelines", {}).get("meter", {}).get("samples") == 15_000, 60)
    assert peak_mb(gateway) < 200
