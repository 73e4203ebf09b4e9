"""The main job, through real processes and a real broker."""

import json
import shutil
import subprocess
import sys
from itertools import islice

import pytest

from rig.models import DOOR, GREY, frame
from rig.site import offramp, wait_for

pytestmark = pytest.mark.usefixtures("bundles")


def test_a_sure_frame_gets_one_final_result_and_never_reaches_the_outbox(site, broker, probe):
    site.gateway(broker, DOOR)
    probe.online()
    probe.send("cameras/front/frame", frame("red"), id="a1")
    result = probe.result(id="a1")
    assert result.pop("time").endswith("Z")
    assert result.pop("model").startswith("small@")
    assert result.pop("confidence") > 0.99
    assert result == {
        "id": "a1",
        "gateway": "gw",
        "topic": "cameras/front/frame",
        "label": "red",
        "class": 0,
        "decided_by": "edge",
        "exit": 1,
        "final": True,
        "plan": "fixed",
    }
    assert wait_for(lambda: probe.status()["pipelines"]["door"]["samples"]) == 1
    assert not probe.on("offramp/cloud/#")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_unsure_frame_is_answered_at_once_and_then_by_the_cloud(site, broker, probe, protocol):
    site.worker(broker, ["large.bundle"], tables=f'protocol = "{protocol}"')
    site.gateway(broker, f'protocol = "{protocol}"\n{DOOR}')
    probe.online(), probe.online("w", "worker")
    probe.send("cameras/front/frame", GREY)
    probe.result(final=True)
    first, second = probe.results()
    assert (first["final"], first["decided_by"], first["label"]) == (False, "edge", "red")
    assert (second["id"], second["decided_by"], second["label"]) == (first["id"], "cloud", "blue")
    assert "late" not in second
    wait_for(lambda: probe.status()["pipelines"]["door"]["rungs"] == {"2": 1} and probe.status()["outbox"] == 0)


def test_requests_cross_only_the_uplink_and_status_goes_to_both(site, broker, probe):
    cloud = site.broker()
    cloud_probe = site.probe(cloud)
    site.worker(cloud, ["large.bundle"])
    site.gateway(broker, f'[uplink]\nurl = "{cloud.url}"\n{DOOR}')
    probe.online(), cloud_probe.online()
    probe.send("cameras/front/frame", GREY)
    assert probe.result(final=True)["decided_by"] == "cloud"
    assert not probe.on("offramp/cloud/#")
    assert not cloud_probe.results()


def test_two_workers_share_the_requests(site, broker, probe):
    site.worker(broker, ["large.bundle"], id="w1"), site.worker(broker, ["large.bundle"], id="w2")
    site.gateway(broker, DOOR)
    probe.online(), probe.online("w1", "worker"), probe.online("w2", "worker")
    for n in range(40):
        probe.send("cameras/front/frame", GREY, id=str(n))
    wait_for(lambda: len(probe.results(decided_by="cloud")) == 40)
    wait_for(lambda: [probe.status(id, "worker")["answered"] for id in ("w1", "w2")] == [20, 20])


def test_an_uncertain_sample_survives_a_kill_and_is_marked_late(site, broker, probe):
    gateway = site.gateway(broker, DOOR)
    probe.online()
    probe.send("cameras/front/frame", GREY)
    provisional = probe.result(final=False)
    wait_for(lambda: "workers large" in probe.status()["alarms"])
    gateway.kill()
    wait_for(lambda: not probe.status()["online"])
    gateway.start()
    site.worker(broker, ["large.bundle"])
    final = probe.result(final=True)
    assert (final["id"], final["decided_by"], final["late"]) == (provisional["id"], "cloud", True)


def test_frames_sent_while_the_gateway_is_stopped_are_served_on_its_return(site, broker, probe):
    gateway = site.gateway(broker, DOOR)
    probe.online()
    assert gateway.stop() == 0
    wait_for(lambda: not probe.status()["online"])
    probe.send("cameras/front/frame", frame("green"), id="missed").wait_for_publish()
    gateway.start()
    assert probe.result(id="missed")["label"] == "green"


def test_a_full_outbox_gives_a_final_local_result_with_the_reason(site, broker, probe):
    site.gateway(broker, f"[outbox]\nmax_samples = 1\n{DOOR}")
    probe.online()
    probe.send("cameras/front/frame", GREY, id="kept")
    probe.result(id="kept")
    probe.send("cameras/front/frame", GREY, id="turned away")
    assert probe.result(id="turned away", final=True)["reason"] == "outbox_full"


def test_a_sample_that_waits_too_long_gets_a_final_local_result(site, broker, probe):
    site.gateway(broker, f"[outbox]\nmax_age_s = 0.3\n{DOOR}")
    probe.online()
    probe.send("cameras/front/frame", GREY)
    final = probe.result(final=True)
    assert (final["decided_by"], final["reason"]) == ("edge", "too_old")


def test_bad_input_gets_an_error_and_the_next_frame_is_served(site, broker, probe):
    site.gateway(broker, f"{DOOR}max_message_bytes = 5000")
    probe.online()
    for id, payload in {"empty": b"", "text": b"hello", "huge": bytes(6000)}.items():
        probe.send("cameras/front/frame", payload, id=id)
    probe.send("cameras/front/frame", frame("blue"), id="good")
    probe.result(id="good")
    wait_for(lambda: len(probe.errors()) == 3)
    errors = {error["id"]: error for error in probe.errors()}
    assert errors["huge"] == {
        "id": "huge",
        "topic": "cameras/front/frame",
        "error": "the message has 6000 bytes, over the limit of 5000",
    }


def test_a_message_that_paho_cannot_parse_does_not_block_those_behind_it(site, broker, probe):
    site.gateway(broker, DOOR)
    probe.online()
    probe.send("cameras/front/frame", frame("red"), id="\ufeff")
    probe.send("cameras/front/frame", frame("blue"), id="behind")
    assert probe.result(id="behind")["label"] == "blue"
    assert probe.result(label="red")


def test_a_retained_snapshot_is_classified_once_and_own_messages_never(site, broker, probe):
    probe.send("snapshot", frame("green"), retain=True).wait_for_publish()
    gateway = site.gateway(broker, DOOR.replace("cameras/+/frame", "#"))
    probe.result(topic="snapshot")
    gateway.stop()
    wait_for(lambda: not probe.status()["online"])
    gateway.start()
    probe.online()
    probe.send("live", frame("red"))
    probe.result(topic="live")
    gateway.stop()
    assert [result["topic"] for result in probe.results()] == ["snapshot", "live"]
    assert not probe.errors()


@pytest.mark.parametrize("new_state_folder", [False, True])
def test_a_topic_that_is_removed_from_the_file_is_no_longer_classified(site, broker, probe, new_state_folder):
    gateway = site.gateway(broker, DOOR)
    probe.online()
    gateway.stop()
    if new_state_folder:
        shutil.rmtree(site.folder / "state-gw")
    wait_for(lambda: not probe.status()["online"])
    site.gateway(broker, DOOR.replace("cameras/+/frame", "other"))
    probe.online()
    probe.send("cameras/front/frame", frame("red"))
    probe.send("other", frame("red"))
    probe.result(topic="other")
    wait_for(lambda: probe.status()["pipelines"]["door"]["samples"])
    assert not probe.results(topic="cameras/front/frame")


def test_replay_and_watch_show_each_files_result(site, broker, probe):
    for colour in ("red", "blue"):
        (site.folder / "data" / colour).mkdir(parents=True)
        (site.folder / "data" / colour / "1.png").write_bytes(frame(colour))
    site.gateway(broker, DOOR)
    command = [sys.executable, "-m", "offramp", "watch", "--broker", broker.url, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert json.loads(watch.stdout.readline())["status"]["online"]
            replay = offramp(
                "replay", site.folder / "data", "--topic", "cameras/+/frame", "-c", site.folder / "gw.toml"
            )
            assert replay.returncode == 0, replay.stderr
            results = list(islice(filter(None, (json.loads(line).get("result") for line in watch.stdout)), 2))
        finally:
            watch.terminate()
    assert {result["id"]: result["label"] for result in results} == {"red/1.png": "red", "blue/1.png": "blue"}


def test_check_says_whether_a_worker_answers(site, broker, probe):
    site.gateway(broker, DOOR)
    without = offramp("check", "-c", site.folder / "gw.toml")
    assert (without.returncode, "no worker answers" in without.stdout) == (1, True)
    site.worker(broker, ["large.bundle"])
    probe.online("w", "worker")
    assert offramp("check", "-c", site.folder / "gw.toml").returncode == 0
    assert offramp("check", "-c", site.folder / "w.toml").returncode == 0
