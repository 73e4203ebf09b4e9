"""Battery, link, budget, audits and forwarding, through real processes and real brokers."""

import base64
import io
import json
import signal

import numpy as np
import pytest
from PIL import Image

from gateway.mqtt.wire import Traffic
from gateway.offload.queue import CloudQueue
from gateway.offload.row import Row
from gateway.policy.account import is_off_site
from rig.models import DOOR, GREY, frame, planned_bundle
from rig.site import early_in_a_billing_period, patched, wait_for
from rig.standins import AwsIot, ScriptedWorker, noise, reply

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"
FORWARDED = "offramp/gateway/gw/forward/door"
PLANNED = '[pipelines.door]\ntopics = ["cameras/+/frame"]\nbundle = "planned.bundle"\naudit = 0\n'
REDDISH = frame((145, 128, 128))  # a margin of 0.24


def noisy_grey(side):
    """An uncertain frame of three bytes a pixel."""
    encoded = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)).save(encoded, "PNG")
    return encoded.getvalue()


@pytest.fixture
def cloud(site):
    return site.broker()


def door(probe):
    return probe.status()["pipelines"]["door"]


def test_a_low_battery_changes_the_plan_and_an_absurd_or_stale_reading_keeps_it(site, broker, probe):
    planned_bundle().save(site.folder / "planned.bundle")
    probe.send("ups", "90", retain=True)
    gateway = site.gateway(broker, f'[battery]\ntopic = "ups"\nstale_s = 1\n{PLANNED}')
    wait_for(lambda: probe.status().get("battery"))
    probe.send(FRAMES, REDDISH, id="charged")
    assert probe.result(id="charged", plan="normal")["final"] is False
    probe.send("ups", "10")
    wait_for(lambda: door(probe)["why"] == "the battery is low")
    wait_for(lambda: "no reading" in probe.status()["alarms"].get("battery", ""))
    probe.send("ups", "255")
    wait_for(lambda: "not a percentage" in probe.status()["alarms"].get("battery", ""))
    probe.send(FRAMES, REDDISH, id="drained")
    assert probe.result(id="drained", plan="saver")["final"] is True
    assert 'plan=saver why="the battery is low"' in gateway.output()
    probe.send("ups", "90")
    wait_for(lambda: door(probe)["plan"] == "normal")


def test_an_important_sample_takes_an_ordinary_ones_place_in_a_full_outbox(site, broker, probe):
    site.gateway(broker, f'[outbox]\nmax_samples = 1\n{DOOR}important = ["blue"]')
    probe.online()
    probe.send(FRAMES, frame("yellow"), id="ordinary")
    probe.result(id="ordinary")
    probe.send(FRAMES, frame((200, 0, 120)), id="maybe blue")
    assert probe.result(id="ordinary", final=True)["reason"] == "outbox_full"
    site.worker(broker, ["large.bundle"])
    assert probe.result(id="maybe blue", final=True)["label"] == "blue"


def test_a_slow_link_is_told_from_absent_workers_and_keeps_samples_local(site, broker, probe, cloud):
    link, large = site.link(cloud, bytes_per_s=20_000), noisy_grey(100)
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{DOOR}')
    probe.online()
    probe.send(FRAMES, GREY)
    wait_for(lambda: "workers large" in probe.status()["alarms"])
    assert probe.status()["link"]["quality"] == "good"
    site.worker(cloud, ["large.bundle"])
    for _ in range(8):
        probe.send(FRAMES, large)
    wait_for(lambda: probe.status()["link"]["quality"] == "poor")
    for _ in range(8):
        probe.send(FRAMES, large)
    probe.result(reason="link", decided_by="edge")
    link.bytes_per_s = None
    wait_for(lambda: len(probe.results(final=True)) == 17)
    assert probe.results(late=True, decided_by="cloud")


def test_the_budget_is_not_passed_across_a_kill(site, broker, probe, cloud):
    link, large = site.link(cloud), noisy_grey(60)
    site.worker(cloud, ["large.bundle"])
    # Every sample is important, so only the hard limit holds them back.
    tables = f'[uplink]\nurl = "{link.url}"\nbudget = "200kB/hour"\n{DOOR}important = "blue"'
    gateway = site.gateway(broker, tables, environment=early_in_a_billing_period(site.folder))
    for run in "ab":
        probe.online()
        for n in range(25):
            probe.send(FRAMES, large, id=f"{run}{n}")
        wait_for(lambda run=run: len({r["id"] for r in probe.results(final=True) if r["id"][0] == run}) == 25)
        wait_for(lambda: door(probe)["samples"] >= 25 and not probe.status()["outbox"])
        status = probe.status()
        gateway.kill()
        wait_for(lambda: not probe.status()["online"])
        gateway.start()
    assert probe.results(reason="budget")
    assert 130_000 < sum(link.bytes.values()) < 200_000
    assert status["budget"]["spent_bytes"] > 130_000


def test_chosen_results_are_forwarded_with_their_region_after_an_outage_and_a_kill(site, broker, probe, cloud):
    link, cloud_probe = site.link(cloud), site.probe(cloud)
    link.cut(stay_down=True)
    site.worker(cloud, ["large.bundle"])
    settings = 'forward = ["blue"]\nforward_sample = true\nregion = [0, 0, 0.5, 1]'
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{DOOR}{settings}')
    probe.online()
    for id, payload in {"red": frame("red"), "sure": frame("blue"), "unsure": GREY}.items():
        probe.send(FRAMES, payload, id=id)
    wait_for(lambda: probe.status()["outbox"] == 2)
    gateway.kill()
    link.restore()
    gateway.start()
    wait_for(lambda: len(cloud_probe.on("offramp/gateway/gw/forward/door")) >= 2)
    forwarded = {each["id"]: each for each in cloud_probe.json_on("offramp/gateway/gw/forward/door")}
    assert {id: each["decided_by"] for id, each in forwarded.items()} == {"sure": "edge", "unsure": "cloud"}
    assert Image.open(io.BytesIO(base64.b64decode(forwarded["sure"]["sample"]))).size == (32, 48)


def test_an_audit_changes_no_result_and_never_leaves_a_pipeline_that_may_not_offload(site, broker, probe):
    audited = DOOR.replace("audit = 0", "audit = 1")
    private = audited.replace("door", "private").replace("cameras/+/frame", "private") + "offload = false"
    site.worker(broker, ["large.bundle"])
    site.gateway(broker, audited + private)
    probe.online(), probe.online("w", "worker")
    probe.send("private", frame("green"))
    probe.result(topic="private")
    probe.send(FRAMES, frame("red"))
    wait_for(lambda: probe.on("offramp/gateway/gw/reply"))
    (request,) = probe.on("offramp/cloud/#")
    assert request.payload.endswith(frame("red"))
    assert [(result["decided_by"], result["final"]) for result in probe.results()] == [("edge", True)] * 2


def test_an_upload_is_in_the_saved_total_before_it_leaves(site, broker, probe, cloud):
    cloud_probe, large = site.probe(cloud), noisy_grey(100)
    tables = f'[uplink]\nurl = "{cloud.url}"\nbudget = "1MB/day"\n{DOOR}'
    gateway = site.gateway(broker, tables, environment=early_in_a_billing_period(site.folder))
    probe.online()
    probe.send(FRAMES, large)
    wait_for(lambda: cloud_probe.on("offramp/cloud/#"))
    gateway.kill()
    assert json.loads((site.folder / "state-gw/budget.json").read_text())["ledger"]["spent_bytes"] > len(large)


def test_an_uplink_that_a_spent_budget_closes_does_not_stay_online(site, broker, probe, cloud):
    tables = f'[uplink]\nurl = "{cloud.url}"\nbudget = "2kB/month"\n{DOOR}'
    site.gateway(broker, tables, environment=early_in_a_billing_period(site.folder))
    remote = site.probe(cloud)
    wait_for(lambda: "closed" in probe.alarm("budget"))
    wait_for(lambda: remote.status().get("online") is False and probe.status()["link"]["quality"] == "dead")


@pytest.mark.parametrize(
    ("broker_address", "local_address", "off_site"),
    [
        ("127.0.0.1", "127.0.0.1", False),
        ("192.168.7.2", "192.168.1.5", False),
        ("11.0.0.1", "192.168.1.5", True),
        ("11.0.0.1", "11.0.0.5", False),
        ("2600:1::1", "2600:1::5", False),
        ("2600:2::1", "2600:1::5", True),
    ],
)
def test_a_broker_is_off_site_if_its_address_is_public_and_on_another_network(broker_address, local_address, off_site):
    assert is_off_site(Traffic(broker_address=broker_address, local_address=local_address)) == off_site


def test_input_and_results_on_a_broker_that_is_off_site_are_charged_to_the_budget(site, broker, probe):
    off_site = patched("import gateway.policy.account as a\na.is_off_site = lambda _: True")
    tables = f'[uplink]\nbudget = "200kB/hour"\n{DOOR}offload = false'
    site.gateway(broker, tables, launcher=off_site, environment=early_in_a_billing_period(site.folder))
    probe.online()
    probe.send("cameras/front/frame", noise(300_000))
    wait_for(lambda: "[broker] is not on site" in probe.alarm("budget"))
    assert probe.status()["budget"]["spent_bytes"] > 300_000


def test_a_budget_too_small_for_the_keepalives_says_so(site, broker, probe):
    site.gateway(broker, f'[uplink]\nbudget = "100kB/day"\n{DOOR}', environment=early_in_a_billing_period(site.folder))
    assert "keepalives and status alone" in probe.alarm("budget")


def test_a_forwarded_result_takes_an_ordinary_samples_place_in_a_full_outbox(site, broker, probe, cloud):
    link, cloud_probe = site.link(cloud), site.probe(cloud)
    link.cut(stay_down=True)
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n[outbox]\nmax_samples = 1\n{DOOR}forward = "blue"')
    probe.online()
    probe.send(FRAMES, GREY, id="ordinary")
    probe.result(id="ordinary")
    probe.send(FRAMES, frame("blue"), id="wanted")
    assert probe.result(id="ordinary", final=True)["reason"] == "outbox_full"
    link.restore()
    assert wait_for(lambda: cloud_probe.json_on(FORWARDED))[0]["id"] == "wanted"


def test_a_forwarded_result_does_not_wait_behind_a_backlog(site, broker, probe, cloud):
    link, cloud_probe = site.link(cloud, bytes_per_s=20_000), site.probe(cloud)
    link.cut(stay_down=True)
    ScriptedWorker(site, cloud, lambda token: [reply(token, (0, 9, 0))])
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{DOOR}forward = "blue"')
    probe.online()
    for _ in range(40):
        probe.send(FRAMES, noise(10_000))
    wait_for(lambda: len(probe.results()) == 40)
    link.restore()
    wait_for(lambda: cloud_probe.on("offramp/cloud/#"))
    probe.send(FRAMES, frame("blue"))
    wait_for(lambda: cloud_probe.on(FORWARDED))
    assert len(cloud_probe.on("offramp/cloud/#")) < 20


def test_a_forwarded_result_that_the_broker_refuses_goes_once_it_is_allowed(site, broker, probe):
    acl = site.folder / "acl"
    acl.write_text("topic read #\n")
    cloud = site.broker(f"allow_anonymous true\nacl_file {acl}")
    cloud_probe = site.probe(cloud)
    site.gateway(broker, f'[uplink]\nurl = "{cloud.url}"\n{DOOR}forward = "blue"')
    probe.online()
    probe.send(FRAMES, frame("blue"))
    assert "Not authorized" in probe.alarm("forward")
    acl.write_text("topic readwrite #\n")
    cloud.child.send_signal(signal.SIGHUP)
    wait_for(lambda: cloud_probe.on(FORWARDED))


@pytest.mark.parametrize(
    ("setting", "reason"), [("offload = false", "offload_off"), ("region = [0, 0, 0.5, 1]", "other_region")]
)
def test_a_backlog_does_not_leave_once_the_settings_forbid_it(site, broker, probe, cloud, setting, reason):
    link, cloud_probe = site.link(cloud), site.probe(cloud)
    link.cut(stay_down=True)
    tables = f'[uplink]\nurl = "{link.url}"\n{DOOR}forward = "blue"\nforward_sample = true\n'
    gateway = site.gateway(broker, tables)
    probe.online()
    probe.send(FRAMES, GREY, id="unsure"), probe.send(FRAMES, frame("blue"))
    wait_for(lambda: probe.status()["outbox"] == 2)
    gateway.stop()
    link.restore()
    site.gateway(broker, tables.replace("true", str(reason != "offload_off").lower()) + setting)
    assert probe.result(id="unsure", final=True)["reason"] == reason
    assert "sample" not in wait_for(lambda: cloud_probe.json_on(FORWARDED))[0]
    assert not cloud_probe.on("offramp/cloud/#")


def test_an_important_sample_keeps_its_place_when_it_joins_the_backlog():
    queue = CloudQueue()
    for key in ("old", "important", "new"):
        queue.put(Row(key, "door", "", None, 1, b"", b"", b"", 1, late=key == "old", important=key == "important"))
    queue.demote(born_before_s=1)
    assert [queue.take(0).key for _ in range(3)] == ["important", "old", "new"]


def test_an_audit_is_refitted_to_a_packet_limit_that_the_broker_does_not_state(site, broker, probe, cloud):
    ScriptedWorker(site, cloud)
    aws = AwsIot(site, cloud)
    site.gateway(broker, f'[uplink]\nurl = "{aws.url}"\n' + DOOR.replace("audit = 0", "audit = 1").replace("0.5", "0"))
    wait_for(lambda: probe.status().get("link", {}).get("quality") == "good")
    probe.send(FRAMES, noise(200_000))
    wait_for(lambda: door(probe)["audits"]["count"])
