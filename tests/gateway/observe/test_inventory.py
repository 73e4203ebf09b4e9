"""Flows through real processes and a real broker."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from rig.packets import CAMERA, CLOUD, PLUG, ROUTER, End, capture, connection, port_bundle, udp
from rig.site import OFFRAMP, Process, offramp, wait_for

LAN = '[pipelines.lan]\nbundle = "ports.bundle"\n'
TOPICS = LAN + 'topics = ["taps/+"]\n'
STRANGER = End("02:00:00:00:00:09", "192.168.1.9")
TRAFFIC = [
    *connection(PLUG, CLOUD),
    *connection(CAMERA, CLOUD, (40000, 554)),
    *connection(STRANGER, CLOUD, (40000, 955)),
    udp(PLUG, CLOUD, (40000, 443)),
]
EXPECTED = {PLUG.mac: "plug", CAMERA.mac: "camera", STRANGER.mac: "unknown"}


@pytest.fixture(autouse=True)
def bundle(tmp_path):
    port_bundle().save(tmp_path / "ports.bundle")
    (tmp_path / "lan.pcap").write_bytes(capture(TRAFFIC))


def inventory(probe):
    latest = {message.topic.rpartition("/")[2]: message.payload for message in probe.on("offramp/gateway/gw/device/+")}
    return {device: json.loads(payload) for device, payload in latest.items() if payload}


def labels(probe):
    return {device: entry["label"] for device, entry in inventory(probe).items()}


def test_a_replayed_capture_gives_classifys_results_and_a_retained_inventory(site, broker, probe):
    site.gateway(broker, TOPICS)
    probe.online()
    assert offramp("replay", site.folder / "lan.pcap", "--topic", "taps/+", "--broker", broker.url).returncode == 0
    wait_for(lambda: labels(probe) == EXPECTED and len(probe.results()) == 4)
    offline = offramp("classify", site.folder / "ports.bundle", site.folder / "lan.pcap", "--json").stdout.splitlines()
    fields = ("device", "label", "confidence")
    assert [[result[field] for field in fields] for result in probe.results()] == [
        [json.loads(line)[field] for field in fields] for line in offline
    ]
    late = site.probe(broker)
    wait_for(lambda: labels(late) == EXPECTED)
    entry = inventory(late)[PLUG.mac]
    assert (entry["ip"], entry["last_seen"][-1], entry["confidence"] > 0.9) == (PLUG.ip, "Z", True)


def test_flows_leave_the_gateway_only_where_offload_is_set(site, broker, probe):
    port_bundle("large").save(site.folder / "large.bundle")
    site.worker(broker, ["large.bundle"])
    unsure = 'threshold = 0.9\ncloud_model = "large"\n'
    allowed = '[pipelines.open]\nbundle = "ports.bundle"\ntopics = ["open"]\noffload = true\n'
    site.gateway(broker, TOPICS + unsure + allowed + unsure)
    probe.online(), probe.online("w", "worker")
    probe.send("taps/1", capture(connection(STRANGER, CLOUD, (40000, 955), b"password=one")))
    assert probe.result(topic="taps/1")["reason"] == "offload_off"
    probe.send("open", capture(connection(STRANGER, CLOUD, (40000, 955), b"password=two")[1:]))
    result = probe.result(topic="open", decided_by="cloud")
    assert (result["device"], result["midstream"]) == (STRANGER.mac, True)
    sent = b"".join(message.payload for message in probe.on("offramp/cloud/#"))
    assert (b"password=one" in sent, b"password=two" in sent) == (False, True)


def test_a_bad_chunk_gets_an_error_and_the_next_capture_is_read(site, broker, probe):
    site.gateway(broker, TOPICS)
    probe.online()
    probe.send("taps/1", b"not a capture at all")
    probe.send("taps/1", capture(TRAFFIC))
    probe.result(device=CAMERA.mac)
    assert "not a pcap" in wait_for(probe.errors)[0]["error"]


def test_a_named_pipe_takes_one_writer_after_another_with_flow_results_off(site, broker, probe):
    os.mkfifo(site.folder / "tap")
    site.gateway(broker, LAN + 'capture = "tap"\nflow_results = false')
    (site.folder / "tap").write_bytes(capture(TRAFFIC[:7]))
    wait_for(lambda: labels(probe) == {PLUG.mac: "plug"})
    (site.folder / "tap").write_bytes(capture(TRAFFIC))
    wait_for(lambda: labels(probe) == EXPECTED)
    assert not probe.results()


def test_standard_input_is_read_and_its_end_raises_an_alarm(site, broker, probe):
    piped = ["sh", "-c", 'exec "$@" < "$0"', str(site.folder / "lan.pcap"), *OFFRAMP]
    site.gateway(broker, LAN + 'capture = "-"', launcher=piped)
    wait_for(lambda: labels(probe) == EXPECTED)
    wait_for(lambda: "has closed" in probe.status().get("alarms", {}).get("input lan", ""))


def test_the_inventory_outlasts_a_restart_and_clears_the_longest_unseen(site, broker, probe):
    gateway = site.gateway(broker, LAN + 'capture = "lan.pcap"\nmax_devices = 3')
    wait_for(lambda: labels(probe) == EXPECTED)
    assert gateway.stop() == 0
    newcomer = End("02:00:00:00:00:0a", "192.168.1.10")
    (site.folder / "lan.pcap").write_bytes(capture([*connection(newcomer, CLOUD), *connection(PLUG, CLOUD)]))
    gateway.start()
    wait_for(lambda: labels(probe) == {STRANGER.mac: "unknown", PLUG.mac: "plug", newcomer.mac: "plug"})
    assert gateway.stop() == 0  # a change in the count alone waits for a refresh, or for this
    wait_for(lambda: inventory(probe)[PLUG.mac]["flows"] == 3)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("", "exactly one"),
        ('capture = "lost.pcap"', "lost.pcap is not a file"),
        ('capture = "-"\nrouters = ["x"]', "routers"),
    ],
)
def test_a_wrong_source_is_refused_at_the_start(tmp_path, settings, complaint):
    (tmp_path / "gw.toml").write_text(f'id = "gw"\n[broker]\nurl = "mqtt://127.0.0.1:1"\n{LAN}{settings}')
    done = offramp("check", "-c", tmp_path / "gw.toml")
    assert (done.returncode, complaint in done.stdout + done.stderr) == (2, True)


def live_scene(folder):
    """Runs inside a network namespace of its own."""
    import socket

    from rig.site import Site

    for command in ("add tap type veth peer name wire", "set lo up", "set tap up", "set wire up"):
        subprocess.run(["ip", "link", *command.split()], check=True)
    site = Site(Path(folder))
    try:
        broker = site.broker()
        probe = site.probe(broker)
        site.gateway(broker, LAN + 'interface = "tap"')
        wait_for(lambda: "promiscuity 1" in subprocess.getoutput("ip -d link show tap"))
        behind = replace(PLUG, mac=ROUTER.mac, ttl=63)
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            for frame in (*TRAFFIC[7:21], *connection(behind, CLOUD, vlan=30)):
                wire.sendto(frame, ("wire", 0))
        expected = {CAMERA.mac: "camera", STRANGER.mac: "unknown", f"vlan30-{PLUG.ip}": "plug"}
        wait_for(lambda: labels(probe) == expected)
        probe.online()
        assert probe.status()["pipelines"]["lan"]["kernel_drops"] == 0
        subprocess.run(["ip", "link", "set", "tap", "down"], check=True)
        wait_for(lambda: "down" in probe.status()["alarms"].get("input lan", ""))
    finally:
        site.close()


def test_a_live_interface_fills_the_inventory(tmp_path):
    private = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*private, "ip", "link", "add", "type", "veth"], check=False).returncode:
        pytest.skip("this machine allows no network namespace with a veth pair")
    code = f"from tests.gateway.observe.test_inventory import live_scene; live_scene({str(tmp_path)!r})"
    scene = Process([*private, sys.executable, "-c", code], tmp_path / "scene.log")
    assert scene.child.wait() == 0, scene.output()


def test_a_named_device_keeps_its_name_through_many_flows_that_only_fit_it(site, broker, probe):
    """As after a restart, when the device has not announced its model again."""
    bundle = port_bundle()
    rungs = (msgspec.structs.replace(bundle.manifest.rungs[0], has_rules=True),)
    replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, rungs=rungs)).save(site.folder / "ports.bundle")
    routed = End(ROUTER.mac, "10.1.0.5", 63)
    frames = [udp(device, CLOUD, (40000, 443)) for device in (PLUG, routed)]
    frames += [udp(device, CLOUD, (40001 + n, 958)) for device in (PLUG, routed) for n in range(150)]
    (site.folder / "lan.pcap").write_bytes(capture(frames))
    site.gateway(broker, LAN + 'capture = "lan.pcap"')
    wait_for(lambda: len(probe.results()) == len(frames))
    wait_for(lambda: labels(probe) == {PLUG.mac: "plug", routed.ip: "unknown"})
    assert inventory(probe)[routed.ip]["best_guess"] == "plug"
