"""Events, alerts and their pictures, through a real gateway and real brokers."""

import base64
import json
import signal
import time

import pytest

from rig.models import DOOR, GREY, METER, YARD, frame, meter_bundle, yard_bundle
from rig.packets import CLOUD, End, capture, port_bundle, udp
from rig.pictures import opened
from rig.site import offramp, patched, wait_for, wall_clock_from
from rig.standins import ScriptedWorker
from rig.video import crossing, jpeg, yard

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"
STATES = f'{DOOR}look = "changes"\nquiet_s = 0.3\nbackground = "green"\n'
ALERTS = "offramp/gateway/gw/alert/door"


def events(probe, **fields):
    return [each for each in probe.json_on("offramp/gateway/gw/event/+") if fields.items() <= each.items()]


def show(probe, payload, until):
    """A camera sends this frame again and again."""
    return wait_for(lambda: until() or (probe.send(FRAMES, payload), time.sleep(0.1))[1])


def test_a_visit_gives_one_start_and_one_end_with_a_picture_an_occupancy_sensor_and_a_record(site, broker):
    yard_bundle().save(site.folder / "yard.bundle")
    probe = site.probe(broker, "#")
    tables = f'[home_assistant]\n[trial]\n{YARD}topics = "{FRAMES}"\nlook = "motion"\nfps = 30\nquiet_s = 1\n'
    gateway = site.gateway(broker, tables)
    probe.online()

    def play(first, last):
        for n in range(first, last):
            probe.send(FRAMES, jpeg(yard(n / 10, crossing(n / 10, 1, 4))))
            time.sleep(0.04)  # a camera's pace

    def occupancy():
        (config,) = {json.dumps(each) for each in probe.json_on("homeassistant/#") if each["name"].endswith(" red")}
        return probe.json_on(json.loads(config)["state_topic"])[-1]["open"]

    play(0, 25)
    wait_for(lambda: events(probe) and probe.on("homeassistant/image/#") and occupancy() == ["red"])
    play(25, 90)
    start, end = wait_for(lambda: events(probe, phase="end") and events(probe))
    assert start.keys() == {
        "id",
        "phase",
        "gateway",
        "source",
        "label",
        "confidence",
        "decided_by",
        "start",
        "end",
        "box",
    }
    assert (start["phase"], start["source"], start["label"], start["end"]) == ("start", FRAMES, "red", None)
    assert (end["id"], end["start"]) == (start["id"], start["start"]) and end["end"] > end["start"]
    wait_for(lambda: occupancy() == [])
    image_topic = probe.json_on("homeassistant/image/#")[0]["image_topic"]
    later = site.probe(broker, image_topic)
    assert opened(wait_for(lambda: later.messages)[0].payload).format == "JPEG"
    gateway.stop()
    assert json.loads(offramp("trial", "report", site.folder / "state-gw/trial", "--json").stdout)["events"] == 1


def test_an_event_that_a_crash_cut_short_gets_its_end_and_so_does_its_alert(site, broker, probe):
    gateway = site.gateway(broker, f'{STATES}alert = "red"')
    probe.online()
    (start,) = show(probe, frame("red"), lambda: events(probe))
    gateway.kill()
    gateway.start()
    assert wait_for(lambda: events(probe, phase="end"))[0]["id"] == start["id"]
    wait_for(lambda: {each["phase"] for each in probe.json_on(ALERTS)} == {"start", "end"})


def test_an_alert_waits_through_an_outage_and_has_only_the_region_in_its_picture(site, broker, probe):
    link = site.link(cloud := site.broker())
    link.cut(stay_down=True)
    phone = site.probe(cloud, "offramp/gateway/gw/alert/#")
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{STATES}alert = "red"\nregion = [0, 0, 0.5, 1]')
    probe.online()
    show(probe, frame("blue", (640, 240)), lambda: events(probe, label="blue"))
    show(probe, frame("red", (640, 240)), lambda: events(probe, label="red"))
    link.restore()
    alert = wait_for(lambda: phone.json_on(ALERTS))[0]
    picture = opened(base64.b64decode(alert.pop("picture")))
    assert (alert, picture.width / picture.height) == (events(probe, label="red")[0], pytest.approx(4 / 3, abs=0.02))


def test_an_alerts_text_goes_when_the_budget_has_no_room_for_its_picture(site, broker, probe):
    (clock := site.folder / "clock").write_text("@2027-01-03 00:10:00")
    phone = site.probe(cloud := site.broker(), ALERTS)
    uplink = f'[uplink]\nurl = "{cloud.url}"\nbudget = "60kB/day"\n'
    site.gateway(broker, f'{uplink}{STATES}alert = "red"', environment=wall_clock_from(clock))
    probe.online()
    assert "picture" not in show(probe, frame("red"), lambda: phone.json_on(ALERTS))[0]


def test_an_alert_that_waits_loses_its_picture_once_pictures_are_turned_off(site, broker, probe):
    link = site.link(cloud := site.broker())
    link.cut(stay_down=True)
    phone = site.probe(cloud, ALERTS)
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{STATES}alert = "red"\n')
    probe.online()
    show(probe, frame("red"), lambda: probe.status()["outbox"])
    with (site.folder / "gw.toml").open("a") as config:
        config.write("alert_picture = false\n")
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: "=reloaded" in gateway.output())
    link.restore()
    assert "picture" not in wait_for(lambda: phone.json_on(ALERTS))[0]


def test_a_late_answer_from_the_backlog_gives_a_late_event_with_its_true_time_and_picture(site, broker, probe):
    tables = f'{DOOR}look = "changes"\nquiet_s = 0.3\nbackground = ["red", "green"]\nalert = "blue"\n'
    gateway = site.gateway(broker, tables)
    probe.online()
    seen = show(probe, GREY, probe.results)[0]
    wait_for(lambda: probe.status()["outbox"])
    gateway.stop()
    gateway.start()
    ScriptedWorker(site, broker)
    start = wait_for(lambda: events(probe, phase="end") and events(probe))[0]
    assert (start["label"], start["decided_by"], start["late"], start["start"]) == ("blue", "cloud", True, seen["time"])
    assert wait_for(lambda: probe.json_on(ALERTS))[0]["picture"]


def test_a_sensors_state_is_an_event_and_a_flicker_is_not(site, broker, probe):
    meter_bundle().save(site.folder / "meter.bundle")
    tables = f'{METER}events = true\nbackground = "x"\ntime_field = "t"\noffload = false\nquiet_s = 20\n'
    gateway = site.gateway(broker, tables)
    probe.online()
    for n, state in enumerate("xxyxxzzzzxzzxx"):
        probe.send("meters/pump", json.dumps({"t": 1_800_000_000 + n, "x": 0, "y": 0, "z": 0} | {state: 9}))
    wait_for(lambda: len(probe.results()) == 14)
    gateway.stop()
    wait_for(lambda: events(probe, phase="end"))
    assert [(each["label"], each["start"][-7:], each["end"] and each["end"][-7:]) for each in events(probe)] == [
        ("z", "05.000Z", None),
        ("z", "05.000Z", "12.000Z"),
    ]
    assert not probe.on("offramp/gateway/gw/picture/#")


def test_a_new_device_is_one_event_and_is_not_new_after_a_restart(site, broker, probe):
    port_bundle().save(site.folder / "ports.bundle")
    hasty = patched("import gateway.observe.inventory as i; i.NEW_DEVICE_S = 0.1")
    gateway = site.gateway(
        broker, '[pipelines.lan]\ntopics = "tap"\nbundle = "ports.bundle"\nevents = true', launcher=hasty
    )
    first, second = End("50:c7:bf:00:00:01", "192.168.1.5"), End("50:c7:bf:00:00:02", "192.168.1.6")

    def tap(*devices):
        probe.online()
        probe.send("tap", capture([udp(each, CLOUD, (port, 443)) for each in devices for port in (40_000, 40_001)]))
        probe.send("tap", b"")

    tap(first)
    wait_for(lambda: events(probe, phase="end"))
    gateway.stop()
    wait_for(lambda: not probe.status()["online"])
    gateway.start()
    tap(first, second)
    wait_for(lambda: events(probe, phase="end", source="50:c7:bf:00:00:02"))
    assert len({each["id"] for each in events(probe)}) == 2


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('alert = "rde"', 'did you mean "red"'),
        ('alert = "red"\nevents = false', "alert needs events"),
        ('alert = "red"\nbackground = "red"', "raises no event"),
    ],
)
def test_an_alert_that_could_never_be_sent_is_refused(site, broker, setting, words):
    gateway = site.gateway(broker, DOOR + setting)
    assert gateway.child.wait(30) == 2
    assert words in gateway.output()
