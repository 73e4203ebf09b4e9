"""A limit on what leaves the site holds until an operator lifts it, whatever fails."""

import signal

import pytest

from gateway.fleet import record
from gateway.fleet.layers import Layers
from gateway.fleet.push import Push
from gateway.fleet.record import FleetRecord
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings
from gateway.settings.exposure import excess
from gateway.settings.load import load_settings
from rig.fleet import TOPICS, TRUSTING, Operator, bundle
from rig.models import DOOR, GREY, colour_bundle
from rig.site import patched, wait_for
from rig.standins import ScriptedWorker

pytestmark = pytest.mark.usefixtures("bundles")

PRIVATE = "offload = false\n"
FAILING = "max_message_bytes = 10\n"
GATE = '[pipelines.gate]\ntopics = "gate"\nbundle = "small.bundle"\n'
DEBUG = '[log]\nlevel = "debug"\n'
LEFT_HALF = (0, 0, 0.5, 1)


@pytest.fixture
def operator(site, broker, probe):
    return Operator(site, broker, probe)


def stays_local(operator):
    return operator.ask(GREY).get("reason") == "offload_off"


def forget_the_push(operator):
    operator.probe.send(TOPICS.push("gateway/gw"), b"", retain=True).wait_for_publish()


def test_a_pushed_age_limit_keeps_waiting_samples_through_a_slow_start(site, broker, probe, operator):
    tables = f"[outbox]\nmax_age_s = 0.01\n{DOOR}{TRUSTING}"
    gateway = operator.gateway(tables)
    assert operator.push("[outbox]\nmax_age_s = 3600\n").returncode == 0
    id = operator.ask(GREY)["id"]
    gateway.stop()
    slow_fit = "import asyncio, gateway.learn.monitor as m\nm.ModelMonitor.prepare = lambda *_: asyncio.sleep(0.6)"
    site.gateway(broker, tables, launcher=patched(slow_fit))
    ScriptedWorker(site, broker)
    assert probe.result(id=id, final=True)["decided_by"] == "cloud"


def test_a_limit_outlasts_a_damaged_bundle_and_a_second_start(site, probe, operator):
    gateway = operator.gateway()
    assert operator.push(bundle("large") + PRIVATE).returncode == 0
    gateway.stop()
    (stored,) = site.folder.glob("state-gw/bundles/*.bundle")
    stored.write_bytes(b"rot")
    probe.send(TOPICS.chunk(stored.stem, 0), b"", retain=True).wait_for_publish()  # so it cannot be fetched again
    for _ in range(2):
        operator.restart(gateway)
        assert stays_local(operator)
        assert "still limits door.offload" in probe.alarm("pushed settings")
        gateway.stop()
    assert not probe.on("offramp/cloud/#")


def test_nothing_leaves_after_a_damaged_record_until_the_operator_says_so(site, probe, operator):
    gateway = operator.gateway()
    assert operator.push(f"[pipelines.door]\n{PRIVATE}").returncode == 0
    gateway.stop(), forget_the_push(operator)
    (site.folder / "state-gw/fleet.json").write_bytes(b"\0" * 100)
    for _ in range(2):
        gateway.stop(), operator.restart(gateway)
        assert stays_local(operator)
        assert "nothing leaves the site" in probe.alarm("pushed settings")
    assert "--lift door.offload" in operator.push(DEBUG).stderr
    assert operator.push(DEBUG, "--lift", "door.offload").returncode == 0
    assert not stays_local(operator)
    wait_for(lambda: "pushed settings" not in probe.status()["alarms"])


def test_a_limit_outlasts_the_rollback_of_a_push_and_of_a_reload(site, probe, operator):
    def fail_five_times():
        for _ in range(5):
            probe.send("cameras/front/frame", GREY)

    gateway, config = operator.gateway(), site.folder / "gw.toml"
    assert operator.push(f"[pipelines.door]\n{PRIVATE}{FAILING}").returncode == 0
    fail_five_times()
    operator.refusal("rolled back")
    assert stays_local(operator)
    assert "door.offload" in probe.alarm("pushed settings")
    assert operator.push("", "--lift", "door.offload").returncode == 0
    assert not stays_local(operator)

    config.write_text(config.read_text().replace("audit", f"{PRIVATE}{FAILING}audit"))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: "event=reloaded" in gateway.output())
    fail_five_times()
    assert "rolled back until the next reload or restart, except for door.offload" in probe.alarm("reload")
    assert stays_local(operator)


def test_a_reload_that_is_rolled_back_within_its_limits_returns_to_a_bundle_that_it_replaced(site, probe, operator):
    gateway, config = operator.gateway(), site.folder / "gw.toml"
    colour_bundle("newer").save(site.folder / "small.bundle")
    config.write_text(config.read_text().replace("audit", f"region = {list(LEFT_HALF)}\n{FAILING}audit"))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: "event=reloaded" in gateway.output())
    for _ in range(5):
        probe.send("cameras/front/frame", GREY)
    assert "except for door.region" in probe.alarm("reload")
    assert operator.ask()["model"].startswith("small@")


def test_a_push_or_a_rollback_that_drops_a_pipeline_or_lifts_a_limit_must_ask(probe, operator):
    def refused(run, options):
        assert (run.returncode, run.stderr.rpartition("add ")[2].strip()) == (2, options)

    north = "--group", "north"
    gateway = operator.gateway()
    assert operator.push(f"{GATE}[pipelines.door]\n{PRIVATE}", *north).returncode == 0
    refused(operator.push(DEBUG, *north), "--drop gate --lift door.offload")
    refused(operator.rollback(*north, "--drop", "gate"), "--lift door.offload")
    assert len(probe.on(TOPICS.push("group/north"))) == 1

    assert operator.push(f"{GATE}[pipelines.door]\noffload = true", *north).returncode == 0  # said in the file
    assert not stays_local(operator)
    gateway.kill()  # its last will says nothing of its settings
    wait_for(lambda: not probe.status()["online"])
    refused(operator.push(DEBUG, *north), "--drop gate")


def layers_on(site, tables):
    config = site.folder / "gw.toml"
    config.write_text(f'id = "gw"\n[broker]\nurl = "mqtt://127.0.0.1"\n{tables}{TRUSTING}')
    return Layers(config, load_settings(config, GatewaySettings), StateFolder(site.folder / "state"))


def push(version, target="all", stands_for=None, **pipelines):
    return Push(version, "id", root="offramp", target=target, tables={"pipelines": pipelines}, stands_for=stands_for)


def after(*pushes):
    state = FleetRecord()
    for each in pushes:
        state = record.applied(
            record.with_probation(state, healthy=True), {each.target: each}, {"door": 0}, changed=True
        )
    return state


@pytest.mark.parametrize(
    ("key", "open_value", "limit"),
    [
        ("offload", True, False),
        ("audit", 0.5, 0.01),
        ("region", (0.5, 0, 1, 1), LEFT_HALF),
        ("forward", ("red", "blue"), ("red",)),
        ("forward_sample", True, False),
        ("topics", ("cameras/#",), ("cameras/front/frame",)),
    ],
)
def test_a_rollback_keeps_each_limit_and_takes_back_what_was_opened(site, key, open_value, limit):
    layers, wide, strict = layers_on(site, DOOR), {key: open_value}, {key: limit, "threshold": 0.9}
    door = layers.settings(record.rolled_back(after(push(1, door=wide), push(2, door=strict)), "")).pipelines["door"]
    assert (getattr(door, key), door.threshold) == (limit, 0.5)
    assert key in excess(wide, {key: limit})
    if key != "region":  # that one was moved, and stays where the operator last put it
        state = record.rolled_back(after(push(1, door=strict), push(2, door=wide)), "")
        assert getattr(layers.settings(state).pipelines["door"], key) == limit


def test_a_pipeline_that_a_rollback_brings_back_sends_nothing(site):
    gate = {"topics": "gate", "bundle": "0", "forward": "red", "forward_sample": True, "learn": True}
    state = record.rolled_back(after(push(1, gate=gate), push(2)), "")
    pipelines = layers_on(site, DOOR).settings(state).pipelines
    assert [getattr(pipelines["gate"], key) for key in ("offload", "forward", "forward_sample")] == [False, (), False]
    assert pipelines["door"].offload is None


def test_a_withdrawn_canary_keeps_its_limit_until_the_next_push(site):
    layers, pushes = layers_on(site, DOOR), [push(1, "canary/gw", "all", door={"offload": False}), push(2, "canary/gw")]
    assert layers.settings(after(*pushes)).pipelines["door"].offload is False
    assert layers.settings(after(*pushes, push(3))).pipelines["door"].offload is None


@pytest.mark.parametrize(
    ("pushed", "offload", "region"),
    [
        ({"door": {"region": LEFT_HALF}, "gone": {"threshold": 0}}, None, LEFT_HALF),
        ({"renamed": {"offload": False}}, False, None),
    ],
)
def test_limits_hold_when_a_layer_names_a_pipeline_that_has_left_the_file(site, pushed, offload, region):
    layers = layers_on(site, DOOR)
    layers.record = after(push(1, **pushed))
    door = layers.start_on(lambda settings: settings).pipelines["door"]
    assert (door.offload, door.region, bool(layers.held_limits())) == (offload, region, True)
