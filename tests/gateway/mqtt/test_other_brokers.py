"""Brokers that differ from Mosquitto: a real NATS, and stand-ins for what RabbitMQ, aedes and AWS IoT do."""

import json
from fnmatch import fnmatchcase

import pytest

from offramp.broker import find_brokers, tool_id
from rig.fleet import TRUSTING, Operator, threshold
from rig.models import DOOR, GREY, colour_bundle, frame
from rig.nats import Nats
from rig.site import ROOT, offramp, wait_for
from rig.standins import AwsIot, OldBroker

pytestmark = pytest.mark.usefixtures("bundles")

CAMERA = "cameras/front/frame"


def without_sharing(site):
    """Its CONNACK says that it has no shared subscriptions, as RabbitMQ's does."""
    link = site.link(site.broker())
    link.replace_down = (b"\x22\x00\x0a\x21\x00\x14", b"\x2a\x00\x24\x01\x25\x01")
    return link


@pytest.mark.parametrize(
    ("start", "setting", "dot"),
    [
        (Nats, "", "%2E"),
        (Nats, 'protocol = "3.1.1"\n', "%2E"),
        (without_sharing, "", "%2E"),
        (lambda site: site.broker(), "", "."),
        (lambda site: site.broker(), 'protocol = "3.1.1"\n', "."),
    ],
    ids=["NATS", "NATS on 3.1.1", "like RabbitMQ", "Mosquitto", "Mosquitto on 3.1.1"],
)
def test_ids_and_model_names_may_have_dots(site, start, setting, dot):
    broker = start(site)
    probe = site.probe(broker)
    colour_bundle("large.in1k").save(site.folder / "dotted.bundle")
    site.worker(broker, ["dotted.bundle"], id="w.example", tables=setting)
    gateway = site.gateway(broker, setting + DOOR.replace('"large"', '"large.in1k"'), id="gw.1")
    probe.online(f"gw{dot}1"), probe.online(f"w{dot}example", "worker")
    probe.send(CAMERA, GREY)
    assert probe.result(final=True)["decided_by"] == "cloud"
    assert probe.on(f"offramp/cloud/large{dot}in1k/request/gw{dot}1")
    gateway.kill()
    wait_for(lambda: not probe.status(f"gw{dot}1")["online"])  # its will


def test_a_push_reaches_a_gateway_with_a_dot_in_its_id_on_nats(site):
    broker = Nats(site)
    operator = Operator(site, broker, site.probe(broker))
    site.worker(broker, ["large.bundle"]), site.gateway(broker, DOOR + TRUSTING, id="gw.1")
    operator.probe.online("gw%2E1"), operator.probe.online("w", "worker")
    pushed = operator.push(threshold(0.2), "--to", "gw.1")
    assert pushed.returncode == 0, pushed.stdout + pushed.stderr


def test_workers_on_mosquitto_still_share_requests(site, broker, probe):
    for id, setting in (("a", ""), ("b", 'protocol = "3.1.1"')):
        site.worker(broker, ["large.bundle"], id=id, tables=setting)
    site.gateway(broker, DOOR)
    probe.online(), probe.online("a", "worker"), probe.online("b", "worker")
    for n in range(10):
        probe.send(CAMERA, GREY, id=str(n))
    wait_for(lambda: len(probe.finals()) == 10)
    wait_for(lambda: all(0 < probe.status(id, "worker")["answered"] < 10 for id in "ab"))


def test_input_that_was_queued_with_its_retain_flag_is_classified_once(site):
    broker, red = site.broker(), frame("red")
    probe, aedes = site.probe(broker), OldBroker(site, broker)
    gateway = site.gateway(aedes, DOOR)
    probe.online()
    gateway.stop()
    [probe.send(CAMERA, red, retain=True) for _ in range(50)][-1].wait_for_publish()
    length = 2 + len(CAMERA) + 2 + len(red)
    header = bytes([length & 0x7F | 0x80, length >> 7, 0, len(CAMERA)])
    aedes.replace_down = (b"\x32" + header, b"\x33" + header)
    gateway.start()
    wait_for(lambda: len(probe.results(label="red")) >= 50 and probe.status()["online"])
    probe.send(CAMERA, frame("blue"))
    probe.result(label="blue")
    assert len(probe.results(label="red")) == 50


def test_a_push_keeps_to_one_retained_message_a_second_on_each_topic(site, broker, probe):
    aws, rate = AwsIot(site, broker), "max_publish_rate = 90\n"
    operator = Operator(site, aws, probe)
    site.worker(broker, ["large.bundle"])
    operator.gateway(rate + DOOR + TRUSTING)
    (site.folder / "operator.toml").write_text(f'[broker]\nurl = "{aws.url}"\n{rate}')
    (site.folder / "change.toml").write_text(threshold(0.2))
    options = "--key", operator.key, "-c", site.folder / "operator.toml", "--to", "gw", "--trial", 0
    pushed = offramp("fleet", "push", site.folder / "change.toml", *options)
    assert pushed.returncode == 0, pushed.stdout + pushed.stderr
    assert aws.retained_too_soon == []


def test_the_operators_policy_for_aws_admits_its_client_id():
    policy = json.loads((ROOT / "config/aws-iot/operator-policy.json").read_text())
    (allowed,) = (each["Resource"] for each in policy["Statement"] if each["Action"] == "iot:Connect")
    client_id = tool_id(find_brokers(None, ROOT / "config/aws-iot/operator.toml").uplink)
    assert any(fnmatchcase(f"arn:aws:iot:REGION:ACCOUNT:client/{client_id}", pattern) for pattern in allowed)
