"""The README's first steps and the guides, run as they are written.

Tiny models stand in for those that would be downloaded. They know colours, so a person is a red box.
"""

import csv
import math
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from rig.hub import Cloud
from rig.manual import Reader
from rig.models import colour_graph, frame
from rig.packets import CAMERA, CLOUD, PLUG, capture, connection
from rig.recordings import recording
from rig.site import ROOT, free_port, wait_for
from rig.taught import YARD, save_taught_pair, shade
from rig.video import GREEN, RED, HttpCamera, crossing, jpeg, write_video, yard

WORDS = {"person": "red", "vehicle": "green", "animal": "blue"}


@pytest.fixture
def reader(site, broker, probe, monkeypatch):
    monkeypatch.chdir(site.folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    ports = {"mqtt://127.0.0.1:1883": broker.url, "127.0.0.1:8787": f"127.0.0.1:{free_port()}"}
    return Reader(site, probe, ports | WORDS | {"--input flow": "--input flow --epochs 4"})


@pytest.fixture
def teacher(reader, models, monkeypatch):
    """A reader who can run `teach`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(models / "guides-cache"))
    reader.stand_ins["offramp teach"] = f"offramp teach --cloud-model {models}/siglip --network {models}/backbone"
    return reader


def walk_past(time_s):
    return yard(time_s, crossing(time_s, 1, 4))


@pytest.fixture
def gate():
    """A camera on an empty yard. Once `walking_since_s` is set, someone crosses it again and again."""

    def picture():
        return jpeg(walk_past(max(time.monotonic() - camera.walking_since_s, 0) % 4))

    with HttpCamera(picture) as camera:
        camera.walking_since_s = math.inf
        yield camera


def test_the_readme_goes_from_words_to_a_camera_s_first_event(teacher, probe, gate):
    teacher.stand_ins["rtsp://camera.lan/sub"] = f"{gate.url}/stream"
    teacher.copy(*ROOT.glob("config/camera/*"))
    teacher.follow("README.md", "Your own camera")
    gate.walking_since_s = time.monotonic()
    teacher.sees("gw-1/yard  event .* gate .* person starts")
    assert wait_for(lambda: probe.json_on("offramp/gateway/gw-1/event/yard"))[0]["box"]


def test_watch_a_gate(teacher, probe, gate):
    write_video("gate.mp4", walk_past, 5)
    Path("secrets").mkdir()
    Path("secrets/gate.password").write_text("sesame\n")
    teacher.stand_ins["rtsp://viewer@camera.lan/sub"] = gate.url.replace("//", "//viewer@") + "/stream"
    printed = teacher.follow("docs/guides/gate.md")
    assert '"label":"red"' in printed.replace(" ", "")
    assert "a worker answers" in printed
    gate.walking_since_s = time.monotonic()
    teacher.sees("gw-1/yard  alert .* gate .* person starts")
    assert wait_for(lambda: probe.json_on("offramp/gateway/gw-1/alert/yard"))[0]["picture"]


def test_tell_states_apart(teacher, probe):
    def door(state, seed):
        return jpeg(yard(seed, [({"closed": GREEN, "open": RED}[state], 40, 10, 240, 160)], light=0.9 + seed / 50))

    for folder, seeds in (("examples", range(0, 12, 2)), ("later", range(1, 7, 2))):
        for state in ("closed", "open"):
            Path(folder, state).mkdir(parents=True)
            for seed in seeds:
                Path(folder, state, f"{seed}.jpg").write_bytes(door(state, seed))
    state = "closed"
    with HttpCamera(lambda: door(state, 5)) as camera:
        teacher.stand_ins["rtsp://camera.lan/sub"] = f"{camera.url}/snapshot"
        teacher.follow("docs/guides/states.md")
        probe.result(label="closed")
        state = "open"
        teacher.sees("gw-1/door  event .* garage .* open starts")
        state = "closed"
        teacher.sees("gw-1/door  event .* garage .* open ends")
    assert {event["label"] for event in probe.json_on("offramp/gateway/gw-1/event/door")} == {"open"}


def test_monitor_a_machine(reader):
    def record(path, seed, state):
        lines = recording(Path(path), seed, rows=1500, labels=[state]).read_text().splitlines()
        Path(path).write_text("".join(f"{line.rpartition(',')[0]}\n" for line in lines))  # without the label column

    for seed, name in enumerate(("normal/monday", "normal/tuesday", "worn/thursday", "worn/friday")):
        record(f"recordings/{name}.csv", seed, "worn" if "worn" in name else "idle")
    record("today.csv", 9, "worn")
    reader.follow("docs/guides/machine.md")
    reader.sees("gw-1/pumps  alert .* pumps/1 .* worn starts")


def test_list_a_network_s_devices(reader, probe):
    def traffic(device, port, day):
        flows = (connection(device, CLOUD, (40000 + n, port), bytes([65 + n, 65 + day])) for n in range(8))
        return [packet for flow in flows for packet in flow]

    for label, device, port in (("plug", PLUG, 443), ("camera", CAMERA, 554)):
        Path("captures", label).mkdir(parents=True)
        for day in range(5):
            Path(f"captures/{label}/{day}.pcap").write_bytes(capture(traffic(device, port, day), start_s=day * 86400))
    Path("captures/devices.csv").write_text(f"label,mac\nplug,{PLUG.mac}\ncamera,{CAMERA.mac}\n")
    Path("today.pcap").write_bytes(capture(traffic(PLUG, 443, 5)))
    assert PLUG.mac in reader.follow("docs/guides/network.md")
    assert wait_for(lambda: probe.json_on(f"offramp/gateway/gw-1/device/{PLUG.mac}")[-1]["best_guess"] == "plug")
    reader.sees(f"gw-1/lan  event .* {PLUG.mac} .* new device")


def test_run_a_fleet(reader, site):
    """It begins where docs/cloud.md ends: a server, two gateways, and a first push."""
    cloud = Cloud(site)
    save_taught_pair(site.folder)
    shutil.copy("yard-cloud.bundle", cloud.folder / "models")
    for name in ("operator.toml", "ca.crt", "fleet.key"):
        shutil.copy(cloud.folder / name, name)
    cloud.run("worker", cloud.folder / "worker.toml")
    clip, operator, ids = write_video(site.folder / "gate.mp4", yard, 1), cloud.probe("operator"), ("gate-1", "gate-2")
    for id in ids:
        config = cloud.enrol(id, "--group", "north")
        config.write_text(f'{config.read_text()}\n[cameras.gate]\nurl = "{clip}"\n')
        cloud.run("run", config)
    for id in ids:
        operator.online(id)
    wait_for(lambda: operator.json_on("offramp/worker/+/status"))
    reader.stand_ins |= {
        "--all\nssh -L 8788:localhost:8788 fleet.example.org": "--all --trial 0",
        "--trial 60": "--trial 0",
    }
    reader.follow("docs/cloud.md", "3. Push the model")
    assert "gate-2" in reader.follow("docs/guides/fleet.md", "1.")
    assert "alert" in reader.follow("docs/guides/fleet.md", "2.")
    for version, step in ((2, "3."), (3, "4.")):
        reader.follow("docs/guides/fleet.md", step)
        wait_for(lambda version=version: all(operator.status(id)["config_version"] >= version for id in ids))


def test_run_a_trial(teacher, site, broker, probe):
    save_taught_pair(site.folder)
    Path("gateway.toml").write_text(f'id = "gw-1"\n[broker]\nurl = "{broker.url}"\n{YARD}')
    teacher.follow("docs/guides/trial.md", "1.")
    site.worker(broker, ["yard-cloud.bundle"])
    teacher.run("offramp run -c gateway.toml")
    truth = {f"{colour}-{seed}": colour for seed in range(4) for colour in WORDS.values()}
    for seed, (id, colour) in enumerate(truth.items()):
        probe.send("frames", shade(colour, seed), id)
    wait_for(lambda: probe.finals().keys() == truth.keys())
    teacher.daemons["run"].stop()
    shutil.copytree("state/trial", "records/gw-1")
    teacher.follow("docs/guides/trial.md", "2.")
    assert "Recall" not in Path("trial.html").read_text()
    teacher.follow("docs/guides/trial.md", "3.")
    with Path("checked/decisions.csv").open(encoding="utf-8-sig") as exported, Path("truth.csv").open("w") as saved:
        rows = csv.DictReader(exported)
        writer = csv.DictWriter(saved, rows.fieldnames)
        writer.writeheader()
        for row in rows:
            assert Path("checked", row["file"]).is_file()
            writer.writerow(row | {"true_label": truth[row["id"]]})
    assert "Wrote yard.bundle" in teacher.follow("docs/guides/trial.md", "4.", "5.")
    assert "Recall" in Path("trial.html").read_text()


def test_an_imported_model_goes_from_calibration_to_results(reader, probe):
    Path("frames").mkdir()
    for n, colour in enumerate(np.random.default_rng(0).integers(256, size=(60, 3)).tolist()):
        Path(f"frames/{n}.jpg").write_bytes(frame(tuple(colour), format="JPEG"))
    for name, last in (("mobilenetv3_small_100.lamb_in1k", 10), ("tf_efficientnetv2_s.in21k_ft_in1k", 14)):
        Path(f"{last}.onnx").write_bytes(colour_graph(np.diag([10, 10, last])))
        reader.stand_ins[f"timm:{name}"] = f"{last}.onnx"
    reader.copy(ROOT / "config/gateway.toml", ROOT / "config/worker.toml")
    reader.follow("docs/importing.md", "From import to results")
    wait_for(lambda: len(probe.finals()) == 60)
    assert {result["decided_by"] for result in probe.results(final=True)} == {"edge", "cloud"}
    reader.sees(r"\(cloud")
