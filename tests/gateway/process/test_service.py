"""A daemon as systemd sees it: ready, alive, and gone when it should be."""

import re
import secrets
import shutil
import socket
import subprocess
import sys

import pytest

from gateway.model.runner import provider_options_for
from gateway.settings.daemon import WorkerSettings
from gateway.settings.load import load_settings
from gateway.settings.runtime import TENSORRT
from rig.models import DOOR, GREY, frame
from rig.site import PATIENCE_S, ROOT, patched, wait_for
from rig.standins import Listener, ScriptedWorker

pytestmark = pytest.mark.usefixtures("bundles")

CAMERA = "cameras/front/frame"
STOPS_WITHIN_S = 10  # the 5 s that the manual promises, and as much again for a busy machine
YARD = DOOR.replace("door", "yard").replace("cameras/+/frame", "yard")


@pytest.fixture
def systemd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0offramp-test-{secrets.token_hex(8)}")
        listener.settimeout(PATIENCE_S)
        yield listener


def supervised(systemd, watchdog_s=1):
    return {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}", "WATCHDOG_USEC": str(watchdog_s * 10**6)}


def test_it_is_ready_and_feeds_the_watchdog_with_no_broker_and_stops_promptly(site, systemd):
    gateway = site.gateway(site.link(Listener(site)), DOOR, environment=supervised(systemd))
    assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    gateway.child.terminate()
    assert gateway.child.wait(STOPS_WITHIN_S) == 0
    assert b"STOPPING=1" in iter(lambda: systemd.recv(99), None)


def test_a_tensorrt_build_extends_the_start_and_does_not_delay_a_stop(site, broker, systemd):
    builds = "import time, gateway.model.runner as r; r.open_session = lambda *_: time.sleep(60)"
    tables = f'[runtime]\nproviders = "{TENSORRT}"\n{DOOR}'
    gateway = site.gateway(broker, tables, environment=supervised(systemd), launcher=patched(builds))
    assert int(systemd.recv(99).removeprefix(b"EXTEND_TIMEOUT_USEC=")) > 600 * 10**6
    gateway.child.terminate()
    gateway.child.wait(STOPS_WITHIN_S)


def test_each_graph_has_its_own_tensorrt_cache_beside_the_file(tmp_path):
    options = f"[runtime.provider_options.{TENSORRT}]\ntrt_timing_cache_path = 'timings'"
    (tmp_path / "w.toml").write_text(f"bundles = 'x'\n[broker]\nurl = 'mqtt://127.0.0.1'\n{options}")
    runtime = load_settings(tmp_path / "w.toml", WorkerSettings).runtime
    first, again, other = (provider_options_for(graph, TENSORRT, runtime) for graph in (b"a", b"a", b"b"))
    assert first == again != other
    assert first["trt_engine_cache_enable"]
    assert first["trt_engine_cache_path"].startswith(str(tmp_path / "cache/tensorrt"))
    assert first["trt_timing_cache_path"] == str(tmp_path / "timings")


FAULTS = {
    "a stuck lane": "import time, gateway.model.runner as r; r.Runner.climb = lambda *_: time.sleep(60)",
    "a lane that raises": "import gateway.model.decide as d; d.Decider.decide = None",
    "a callback that raises": "import gateway.offload.dispatcher as d; d.Dispatcher.answer = None",
    "a task that raises": "import gateway.offload.database as d; d.Database.insert = None",
    "a model that has failed": """import gateway.model.runner as r
climb = r.Runner.climb
r.Runner.climb = lambda self, *rest: setattr(self, "run_rung", None) or climb(self, *rest)""",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_exits_on_a_fault_and_the_next_process_answers(site, broker, probe, systemd, fault):
    gateway = site.gateway(broker, DOOR, environment=supervised(systemd), launcher=patched(FAULTS[fault]))
    probe.online()
    probe.send(CAMERA, GREY, id="kept")
    assert gateway.child.wait(PATIENCE_S) == 1
    ScriptedWorker(site, broker)
    site.gateway(broker, DOOR)
    assert probe.result(id="kept", final=True)["decided_by"] == "cloud"
    assert not probe.errors()


def test_a_frame_that_keeps_killing_the_process_is_refused_and_its_neighbours_are_not(site, broker, probe):
    crashes = f"""import os, gateway.inputs.image.spec as s
decode = s.ImageInput.decode
s.ImageInput.decode = lambda self, data: os.kill(os.getpid(), 9) if data == {GREY} else decode(self, data)"""
    gateway = site.gateway(broker, DOOR, launcher=patched(crashes))
    probe.online()
    for id, payload in {"before": frame("red"), "fatal": GREY, "behind": frame("blue")}.items():
        probe.send(CAMERA, payload, id=id)
    while wait_for(lambda: probe.errors() or gateway.child.poll()) == -9:
        gateway.start()
    probe.result(id="before"), probe.result(id="behind")
    assert [error["id"] for error in probe.errors()] == ["fatal"]


def test_a_sample_that_cannot_be_encoded_for_the_cloud_stops_nothing(site, broker, probe):
    site.gateway(broker, DOOR, launcher=patched("import gateway.model.route as r; r.Route.payload = lambda *_: 1 / 0"))
    probe.online()
    probe.send(CAMERA, GREY)
    assert probe.result(final=True)["decided_by"] == "edge"


def test_sigterm_under_load_ends_it_promptly_and_loses_nothing(site):
    broker = site.recommended_broker()
    probe = site.probe(broker)
    slow = "import time, gateway.model.runner as r\nclimb = r.Runner.climb\n"
    slow += "r.Runner.climb = lambda *all: time.sleep(0.1) or climb(*all)"
    gateway = site.gateway(broker, DOOR, launcher=patched(slow))
    ScriptedWorker(site, broker)
    probe.online()
    for n in range(400):
        probe.send(CAMERA, GREY if n % 2 else frame("red"), id=str(n))
    probe.result()
    gateway.child.terminate()
    assert gateway.child.wait(STOPS_WITHIN_S) == 0
    site.gateway(broker, DOOR)
    wait_for(lambda: len(probe.finals()) == 400)


def test_a_gateway_whose_goodbye_is_held_up_still_shows_as_offline(site, broker, probe):
    gateway = site.gateway(broker, f"max_publish_rate = 0.01\n{DOOR}")
    probe.online()
    assert gateway.stop() == 0
    wait_for(lambda: not probe.status()["online"])


def test_a_flood_of_one_pipelines_results_does_not_hold_up_anothers(site, broker, probe):
    link = site.link(broker, delay_s=0.05)  # so that the flood's results would take a minute to leave
    site.gateway(link, DOOR + YARD)
    probe.online()
    for thousand in range(10):
        sent = [probe.send(CAMERA, b"?", qos=0) for _ in range(1000)]
        sent[-1].wait_for_publish()
        wait_for(lambda thousand=thousand: len(probe.messages) > 20 * thousand)
    wait_for(lambda: probe.status()["pipelines"]["door"]["errors"] > 5000)
    probe.send("yard", frame("red"), id="other")
    probe.result(id="other")
    assert len(probe.errors()) < 5000


def test_a_flooded_pipeline_leaves_another_room_in_the_outbox(site, broker, probe):
    site.gateway(broker, f"[outbox]\nmax_samples = 20\n{DOOR}{YARD}")
    probe.online()
    for n in range(30):
        probe.send(CAMERA, GREY, id=str(n))
    wait_for(lambda: len(probe.finals()) == 10)
    probe.send("yard", GREY, id="other")
    probe.result(id="other")
    ScriptedWorker(site, broker)
    wait_for(lambda: len(probe.finals()) == 31)
    assert probe.finals()["other"]["decided_by"] == "cloud"


def test_a_secret_that_the_service_cannot_read_comes_from_its_credentials(tmp_path, monkeypatch):
    (tmp_path / "worker.password").write_text("from-systemd\n")
    broker = "url = 'mqtt://w@127.0.0.1'\npassword_file = 'secrets/worker.password'"
    (tmp_path / "http.token").write_text("a-token-from-systemd\n")
    (tmp_path / "w.toml").write_text(f"bundles = 'x'\n[broker]\n{broker}\n[http]\ntoken_file = 'secrets/http.token'")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    settings = load_settings(tmp_path / "w.toml", WorkerSettings)
    assert (settings.broker.login(), settings.http.secret()) == (("w", "from-systemd"), "a-token-from-systemd")


@pytest.mark.parametrize(
    ("unit", "drop_ins", "most"),
    [
        ("offramp-gateway", [], 2.0),
        ("offramp-worker@", [], 2.0),
        ("offramp-hub", [], 2.0),
        ("offramp-broker", [], 2.0),
        ("offramp-gateway", ["gpu", "capture", "camera"], 3.0),
    ],
)
def test_the_units_are_valid_and_hardened(tmp_path, unit, drop_ins, most):
    path = tmp_path / f"{unit}.service"
    path.write_text((ROOT / "systemd" / path.name).read_text().replace("/opt/offramp/bin/offramp", sys.executable))
    (folder := path.with_suffix(".service.d")).mkdir()
    for name in drop_ins:
        shutil.copy(ROOT / f"systemd/{name}.conf", folder)
    verify = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True, check=True)
    assert str(tmp_path) not in verify.stderr
    report = subprocess.check_output(["systemd-analyze", "security", "--offline=true", path], text=True)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= most
