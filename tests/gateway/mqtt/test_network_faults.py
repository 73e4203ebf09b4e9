"""Brokers and links that fail, against real processes."""

import itertools

import pytest

from rig.models import DOOR, GREY, frame
from rig.site import patched, wait_for
from rig.standins import Listener, ScriptedWorker, noise, reply

pytestmark = pytest.mark.usefixtures("bundles")

CAMERA = "cameras/front/frame"
CONNACK = b"\x20\x03\x00\x00\x00"


def uplink(link, settings=""):
    return f'[uplink]\nurl = "{link.url}"\n{settings}\n{DOOR}'


def test_it_boots_with_both_brokers_down_and_outlives_a_restart_of_each(site):
    local, cloud = site.recommended_broker(), site.broker()
    local.stop(), cloud.stop()
    gateway = site.gateway(local, uplink(cloud))
    wait_for(lambda: "event=ready" in gateway.output() and "alarm=uplink" in gateway.output())
    local.start()
    probe = site.probe(local)
    probe.online()
    wait_for(lambda: "input door" not in probe.status()["alarms"])
    probe.send(CAMERA, GREY, id="before")
    probe.result(id="before")
    local.stop(), local.start(), cloud.start()
    site.probe(local).send(CAMERA, GREY, id="after").wait_for_publish()
    probe = site.probe(local)
    ScriptedWorker(site, cloud)
    assert [probe.result(id=id, final=True)["decided_by"] for id in ("before", "after")] == ["cloud", "cloud"]


def test_listeners_that_are_no_brokers_hold_nothing_up(site, broker, probe):
    impostors = {
        "did not answer": Listener(site),
        "did not answer a subscription": Listener(site, CONNACK),
        "closed the connection": Listener(site, CONNACK, hang_up=True),
        "not MQTT": Listener(site, b"\x30\xff\xff\xff\xff\xff"),
    }
    link = site.link(impostors["did not answer"])
    impatient = "import gateway.mqtt.client as c; c.CONNECT_TIMEOUT_S = 1; c.LONGEST_RETRY_S = 0.2"
    gateway = site.gateway(broker, uplink(link, "keepalive_s = 2"), launcher=patched(impatient))
    probe.online()
    ScriptedWorker(site, broker)
    probe.send(CAMERA, GREY, id="waits")
    for problem, impostor in impostors.items():
        link.target_port = impostor.port
        wait_for(lambda problem=problem: problem in gateway.output())
        probe.send(CAMERA, frame("red"), id=problem)
        probe.result(id=problem)
    link.target_port = broker.port
    assert probe.result(id="waits", final=True)["decided_by"] == "cloud"


def test_an_idle_input_that_dies_silently_is_replaced(site, broker, probe):
    link = site.link(broker)
    site.gateway(link, f"keepalive_s = 1\n{DOOR}")
    probe.online()
    link.drop(), link.restore()
    probe.send(CAMERA, frame("red"), id="after")
    assert probe.result(id="after")


def test_an_uplink_that_dies_silently_while_the_backlog_drains_loses_nothing(site, probe, broker):
    cloud = site.broker()
    link = site.link(cloud, bytes_per_s=20_000)
    site.gateway(broker, uplink(link, "keepalive_s = 1"))
    probe.online()
    for n in range(300):
        probe.send(CAMERA, GREY, id=str(n))
    probe.result(id="299")
    requests = itertools.count(1)

    def answer(token):
        if next(requests) == 30:
            link.drop(), link.restore()
            link.bytes_per_s = None
        return [reply(token)]

    ScriptedWorker(site, cloud, answer)
    wait_for(lambda: len(probe.finals()) == 300)
    assert {result["decided_by"] for result in probe.finals().values()} == {"cloud"}


def test_1500_samples_outlast_a_cloud_outage_on_a_default_mosquitto(site, broker):
    probe, results = site.probe(broker, "offramp/gateway/gw/status"), site.probe(broker, "offramp/gateway/gw/result/#")
    site.gateway(broker, DOOR)
    probe.online()
    for hundred in range(15):
        for n in range(100):
            probe.send(CAMERA, GREY, id=f"{hundred}-{n}")
        wait_for(lambda hundred=hundred: len(results.messages) >= 100 * (hundred + 1))
    site.worker(broker, ["large.bundle"])
    wait_for(lambda: len(results.messages) >= 3000, 60)
    assert [result["decided_by"] for result in results.finals().values()] == ["cloud"] * 1500


@pytest.mark.parametrize("limit", ["max_packet_size 60000", "message_size_limit 60000"])
def test_a_sample_too_large_for_the_uplink_blocks_none_behind_it(site, broker, probe, limit):
    cloud = site.broker(f"allow_anonymous true\n{limit}")
    ScriptedWorker(site, cloud)
    site.gateway(broker, uplink(cloud))
    probe.online()
    probe.send(CAMERA, noise(100_000), id="large")
    for n in range(10):
        probe.send(CAMERA, GREY, id=str(n))
    wait_for(lambda: len(probe.finals()) == 11)
    assert {result["decided_by"] for result in probe.finals().values()} == {"cloud"}


def test_transfers_longer_than_two_keepalives_finish_on_their_first_connections(site, broker, probe):
    links = down, up, to_worker = [site.link(each, bytes_per_s=40_000) for each in (broker, *[site.broker()] * 2)]
    site.worker(to_worker, ["large.bundle"], tables="keepalive_s = 3")
    site.gateway(down, f"keepalive_s = 3\n{uplink(up, 'keepalive_s = 3')}")
    probe.online()
    wait_for(lambda: to_worker.bytes["down"] and probe.status()["link"]["quality"] == "good")
    before = [link.connections for link in links]
    probe.send(CAMERA, noise(250_000))
    assert probe.result(final=True)["decided_by"] == "cloud"
    assert [link.connections for link in links] == before


def test_a_link_that_keeps_breaking_is_not_blamed_on_a_result(site, broker, probe):
    link = site.link(broker)
    hasty = "import gateway.mqtt.client as c; c.LONGEST_RETRY_S = 0.2"
    site.gateway(link, DOOR, launcher=patched(hasty))
    probe.online()
    link.delay_s, link.lifetime_s = 0.1, 0.55  # time for CONNECT and a ping, and never for the PUBACK
    link.cut()
    probe.send(CAMERA, frame("red"), id="kept")
    wait_for(lambda: link.connections > 24)
    link.delay_s, link.lifetime_s = 0, None
    probe.send(CAMERA, frame("red"), id="next")
    probe.result(id="next"), probe.result(id="kept")
    assert wait_for(lambda: probe.status().get("online") and probe.status())["refused_by_broker"] == 0


def test_two_gateways_with_one_id_say_so(site, broker, probe):
    first = site.gateway(broker, DOOR)
    twin = (site.folder / "gw.toml").read_text().replace("state-gw", "state-twin")
    second = site.start("run", twin, "twin")
    wait_for(lambda: "give each its own `id`" in first.output() + second.output())
    second.stop()
    probe.send(CAMERA, frame("red"), id="after")
    assert probe.result(id="after")


def test_a_generated_id_outlasts_a_kill_before_the_acknowledgement(site, broker, probe):
    never_commits = "import time, gateway.offload.database as d; d.Database.insert = lambda *_: time.sleep(60)"
    gateway = site.gateway(broker, DOOR, launcher=patched(never_commits))
    probe.online()
    probe.send(CAMERA, GREY)
    provisional = probe.result(final=False)
    gateway.kill()
    ScriptedWorker(site, broker)
    site.gateway(broker, DOOR)
    assert probe.result(final=True)["id"] == provisional["id"]
