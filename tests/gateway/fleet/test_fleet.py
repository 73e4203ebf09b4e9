"""Pushes and reloads, through the real command, real gateways and a real broker."""

import hashlib
import json
import random
import signal
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from gateway.fleet.push import CHUNK_BYTES
from gateway.model.bundle import Bundle
from offramp.fleet.key import generate
from rig.fleet import FAINT, TOPICS, TRUSTING, Operator, bundle, threshold
from rig.models import DOOR, GREY, colour_bundle, frame
from rig.site import PATIENCE_S, offramp, patched, wait_for

pytestmark = pytest.mark.usefixtures("bundles")

RED = frame("red")
# It loads and runs, and then no frame gets through it.
WRONG_FIELD = '[pipelines.door]\nfield = "absent"\nmax_message_bytes = 10\n'


@pytest.fixture
def operator(site, broker, probe):
    return Operator(site, broker, probe)


def save_bundle(site, name, size_bytes=0, **options):
    path = site.folder / f"{name}.bundle"
    made = colour_bundle(name, labels=(f"{name}-red", "green", "blue"), **options)
    replace(made, trained_on=random.Random(name).randbytes(size_bytes)).save(path)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def succeeds(run):
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def fails(run):
    assert run.returncode == 1, run.stdout + run.stderr
    assert "Traceback" not in run.stderr
    return run.stdout + run.stderr


def stored(site):
    return {path.stem for path in site.folder.glob("state-gw/bundles/*")}


def test_a_threshold_outlasts_a_reconnect_a_kill_and_a_broker_that_forgets(site, broker, probe, operator):
    link = site.link(broker)
    gateway = operator.gateway(broker=link)
    assert not operator.ask()["final"]
    assert "+ pipelines.door.threshold = 0" in succeeds(operator.push(threshold(0), "--dry-run"))
    assert not probe.on(TOPICS.push("gateway/gw"))

    assert "1 of 1 confirmed version 1" in succeeds(operator.push(threshold(0)))
    assert operator.ask()["final"]
    link.cut()
    wait_for(lambda: gateway.output().count("connected connection=uplink") == 2)
    assert operator.ask()["final"]
    assert gateway.output().count("applied a push") == 1

    gateway.kill(), broker.kill(), broker.start()
    probe = operator.probe = site.probe(broker)
    gateway.start(), probe.online()
    assert (operator.ask()["final"], probe.status()["config_version"]) == (True, 1)
    (site.folder / "fleet.key.version").unlink()  # another laptop: only the gateway knows the last version
    assert "confirmed version 2" in succeeds(operator.push(""))
    assert not operator.ask()["final"]


def test_layers_apply_in_order_and_an_offline_gateway_catches_up_with_its_bundle(site, probe, operator):
    save_bundle(site, "next", 100_000)
    one, two = operator.gateways("gw", "gw-2")
    two.kill(), wait_for(lambda: not probe.status("gw-2")["online"])
    assert "gw-2 offline" in fails(operator.push(threshold(0.9), "--all"))
    assert "not confirmed by gw-2" in fails(operator.push(bundle("next") + "threshold = 0", "--group", "north"))
    assert (operator.ask()["label"], operator.ask()["final"]) == ("next-red", True)
    succeeds(operator.push(threshold(0.8)))
    assert (operator.ask()["label"], operator.ask()["final"]) == ("next-red", False)

    (site.folder / "next.bundle").unlink()
    two.start()
    wait_for(lambda: len(operator.report("gw-2").get("layers", {})) == 2)
    assert (operator.ask(id="gw-2")["label"], operator.ask(id="gw-2")["final"]) == ("next-red", True)

    site.worker(operator.broker, ["large.bundle"]), probe.online("w", "worker")
    one.stop()
    rows = [line.split() for line in succeeds(operator.status()).splitlines()]
    assert [row[:2] for row in rows[1:3]] == [["gw", "no"], ["gw-2", "yes"]]
    assert ["w", "yes"] in [row[:2] for row in rows]
    succeeds(offramp("fleet", "forget", "gw", "--broker", operator.broker.url))
    assert [(each["id"], each["config_version"]) for each in operator.statuses()["gateways"]] == [("gw-2", 2)]


def test_forged_replayed_redirected_and_invalid_pushes_are_refused_with_the_reason(site, probe, operator):
    gateway, topic = operator.gateway(), TOPICS.push("gateway/gw")
    generate(site.folder / "other.key")
    assert "not that of a trusted key" in fails(operator.push(threshold(0), key=site.folder / "other.key"))
    succeeds(operator.push(threshold(0.6)))
    assert "pipelines.door.threshold" in fails(operator.push(threshold([0, 0, 0])))
    assert "pipelines.gate.bundle is missing" in fails(operator.push("[pipelines.gate]\nthreshold = 0"))

    sure = {"pipelines": {"door": {"threshold": 0}}}
    for payload, reason in [
        (operator.seal(1, sure), "old version"),
        (operator.seal(9, sure, "gateway/gw-2"), "another target"),
        (operator.seal(9, {"broker": {"url": "mqtt://127.0.0.1:1"}}), "broker cannot be pushed"),
        (operator.seal(9, {"pipelines": {"door": {"bundle": "large.bundle"}}}), "cannot be a path"),
        (b"[pipelines.door]\nthreshold = 0", "not a signed push"),
    ]:
        probe.send(topic, payload)
        operator.refusal(reason)
    assert (operator.ask()["final"], probe.status()["config_version"]) == (False, 2)

    # Rotation: once the other key is trusted too, its retained push is taken.
    fails(operator.push(threshold(0), key=site.folder / "other.key"))
    config = site.folder / "gw.toml"
    config.write_text(config.read_text().replace('"fleet.key.pub"', '["fleet.key.pub", "other.key.pub"]'))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: not probe.status()["alarms"].get("push gateway/gw"))
    wait_for(lambda: probe.status()["config_version"] > 2)
    assert operator.ask()["final"]


def test_with_no_key_a_push_is_refused_and_no_crypto_is_loaded(operator):
    gateway = operator.gateway(DOOR)
    assert "no key is trusted" in fails(operator.push(threshold(0)))
    assert not [each for each in psutil.Process(gateway.child.pid).memory_maps() if "_sodium" in each.path]


def test_a_swap_loses_no_frame_and_waiting_samples_keep_their_labels(site, broker, probe, operator):
    hashes = [save_bundle(site, "next")]
    operator.gateway()
    waiting = operator.ask(GREY)["id"]
    with operator.camera([RED]) as sent:
        succeeds(operator.push(bundle("next") + 'topics = ["cameras/+/frame", "gate"]'))
        probe.result(label="next-red")
    wait_for(lambda: {result["id"] for result in probe.results()} >= set(sent))
    probe.send("gate", RED, id="gate")
    probe.result(id="gate")
    site.worker(broker, ["large.bundle"])
    assert probe.result(id=waiting, final=True)["label"] == "blue"

    # Back and forth again: nothing is fetched or uploaded twice.
    uploaded = len(probe.on("offramp/fleet/bundle/#"))
    succeeds(operator.rollback("--to", "gw"))
    assert operator.ask(RED)["label"] == "red"
    succeeds(operator.rollback("--to", "gw"))
    assert operator.ask(RED)["label"] == "next-red"
    assert (len(probe.on("offramp/fleet/bundle/#")), stored(site)) == (uploaded, set(hashes))


def test_a_bundle_resumes_after_cuts_and_a_kill(site, broker, probe, operator):
    size_bytes, link = 3_000_000, site.link(broker, bytes_per_s=2_000_000)
    save_bundle(site, "next", size_bytes)
    gateway = operator.gateway(broker=link)
    push = operator.begin_push(bundle("next"), "--trial", 0)
    for share in (0.2, 0.4, 0.6):
        wait_for(lambda: link.bytes["down"] > share * size_bytes)  # noqa: B023
        link.cut()
    wait_for(lambda: link.bytes["down"] > 0.9 * size_bytes)
    gateway.kill()
    wait_for(lambda: not probe.status()["online"])
    gateway = operator.gateway()
    assert (push.communicate()[0].splitlines()[-1], push.returncode) == ("1 of 1 confirmed version 1", 0)
    assert operator.ask(RED)["label"] == "next-red"
    assert link.bytes["down"] < 1.5 * size_bytes
    assert max(len(message.payload) for message in probe.on("offramp/fleet/#")) == CHUNK_BYTES


def test_a_bundle_that_is_damaged_or_cannot_run_is_refused_and_old_ones_are_cleaned_away(site, probe, operator):
    gateway, next_hash = operator.gateway(), save_bundle(site, "next", 100_000)
    gateway.stop()
    fails(operator.push(bundle("next")))
    probe.send(TOPICS.chunk(next_hash, 1), bytes(CHUNK_BYTES), retain=True).wait_for_publish()
    gateway.start()
    operator.refusal("arrived damaged")
    succeeds(operator.push(bundle("next")))  # it sees the report, and uploads again

    Bundle(colour_bundle("empty").manifest, (b"",)).save(site.folder / "empty.bundle")
    assert "the model empty cannot run" in fails(operator.push(bundle("empty")))
    for name in ("nan", "nan-2"):
        save_bundle(site, name, weights=np.full((3, 3), np.nan))
        assert "finite scores" in fails(operator.push(bundle(name)))
    assert operator.ask(RED)["label"] == "next-red"
    assert next_hash in stored(site)
    wait_for(lambda: len(stored(site)) == 3)
    wait_for(lambda: sum({m.topic: bool(m.payload) for m in probe.on("offramp/fleet/bundle/+/0")}.values()) == 2)

    succeeds(operator.rollback("--to", "gw"))  # to the last that worked, past all that were refused
    assert (operator.ask(RED)["label"], operator.report().get("refused")) == ("next-red", None)

    # The disk damages the stored bundle: the gateway starts all the same, and fetches it again.
    gateway.stop()
    (site.folder / f"state-gw/bundles/{next_hash}.bundle").write_bytes(b"rot")
    operator.restart(gateway)
    wait_for(lambda: operator.ask(RED)["label"] == "next-red")


def test_a_spare_bundle_that_the_disk_has_spoilt_is_fetched_again(site, operator):
    next_hash, _ = save_bundle(site, "next"), operator.gateway()
    succeeds(operator.push(bundle("next"))), succeeds(operator.push(""))
    (site.folder / f"state-gw/bundles/{next_hash}.bundle").write_bytes(b"rot")
    succeeds(operator.rollback("--to", "gw"))
    assert operator.ask(RED)["label"] == "next-red"


def test_a_canary_whose_few_samples_all_fail_never_passes_and_its_alarm_ends_with_a_good_push(probe, operator):
    operator.gateway()
    push = operator.begin_push(WRONG_FIELD, "--all", "--canary", 1, "--trial", 5)
    wait_for(lambda: operator.report().get("on_trial"))
    began_s = time.monotonic()
    probe.send("cameras/front/frame", RED)
    wait_for(lambda: time.monotonic() > began_s + 6 or push.poll() is not None)
    assert (operator.report()["on_trial"], probe.on(TOPICS.push("all"))) == (True, [])
    for _ in range(4):
        probe.send("cameras/front/frame", RED)
    assert ("errors jumped" in push.communicate()[0], push.returncode) == (True, 1)

    wait_for(lambda: "push canary/gw" in probe.status()["alarms"])
    succeeds(operator.push(threshold(0), "--all"))
    wait_for(lambda: not operator.report().get("refused") and "push canary/gw" not in probe.status()["alarms"])


def test_a_kill_in_mid_apply_leaves_the_old_state_and_a_version_that_keeps_crashing_is_dropped(site, probe, operator):
    save_bundle(site, "next")
    dies_in_self_test = "import os, gateway.pipelines as p\np.self_test = lambda *_: os.kill(os.getpid(), 9)"
    doomed = site.gateway(operator.broker, DOOR + TRUSTING, launcher=patched(dies_in_self_test))
    probe.online()
    push = operator.begin_push(bundle("next"), "--trial", 0)
    assert doomed.child.wait(PATIENCE_S) == -9
    assert json.loads((site.folder / "state-gw/fleet.json").read_text())["layers"] == {}
    wait_for(lambda: not probe.status()["online"])
    gateway = operator.gateway()
    assert (push.communicate()[0].splitlines()[-1], push.returncode) == ("1 of 1 confirmed version 1", 0)
    assert "ended while it was applying" in gateway.output()

    for label in ("next-red", "next-red", "red"):
        gateway.kill()
        operator.restart(gateway)
        assert operator.ask(RED)["label"] == label
    operator.refusal("rolled back: the gateway crashed 3 times")
    assert (probe.status()["config_version"], operator.report().get("pending")) == (0, None)


def test_a_bad_canary_stops_the_rollout_and_a_good_one_lets_it_go_on(site, probe, operator):
    ids = "gw", "gw-2", "gw-3"
    operator.gateways(*ids[:1], *ids[2:])
    operator.gateways(ids[1], tables=DOOR.replace("cameras/+/frame", "quiet") + TRUSTING)
    with operator.camera([RED], per_s=20):
        said = fails(operator.push(WRONG_FIELD, "--group", "north", "--canary", "gw,gw-2", trial_s=20))
    assert "gw refused: rolled back: errors jumped in door" in said
    assert not probe.on(TOPICS.push("group/north"))
    assert not probe.json_on("offramp/gateway/gw-3/error/#")
    wait_for(lambda: [probe.status(id)["config_version"] for id in ids] == [0, 0, 0])
    assert operator.ask(RED)["label"] == "red"

    said = succeeds(operator.push(threshold(0), "--group", "north", "--canary", "10%", trial_s=0.5))
    assert "canaries: gw\n" in said
    assert "3 of 3 confirmed" in said
    assert operator.ask(FAINT, "gw-3")["final"]


def test_a_reload_swaps_adds_and_removes_and_says_what_it_cannot_do(site, probe, operator):
    gateway, config = operator.gateway(), site.folder / "gw.toml"
    original = config.read_text()

    def reload(text, alarm):
        config.write_text(text)
        gateway.child.send_signal(signal.SIGHUP)
        wait_for(lambda: alarm in probe.status()["alarms"].get("reload", ""))

    reload(original.replace("threshold", "treshold"), 'did you mean "threshold"')
    assert operator.ask(RED)["label"] == "red"

    colour_bundle("small", labels=("crimson", "green", "blue")).save(site.folder / "small.bundle")
    gate = '[pipelines.gate]\ntopics = "gate"\nbundle = "large.bundle"\n'
    reload(
        original.replace("[broker]", "[broker]\nkeepalive_s = 7") + gate, "restart the gateway to change broker.keep"
    )
    assert operator.ask(RED)["label"] == "crimson"
    wait_for(lambda: "gate" in json.loads((site.folder / "state-gw/sessions.json").read_text()))

    with operator.camera([RED], per_s=20):
        reload(original.replace("threshold", "max_message_bytes = 10\nthreshold") + gate, "rolled back")
    assert operator.ask(RED)["label"] == "crimson"

    reload(original, "")
    wait_for(lambda: list(json.loads((site.folder / "state-gw/sessions.json").read_text())) == ["door"])
    wait_for(lambda: list(probe.status()["pipelines"]) == ["door"] and "reload" not in probe.status()["alarms"])


def test_a_withdrawn_canary_leaves_nothing_to_be_refused_once_its_key_is_dropped(site, operator):
    gateway = operator.gateway()
    operator.gateways("keyless", tables=DOOR)
    fails(operator.push(threshold(0), "--all", "--canary", "100%", trial_s=20))
    gateway.stop()
    for file in site.folder.glob("fleet.key*"):
        file.unlink()
    generate(operator.key)
    operator.restart(gateway)
    succeeds(operator.push(threshold(0)))
    wait_for(lambda: operator.report()["layers"] and "refused" not in operator.report())


def test_a_battery_level_is_judged_against_the_gateways_other_level_and_not_the_default(operator):
    operator.gateway(f"[battery]\nbalanced_percent = 70\nsaver_percent = 5\n{DOOR}{TRUSTING}")
    succeeds(operator.push("[battery]\nsaver_percent = 50"))
    succeeds(operator.push("[battery]\nbalanced_percent = 10"))
    assert "gw refused: battery has a saver_percent above" in fails(operator.push("[battery]\nsaver_percent = 80"))


def test_forgetting_a_gateway_that_was_never_known_fails(broker, operator):
    forget = "fleet", "forget", "typo", "--broker", broker.url
    assert "no gateway typo is known" in fails(offramp(*forget))
    fails(operator.push(threshold(0), "--to", "typo"))
    succeeds(offramp(*forget))


def test_a_canary_whose_new_cloud_model_no_worker_serves_stops_the_rollout(site, broker, probe, operator):
    site.worker(broker, ["large.bundle"]), probe.online("w", "worker")
    operator.gateway(f"[uplink]\ntimeout_s = 2\n{DOOR}{TRUSTING}")  # the probe hears requests, so they time out
    with operator.camera([GREY], per_s=10):
        said = fails(operator.push('[pipelines.door]\ncloud_model = "lrage"', "--all", "--canary", 1, trial_s=6))
    assert "workers lrage: no worker answers" in said
    assert not probe.on(TOPICS.push("all"))
    assert probe.result(id=operator.ask(GREY)["id"], final=True)["decided_by"] == "cloud"


def test_broken_input_from_a_camera_does_not_roll_a_push_back(probe, operator):
    operator.gateway()
    succeeds(operator.push(bundle("large")))
    for payload in [frame("red", format="JPEG")[:-200], b"", b"<html>503</html>", b'{"image": "/9j'] * 5:
        probe.send("cameras/front/frame", payload)
    wait_for(lambda: len(probe.errors()) == 20)
    succeeds(operator.push("[log]\nlevel = 'debug'", "--all"))  # time enough for a rollback
    assert operator.ask(RED)["model"].startswith("large@")


def test_a_push_to_a_topic_that_carries_no_frames_is_rolled_back(probe, operator):
    operator.gateway()
    succeeds(operator.push('[pipelines.door]\ntopics = "cameras/+/state"'))
    for _ in range(5):
        probe.send("cameras/front/state", b"<html>online</html>")
    operator.refusal("rolled back")
    assert operator.ask(RED)["label"] == "red"


def test_a_push_is_confirmed_only_once_a_worker_answers_for_its_new_cloud_model(site, broker, probe, operator):
    operator.gateway(f"[uplink]\ntimeout_s = 1\n{DOOR.replace('large', 'older')}{TRUSTING}")
    right = '[pipelines.door]\ncloud_model = "large"'
    for change in (right.replace("large", "lrage"), right, right):  # no sample comes, and there is no worker yet
        assert "no worker answers; correct cloud_model" in fails(operator.push(change))
    site.worker(broker, ["large.bundle"])
    wait_for(lambda: not {"on_trial", "unserved"} & set(operator.report()))
    succeeds(operator.push(right))
