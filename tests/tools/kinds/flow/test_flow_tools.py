"""Captures as DATA, and through `train` and `classify`."""

import json
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

from gateway.errors import OfframpError
from gateway.inputs.flow.spec import FlowInput
from gateway.model.evidence import Evidence
from offramp.kinds.flow.data import read_captures
from rig.packets import CAMERA, CLOUD, PHONE, PLUG, End, capture, connection, dhcp_request, port_bundle
from rig.site import offramp

DEVICES = f"label,mac\nplug,{PLUG.mac}\ncamera,{CAMERA.mac}\n"


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def bundle(tmp_path):
    port_bundle().save(tmp_path / "ports.bundle")
    return tmp_path / "ports.bundle"


@pytest.mark.parametrize("spelling", ["50:C7:BF:00:FC:A3", "50-c7-bf-00-fc-a3", "50c7.bf00.fca3", "50:c7:bf:0:fc:a3"])
def test_mixed_captures_are_labelled_by_mac_address(tmp_path, spelling):
    (tmp_path / "devices.csv").write_text(DEVICES.replace(PLUG.mac, spelling))
    frames = [*connection(PLUG, CLOUD), *connection(PHONE, CLOUD), *connection(CAMERA, PHONE)]
    (tmp_path / "day1").write_bytes(capture(frames))
    assert [example.label for example in read_captures(tmp_path, FlowInput())] == ["plug", "camera"]


def test_types_that_share_an_address_need_folders(tmp_path):
    (tmp_path / "devices.csv").write_text(f"{DEVICES}switch,{PLUG.mac}\n")
    (tmp_path / "a.pcap").write_bytes(capture(connection(PLUG, CLOUD)))
    with pytest.raises(OfframpError, match="both plug and switch"):
        read_captures(tmp_path, FlowInput())
    (tmp_path / "switch").mkdir()
    (tmp_path / "a.pcap").rename(tmp_path / "switch/a.pcap")
    assert [example.label for example in read_captures(tmp_path, FlowInput())] == ["switch"]


def test_a_bad_mac_address_is_named_with_its_line(tmp_path):
    (tmp_path / "devices.csv").write_text(f"{DEVICES}bulb,192.168.1.4\n")
    with pytest.raises(OfframpError, match=r"line 4: .192\.168\.1\.4. is not a MAC"):
        read_captures(tmp_path, FlowInput())


def test_classify_reads_a_cut_off_capture_with_a_warning_and_refuses_another_file(tmp_path, bundle):
    (tmp_path / "cut.pcap").write_bytes(capture(connection(PLUG, CLOUD) + connection(CAMERA, CLOUD)[2:])[:-9])
    done = offramp("classify", bundle, tmp_path / "cut.pcap")
    assert [(each["device"], each.get("midstream")) for each in lines(done)] == [(PLUG.mac, None), (CAMERA.mac, True)]
    assert "cut off" in done.stderr
    done = offramp("classify", bundle, bundle)
    assert (done.returncode, "not a pcap" in done.stderr) == (1, True)


def test_classify_gives_a_verdict_for_each_device_from_a_pipe(bundle):
    public = End(PLUG.mac, "130.1.2.3")
    frames = [frame for port in (40000, 40001) for frame in connection(public, CLOUD, (port, 443))]
    command = [sys.executable, "-m", "offramp", "classify", bundle, "-", "--devices", "--local-network=130.1.0.0/16"]
    (verdict,) = lines(subprocess.run(command, input=capture(frames), capture_output=True, check=False))
    assert (verdict["device"], verdict["ip"], verdict["label"], verdict["flows"]) == (PLUG.mac, public.ip, "plug", 2)
    assert verdict["last_seen"] == "2023-11-14T22:13:20.007Z"  # the second flow's start, by the capture's clock


def test_classify_follows_an_open_pipe_and_finishes_it_after_an_interrupt(bundle):
    command = [sys.executable, "-m", "offramp", "classify", bundle, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(capture(connection(PLUG, CLOUD) + connection(CAMERA, CLOUD)[:4]))
        assert select.select([child.stdout], [], [], 60)[0]
        assert json.loads(child.stdout.readline())["device"] == PLUG.mac
        child.send_signal(signal.SIGINT)
        rest, _ = child.communicate(timeout=60)
    assert (child.returncode, json.loads(rest)["device"]) == (0, CAMERA.mac)


@pytest.mark.parametrize(
    ("flows", "label"),
    [
        ([[0.5, 0.5, 0]] * 8 + [[0.98, 0.02, 0]] * 2, "a"),  # siblings, of which a few flows say which
        ([[0.55, 0.45, 0]] * 500, "unknown"),  # a slight lean, however often
        ([[0.99, 0, 0.01]] * 6 + [[0, 0.99, 0.01]] * 4, "unknown"),  # flows that contradict each other
        ([[0.99, 0, 0.01]] * 1000 + [[0, 0.99, 0.01]] * 400, "b"),  # another device has the address now
    ],
)
def test_evidence_names_a_type_only_when_the_flows_agree(flows, label):
    evidence = Evidence(3)
    for probabilities in flows:
        evidence.add(np.float32(probabilities))
    assert evidence.identify(("a", "b", "c")).label == label


@pytest.mark.parametrize(("network", "epochs"), [("trigrams", 25), ("ibranchy", 30)])
def test_a_trained_bundle_knows_other_units_of_its_types(tmp_path, monkeypatch, network, epochs):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def session(device, label, day):
        port, request = {"plug": (443, b"GET /relay"), "camera": (554, b"DESCRIBE rtsp stream")}[label]
        frames = [frame for n in range(5) for frame in connection(device, CLOUD, (40000 + n, port), request)]
        return capture([*frames, dhcp_request(device, b"home", label.encode())], start_s=day * 86400)

    data = tmp_path / "data"
    for label, device in (("plug", PLUG), ("camera", CAMERA)):
        (data / label).mkdir(parents=True)
        for day in range(5):
            (data / label / f"{day}.pcap").write_bytes(session(device, label, day))
        (tmp_path / f"{label}.pcap").write_bytes(session(End("02:11:22:33:44:55", "10.9.9.9"), label, 9))
    (data / "devices.csv").write_text(DEVICES)
    bundle = tmp_path / "lan.bundle"
    done = offramp("train", data, "--input=flow", "-o", bundle, "--network", network, "--epochs", epochs, "--packets=4")
    assert done.returncode == 0, done.stderr
    results = lines(offramp("classify", bundle, tmp_path / "plug.pcap", tmp_path / "camera.pcap"))
    assert [result["label"] for result in results] == ["plug"] * 6 + ["camera"] * 6
