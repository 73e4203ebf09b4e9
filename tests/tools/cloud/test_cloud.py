"""`offramp cloud`, with the real broker on the files that it writes."""

import json
import shutil
import stat

import paho.mqtt.client as mqtt
import pytest
import tomli

from gateway.errors import UsageError
from offramp.cloud.gateways import enrol, revoke
from offramp.cloud.server import init
from rig.hub import Cloud, alert, status, succeed
from rig.models import DOOR, GREY
from rig.site import listening, patched, wait_for


@pytest.fixture
def cloud(site):
    return Cloud(site, name="a cloud")


def is_admitted(cloud, login=(), tls=True):
    client, answers = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), []
    client.on_connect = client.on_disconnect = lambda *_: answers.append(client.is_connected())
    if login:
        client.username_pw_set(*login)
    if tls:
        client.tls_set(str(cloud.folder / "ca.crt"))
    client.connect("127.0.0.1", cloud.port)
    wait_for(lambda: client.loop(0.01) or answers)
    client.disconnect()
    return any(answers)


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def test_a_running_broker_takes_a_new_login_and_drops_a_revoked_one(cloud):
    cloud.enrol("stolen"), cloud.enrol("other")
    stolen = cloud.login("stolen")
    wait_for(lambda: is_admitted(cloud, stolen))
    assert not is_admitted(cloud)
    assert not is_admitted(cloud, stolen, tls=False)
    assert not is_admitted(cloud, ("other", stolen[1]))
    thief, other = cloud.probe("stolen"), cloud.probe("other")
    topic, online = status("stolen")
    thief.send(topic, online, retain=True).wait_for_publish()

    assert "disconnects it now" in succeed("cloud", "revoke", cloud.folder, "stolen")
    wait_for(lambda: not thief.client.is_connected())
    assert not is_admitted(cloud, stolen)
    assert other.client.is_connected()
    operator = cloud.probe("operator", topic)
    assert json.loads(wait_for(lambda: operator.messages)[0].payload) == {"online": False, "id": "stolen"}

    cloud.enrol("stolen")  # into the folder that still has the stolen password
    wait_for(lambda: is_admitted(cloud, cloud.login("stolen")))
    assert not is_admitted(cloud, stolen)


def test_alerts_wait_for_a_hub_that_is_down_through_a_restart_of_the_broker_and_an_enrolment(cloud):
    cloud.enrol("gw")
    hub = cloud.hub()
    hub.process.stop(), cloud.broker.stop(), cloud.broker.start()
    wait_for(lambda: listening(cloud.port) and is_admitted(cloud, cloud.login("gw")))
    cloud.probe("gw").send(*alert(1, label="before")).wait_for_publish()
    cloud.enrol("new")
    wait_for(lambda: is_admitted(cloud, cloud.login("new")))
    cloud.probe("gw").send(*alert(2, label="after")).wait_for_publish()
    hub.restart()
    cloud.probe("gw").send(*alert(3, label="last"))
    wait_for(lambda: hub.alerts("label=last"))
    assert [text.split()[0] for text in hub.alerts()] == ["last", "after", "before"]


def test_no_login_reads_or_writes_what_is_not_its_own(cloud):
    with (cloud.folder / "broker/acl").open("a") as acl:
        acl.write("user all\ntopic readwrite #\n")
    enrol(cloud.folder, "gw-2", ["east"], cloud.site.folder / "gw-2")
    moved = cloud.site.folder / "gw-2/gateway.toml"
    moved.write_text(moved.read_text().replace('["east"]', '"north"'))
    for id, groups in (("gw-1", ["north", "south"]), ("gw-2", []), ("all", [])):
        enrol(cloud.folder, id, groups, cloud.site.folder / id)
    wait_for(lambda: is_admitted(cloud, cloud.login("all")))

    def of(id, *topics):
        return {f"offramp/{topic}".format(id) for topic in topics}

    own = ("gateway/{}/status", "gateway/{}/alert/yard", "gateway/{}/reply")
    request, pushes, copy = "cloud/large/request/{}", ("fleet/gateway/{}", "fleet/canary/{}"), "worker/w/sample/{}"
    common = of("", "fleet/all", "fleet/group/north", "fleet/bundle/0/0", "fleet/call")
    other_groups = of("", "fleet/group/south", "fleet/group/east")
    topics = sorted(common.union(other_groups, *(of(id, *own, request, *pushes, copy) for id in ("gw-1", "gw-2"))))
    clients = {user: cloud.probe(user, "#") for user in ("gw-2", "hub", "all")}
    for user, client in clients.items():
        [client.send(topic, user) for topic in topics][-1].wait_for_publish()
    clients["all"].send("offramp/fleet/call", "last")
    for client in clients.values():
        wait_for(lambda client=client: any(message.payload == b"last" for message in client.messages))

    def written_by(user):
        return {message.topic for message in clients["all"].messages if message.payload == user.encode()}

    assert written_by("gw-2") == of("gw-2", *own, request)
    assert {message.topic for message in clients["gw-2"].messages} == common | of("gw-2", *own, *pushes)
    assert written_by("hub") == {"offramp/fleet/call"}
    assert not clients["hub"].on("offramp/cloud/#")


def test_running_either_command_again_destroys_nothing_and_secrets_are_private(tmp_path):
    cloud, gateway = tmp_path / "cloud", tmp_path / "gate"
    init("Fleet.Example.org", 9000, cloud, None), enrol(cloud, "gate", ["north"], gateway)
    for path in (cloud / "hub.toml", gateway / "gateway.toml"):
        path.write_text(path.read_text() + "# edited\n")
    secrets = [*tmp_path.glob("*/secrets/*"), *cloud.glob("broker/*.key"), cloud / "broker/passwords"]
    for path in (*secrets, cloud / "fleet.key", cloud / "operator.toml"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600, path
    assert not any(b"PRIVATE KEY" in content for content in contents(gateway).values())
    (cloud / "fleet.key").unlink()  # moved to the operator's computer
    before = contents(cloud, gateway)

    assert init("fleet.example.org", None, cloud, 7) == "mqtts://fleet.example.org:9000"
    enrol(cloud, "gate", [], gateway)
    refused = {
        "is set up for fleet.example.org:9000": lambda: init("other.example.org", None, cloud, None),
        "enrolled already": lambda: enrol(cloud, "gate", [], tmp_path / "second"),
        "not written for yard": lambda: enrol(cloud, "yard", [], gateway),
        "edit `groups`": lambda: enrol(cloud, "gate", ["south"], gateway),
        "never be copied": lambda: enrol(cloud, "yard", [], cloud),
        "server's own logins": lambda: enrol(cloud, "worker", [], tmp_path / "second"),
        '"offramp" is one of': lambda: enrol(cloud, "offramp", [], tmp_path / "second"),
        "must be a name": lambda: enrol(cloud, "a:b\nworker", [], tmp_path / "second"),
        "has no login": lambda: revoke(cloud, "gates"),
        "no mosquitto.conf": lambda: enrol(gateway, "yard", [], tmp_path / "second"),
        "no scheme or port": lambda: init("mqtts://example.org", None, tmp_path / "second", None),
    }
    for words, command in refused.items():
        with pytest.raises(UsageError, match=words):
            command()
    assert contents(tmp_path) == before

    shutil.move(cloud, tmp_path / "moved")
    with pytest.raises(UsageError, match="has moved"):
        init("fleet.example.org", None, tmp_path / "moved", None)


def test_client_ids_cannot_be_guessed_and_samples_are_kept_only_by_choice(tmp_path):
    """Whoever connects with another's client id disconnects it, and can drop the alerts that wait for it."""
    fleets = []
    for name, days in (("a", None), ("b", 7)):
        init("2001:db8::1", None, tmp_path / name, days), enrol(tmp_path / name, "gate", [], tmp_path / name / "gate")
        fleets.append({path.stem: tomli.loads(path.read_text()) for path in (tmp_path / name).rglob("*.toml")})
    a, b = fleets
    for name, table in (("hub", "broker"), ("worker", "broker"), ("gateway", "uplink")):
        assert a[name][table]["client_id"] != b[name][table]["client_id"]
        assert a[name][table]["url"] == "mqtts://[2001:db8::1]:8883"
    assert ("review" in a["hub"], b["hub"]["review"]["max_age_days"]) == (False, 7)


def test_an_enrolled_gateway_needs_no_broker_of_its_own_until_it_is_pushed_topics(site, cloud, broker, probe, bundles):
    config, operator = cloud.enrol("gw", "--group", "north"), cloud.probe("operator")
    assert "failed" not in succeed("check", "-c", config)
    moved = f"""import gateway.settings.daemon as d
class Moved(d.DefaultBroker):
    url: d.DefaultBroker.model_fields["url"].annotation = d.DefaultBroker(url="{broker.url}").url
d.DefaultBroker = Moved"""  # a test cannot have port 1883
    cloud.run("run", config, launcher=patched(moved))
    operator.online()
    assert (operator.status()["alarms"], operator.status()["pipelines"], probe.messages) == ({}, {}, [])

    (site.folder / "change.toml").write_text(DOOR.replace('cloud_model = "large"', "offload = false"))
    as_operator = "-c", cloud.folder / "operator.toml", "--key", cloud.folder / "fleet.key"
    succeed("fleet", "push", site.folder / "change.toml", *as_operator, "--group", "north", "--trial", 0)
    wait_for(lambda: probe.send("cameras/front/frame", GREY) and probe.results())
    assert not operator.results()
