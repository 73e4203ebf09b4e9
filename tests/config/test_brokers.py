"""The examples in config/, brokers that refuse things, and what `check` says of them."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from gateway.settings.daemon import GatewaySettings
from gateway.settings.load import load_settings
from rig.models import DOOR, GREY, frame
from rig.site import OFFRAMP, ROOT, offramp, patched, wait_for
from rig.standins import AwsIot, OldBroker, ScriptedWorker, noise

pytestmark = pytest.mark.usefixtures("bundles")

CAMERA = "cameras/front/frame"


@pytest.fixture
def guarded(site):
    """A broker on the example's settings and ACL. Each password is "secret", and the user "all" may do anything."""
    users = ("gw-1", "gw-2", "camera", "worker", "operator", "all")
    (site.folder / "passwords").write_text("".join(f"{user}:secret\n" for user in users))
    subprocess.run(["mosquitto_passwd", "-U", site.folder / "passwords"], check=True, capture_output=True)
    shutil.copy(ROOT / "config/acl", site.folder)
    with (site.folder / "acl").open("a") as acl:
        acl.write("user all\ntopic readwrite #\n")
    return site.recommended_broker(logins=True)


def login(user):
    return f'username = "{user}"\npassword = "secret"\n'


def test_the_example_acl_lets_the_whole_job_through_and_check_finds_no_fault(site, guarded):
    operator = site.probe(guarded, login=("operator", "secret"))
    site.worker(guarded, ["large.bundle"], tables=login("worker"))
    site.gateway(guarded, f'{login("gw-1")}{DOOR}forward = ["blue"]', id="gw-1")
    operator.online("gw-1"), operator.online("w", "worker")
    camera = site.probe(guarded, login=("camera", "secret"))
    camera.send(CAMERA, GREY), camera.send(CAMERA, b"no frame")
    assert operator.result(final=True)["decided_by"] == "cloud"
    wait_for(lambda: operator.errors() and operator.on("offramp/gateway/gw-1/forward/door"))
    checked = offramp("check", "-c", site.folder / "gw-1.toml")
    assert {line.split()[0] for line in checked.stdout.splitlines()} == {"ok"}, checked.stdout
    wait_for(lambda: not operator.status("gw-1")["alarms"])


def test_the_example_acl_confines_a_gateway_to_its_own_topics(site, guarded):
    everyone, other = (site.probe(guarded, "#", login=(user, "secret")) for user in ("all", "gw-2"))
    own = ["result/door", "error/door", "status", "device/a", "forward/door"]
    own += ["event/door", "alert/door", "picture/door/gate"]
    writes = ["offramp/cloud/large/request/{}", *(f"offramp/gateway/{{}}/{topic}" for topic in own)]
    reads = ["offramp/gateway/{}/reply", "offramp/fleet/gateway/{}", "offramp/fleet/canary/{}"]
    common = ["offramp/fleet/all", "offramp/fleet/group/north", "offramp/fleet/bundle/0/0", "offramp/fleet/call"]
    topics = [CAMERA, *common, *(topic.format(id) for topic in writes + reads for id in ("gw-1", "gw-2"))]
    for client, payload in ((other, b"other"), (everyone, b"everyone")):
        [client.send(topic, payload) for topic in topics][-1].wait_for_publish()
    for client in (everyone, other):
        wait_for(lambda c=client: any((m.topic, m.payload) == (topics[-1], b"everyone") for m in c.on("#")))
    assert {m.topic for m in everyone.messages if m.payload == b"other"} == {topic.format("gw-2") for topic in writes}
    assert {m.topic for m in other.messages} == {*common, *(topic.format("gw-2") for topic in reads)}


def test_the_example_settings_keep_a_burst_through_a_restart_of_gateway_and_broker(site):
    broker = site.recommended_broker()
    gateway, probe = site.gateway(broker, DOOR), site.probe(broker)
    probe.online()
    gateway.stop()
    [probe.send(CAMERA, red, id=str(n)) for n, red in enumerate([frame("red")] * 3000)][-1].wait_for_publish()
    broker.stop(), broker.start()
    probe = site.probe(broker, "offramp/gateway/gw/result/door")
    gateway.start()
    wait_for(lambda: len(probe.messages) >= 3000)
    assert len(probe.finals()) == 3000


def test_check_warns_of_a_short_queue_and_a_low_packet_limit(site):
    broker = site.broker("allow_anonymous true\nmax_packet_size 500000")
    (site.folder / "gw.toml").write_text(f'id = "gw"\n[broker]\nurl = "{broker.url}"\n{DOOR}offload = false')
    checked = offramp("check", "-c", site.folder / "gw.toml")
    assert checked.returncode == 0
    assert "of 1200 messages for an absent client and dropped the rest" in checked.stdout
    assert "no message over 500000 bytes" in checked.stdout


def test_refused_requests_wait_for_a_corrected_acl_and_refused_results_are_counted(site):
    allowed = "topic read #\ntopic write cameras/#\ntopic write offramp/gateway/+/status\n"
    (acl := site.folder / "acl").write_text(f"{allowed}topic write offramp/gateway/+/result/#\n")
    broker = site.broker(f"allow_anonymous true\nacl_file {acl}")
    probe = site.probe(broker)
    ScriptedWorker(site, broker)
    site.gateway(broker, DOOR)
    probe.online()
    probe.send(CAMERA, b"its error is refused")
    for n in range(50):
        probe.send(CAMERA, GREY, id=str(n))
    assert "Not authorized" in probe.alarm("requests")
    wait_for(lambda: (probe.status()["outbox"], probe.status()["refused_by_broker"]) == (50, 1))
    acl.write_text("topic readwrite #\n")
    broker.child.send_signal(signal.SIGHUP)
    wait_for(lambda: len(probe.finals()) == 50)
    assert {result["decided_by"] for result in probe.finals().values()} == {"cloud"}


def test_a_refused_subscription_is_shown_and_tried_again(site, broker, probe):
    link = site.link(broker)
    # Mosquitto's ACL file grants every subscription; other brokers answer with this code.
    link.replace_down = (b"\x90\x04\x00\x01\x00\x01", b"\x90\x04\x00\x01\x00\x87")
    hasty = patched("import gateway.mqtt.client as c; c.RESUBSCRIBE_EVERY_S = 2")
    gateway = site.gateway(link, DOOR, launcher=hasty)
    wait_for(lambda: re.search(r'alarm="input door".*refused a subscription to cameras/\+/frame', gateway.output()))
    wait_for(lambda: not probe.status()["alarms"])
    probe.send(CAMERA, frame("red"))
    assert probe.result()["label"] == "red"


def test_the_aws_example_stays_within_awss_limits(site, broker, probe):
    example = load_settings(ROOT / "config/aws-iot/gateway.toml", GatewaySettings).uplink
    limits = f"max_packet_bytes = {example.max_packet_bytes}\nmax_publish_rate = {example.max_publish_rate}\n"
    aws = AwsIot(site, site.broker())
    site.worker(aws, ["large.bundle"], tables=limits)
    site.gateway(broker, f'[uplink]\nurl = "{aws.url}"\n{limits}{DOOR}')
    probe.online()
    began_s = time.monotonic()
    for n in range(250):
        probe.send(CAMERA, GREY if n else noise(400_000), id=str(n))
    wait_for(lambda: len(probe.finals()) == 250)
    assert time.monotonic() - began_s >= 249 / example.max_publish_rate  # time spent idle allows no burst
    assert {result["decided_by"] for result in probe.finals().values()} == {"cloud"}
    assert (aws.hang_ups, aws.discarded) == (0, 0)


def test_a_size_limit_that_the_broker_does_not_state_is_learnt(site, broker, probe):
    cloud = site.broker()
    aws = AwsIot(site, cloud)
    ScriptedWorker(site, cloud)
    site.gateway(broker, f'[uplink]\nurl = "{aws.url}"\n{DOOR}')
    probe.online()
    hang_ups = []
    for id in ("first", "second"):
        probe.send(CAMERA, noise(200_000), id=id)
        assert probe.result(id=id, final=True)["decided_by"] == "cloud"
        hang_ups.append(aws.hang_ups)
    assert hang_ups[0] == hang_ups[1] > 0


def test_daemons_and_commands_fall_back_where_a_broker_refuses_mqtt_5(site):
    broker = site.recommended_broker()
    probe, old = site.probe(broker), OldBroker(site, broker)
    site.worker(old, ["large.bundle"]), site.gateway(old, DOOR)
    probe.online(), probe.online("w", "worker")
    checked = offramp("check", "-c", site.folder / "gw.toml")
    assert {line.split()[0] for line in checked.stdout.splitlines()} == {"ok"}, checked.stdout
    (site.folder / "grey.png").write_bytes(GREY)
    assert offramp("replay", site.folder / "grey.png", "--topic", CAMERA, "--broker", old.url).returncode == 0
    assert probe.result(final=True)["decided_by"] == "cloud"


def test_replay_and_check_say_that_the_acl_refuses_their_messages(site, guarded):
    (site.folder / "grey.png").write_bytes(GREY)
    (config := site.folder / "gw.toml").write_text(f'id = "gw"\n[broker]\nurl = "{guarded.url}"\n{login("gw-1")}{DOOR}')
    replay = offramp("replay", site.folder / "grey.png", "--topic", CAMERA, "-c", config)
    assert (replay.returncode, replay.stderr) == (1, f"the broker refused a message to {CAMERA}: Not authorized\n")
    assert "refused a message to offramp/cloud/large/request/gw" in offramp("check", "-c", config).stdout


def test_replay_says_in_one_line_why_the_broker_hung_up(site):
    broker = site.broker("allow_anonymous true\nmax_packet_size 5000")
    (site.folder / "large.png").write_bytes(noise(9000))
    command = [*OFFRAMP, "replay", site.folder / "large.png"]
    replay = subprocess.run([*command, "--topic", CAMERA, "--broker", broker.url], capture_output=True, check=False)
    (line,) = replay.stderr.splitlines()
    assert b"the broker ended the connection" in line


def test_replay_keeps_to_the_brokers_rate_and_takes_any_file_name(site, broker):
    probe = site.probe(broker, CAMERA)
    (data := site.folder / "data").mkdir()
    for number in range(12):
        (data / os.fsdecode(b"caf\xe9-%d.png" % number)).write_bytes(GREY)
    aws = AwsIot(site, broker, publishes_per_s=5)
    (site.folder / "aws.toml").write_text(f'[broker]\nurl = "{aws.url}"\nmax_publish_rate = 4')
    assert offramp("replay", data, "--topic", CAMERA, "-c", site.folder / "aws.toml").returncode == 0
    wait_for(lambda: len(probe.messages) == 12)


def test_the_example_broker_asks_for_passwords():
    assert "allow_anonymous false" in (ROOT / "config/mosquitto.conf").read_text().splitlines()


@pytest.mark.parametrize("qos", [0, 1])
def test_replay_delivers_large_frames_with_their_ids(site, qos):
    broker = site.recommended_broker()
    probe = site.probe(broker, CAMERA)
    (data := site.folder / "data").mkdir()
    (data / "large.png").write_bytes(noise(2_500_000)), (data / "small.png").write_bytes(GREY)
    assert offramp("replay", data, "--topic", CAMERA, "--qos", qos, "--broker", broker.url).returncode == 0
    wait_for(lambda: len(probe.messages) == 2)
    sent = {(message.qos, dict(message.properties.UserProperty)["id"]) for message in probe.messages}
    assert sent == {(qos, "large.png"), (qos, "small.png")}
