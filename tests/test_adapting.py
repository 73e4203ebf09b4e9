"""Battery, link, budget, audits and forwarding, through real processes and real brokers."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.models import DOOR, GREY, frame, planned_bundle
from tests.rig import wait_for

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"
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
    link.bytes_per_s = None
    wait_for(lambda: len(probe.results(final=True)) == 17)
    assert probe.results(reason="link", decided_by="edge")
    assert probe.results(late=True, decided_by="cloud")


def test_the_budget_is_not_passed_across_a_kill(site, broker, probe, cloud):
    link, large = site.link(cloud), noisy_grey(60)
    site.worker(cloud, ["large.bundle"])
    # Every sample is important, so only the hard limit holds them back.
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\nbudget = "200kB/hour"\n{DOOR}important = "blue"')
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
