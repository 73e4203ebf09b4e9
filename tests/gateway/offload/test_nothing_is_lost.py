"""Waiting samples and forwarded results reach their end, at a bounded cost."""

import signal
import sqlite3
from contextlib import closing

import pytest

from rig.models import DOOR, GREY, METER, frame, meter_bundle
from rig.site import early_in_a_billing_period, patched, wait_for
from rig.standins import ScriptedWorker, reply

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"
FORWARDED = "offramp/gateway/gw/forward/door"


def test_a_stored_sample_that_kills_the_process_as_it_is_encoded_ends_in_an_error(site, broker, probe):
    kills = f"""import os, gateway.model.route as r
payload = r.Route.payload
r.Route.payload = lambda self, data, *rest: os.kill(os.getpid(), 9) if data == {GREY} else payload(self, data, *rest)"""
    ScriptedWorker(site, broker)
    gateway = site.gateway(broker, DOOR, launcher=patched(kills))
    probe.online()
    probe.send(FRAMES, GREY, id="fatal"), probe.send(FRAMES, frame((131, 128, 128)), id="behind")
    while wait_for(lambda: probe.errors() or gateway.child.poll()) == -9:
        gateway.start()
    assert (probe.errors()[0]["id"], "crashed" in probe.errors()[0]["error"]) == ("fatal", True)
    assert probe.result(id="fatal", final=True)["reason"] == "crashes"
    assert probe.result(id="behind", final=True)["decided_by"] == "cloud"


def test_forwarded_results_wait_until_something_subscribes(site, broker, probe):
    cloud = site.broker()
    site.gateway(broker, f'[uplink]\nurl = "{cloud.url}"\n{DOOR}forward = "blue"')
    probe.online()
    for n in range(50):
        probe.send(FRAMES, frame("blue"), id=str(n))
    assert "nothing subscribes" in probe.alarm("forward")
    assert probe.status()["forwarded"] == 0
    consumer = site.probe(cloud, FORWARDED)
    wait_for(lambda: len({each["id"] for each in consumer.json_on(FORWARDED)}) == 50)
    wait_for(lambda: (probe.status()["forwarded"], probe.status()["alarms"]) == (50, {}))


def test_forwarded_results_may_use_all_that_the_budget_has_left_and_then_say_that_they_wait(site, broker, probe):
    cloud = site.broker()
    consumer = site.probe(cloud, FORWARDED)
    uplink = f'[uplink]\nurl = "{cloud.url}"\nbudget = "60kB/day"\n'  # less than is kept back for keepalives
    site.gateway(broker, f'{uplink}{DOOR}forward = "blue"', environment=early_in_a_billing_period(site.folder))
    probe.online()
    for _ in range(20):
        probe.send(FRAMES, frame("blue"))
    wait_for(lambda: len(consumer.messages) == 20)
    for _ in range(200):
        probe.send(FRAMES, frame("blue"))
    wait_for(lambda: "budget" in probe.status()["alarms"].get("forward", "") or "spent" in probe.alarm("budget"))
    assert probe.status()["not_forwarded"] == 0


def test_samples_that_wait_for_a_misspelt_cloud_model_follow_its_correction(site, broker, probe):
    site.worker(broker, ["large.bundle"])
    gateway = site.gateway(broker, "[uplink]\ntimeout_s = 1\n" + DOOR.replace('"large"', '"lrage"'))
    probe.online()
    for n in range(60):
        probe.send(FRAMES, GREY, id=str(n))
    probe.alarm("workers lrage")
    config = site.folder / "gw.toml"
    config.write_text(config.read_text().replace("lrage", "large"))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: len(probe.finals()) == 60)
    assert {result["model"].partition("@")[0] for result in probe.finals().values()} == {"large"}
    wait_for(lambda: not probe.status()["alarms"])


def test_a_worker_swapped_for_one_with_other_labels_costs_four_tries_and_its_alarm_clears(site, broker, probe):
    worker = ScriptedWorker(site, broker)
    gateway = site.gateway(broker, DOOR)
    probe.online()
    probe.send(FRAMES, GREY, id="good")
    probe.result(id="good", final=True)
    worker.answer, worker.tokens = lambda token: [reply(token, labels=("a", "b", "c"))], []
    for n in range(20):
        probe.send(FRAMES, GREY, id=str(n))
    wait_for(lambda: len(probe.results(reason="other_labels")) == 20)
    assert len(worker.tokens) == 4 * 20
    probe.alarm("cloud model large")
    config = site.folder / "gw.toml"
    config.write_text(config.read_text().replace('"large"', '"larger"'))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: not probe.status()["alarms"])


def test_pipelines_share_the_outbox_by_the_limits_in_force(site, broker, probe):
    meter_bundle().save(site.folder / "meter.bundle")
    gateway = site.gateway(broker, f"[outbox]\nmax_bytes = 1000000\nmax_samples = 1000000\n{DOOR}{METER}")
    probe.online()
    config = site.folder / "gw.toml"
    config.write_text(config.read_text().replace("max_samples = 1000000", "max_samples = 10"))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: "=reloaded" in gateway.output())
    probe.send(FRAMES, GREY, id="first")
    probe.result(id="first")
    for _ in range(9):
        probe.send("meters/a", "[1, 1, 1]")
    wait_for(lambda: probe.status()["outbox"] == 10)
    probe.send(FRAMES, GREY, id="second")
    assert probe.result(id="second")["final"] is False
    assert probe.result(reason="outbox_full")["topic"] == "meters/a"


def test_an_outbox_of_a_later_format_is_refused_by_name(site, broker):
    (site.folder / "state-gw").mkdir()
    with closing(sqlite3.connect(site.folder / "state-gw/outbox.db")) as db:
        db.execute("PRAGMA user_version = 99")
    gateway = site.gateway(broker, DOOR)
    assert gateway.child.wait(30) == 1
    assert "format 99" in gateway.output()
