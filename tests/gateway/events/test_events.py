"""Events, alerts and their pictures, through a real gateway and real brokers."""

import base64
import json
import signal
import time

import pytest

from rig.events import FRAMES, STATES, reload, restart_with_a_backlog, show
from rig.models import DOOR, GREY, METER, YARD, frame, meter_bundle, yard_bundle
from rig.packets import CLOUD, End, capture, port_bundle, udp
from rig.pictures import opened
from rig.site import early_in_a_billing_period, offramp, patched, wait_for
from rig.standins import ScriptedWorker, reply
from rig.video import HttpCamera, crossing, jpeg, yard
from rig.web import Web

pytestmark = pytest.mark.usefixtures("bundles")

ALERTS = "offramp/gateway/gw/alert/door"


def events(probe, **fields):
    return [each for each in probe.json_on("offramp/gateway/gw/event/+") if fields.items() <= each.items()]


def test_a_visit_gives_one_start_and_one_end_with_a_picture_an_occupancy_sensor_and_a_record(site, broker):
    yard_bundle().save(site.folder / "yard.bundle")
    probe = site.probe(broker, "#")
    tables = f'[home_assistant]\n[trial]\n{YARD}topics = "{FRAMES}"\nlook = "motion"\nfps = 30\nquiet_s = 4\n'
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
    phone = site.probe(cloud := site.broker(), ALERTS)
    uplink = f'[uplink]\nurl = "{cloud.url}"\nbudget = "60kB/day"\n'
    site.gateway(broker, f'{uplink}{STATES}alert = "red"', environment=early_in_a_billing_period(site.folder))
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
    _, seen = restart_with_a_backlog(site, broker, probe, quiet_s=0.3)
    ScriptedWorker(site, broker)
    start = wait_for(lambda: events(probe, phase="end") and events(probe))[0]
    assert (start["label"], start["decided_by"], start["late"], start["start"]) == ("blue", "cloud", True, seen["time"])
    assert wait_for(lambda: probe.json_on(ALERTS))[0]["picture"]


def test_an_answer_that_comes_while_the_gateway_stops_still_gives_its_event(site, broker, probe):
    lingering = patched(
        """import asyncio, gateway.events.events as e
async def stop(self, stop=e.Events.stop):
    await stop(self), print("events have stopped", flush=True), await asyncio.sleep(0.7)
e.Events.stop = stop"""
    )
    worker = ScriptedWorker(site, broker, answer=lambda token: [])
    gateway = site.gateway(
        broker, f'{DOOR}look = "changes"\nbackground = ["red", "green"]\nquiet_s = 0.3', launcher=lingering
    )
    probe.online()
    token = show(probe, GREY, lambda: worker.tokens)[0]
    gateway.child.terminate()
    wait_for(lambda: "events have stopped" in gateway.output())
    worker.reply(reply(token))
    gateway.child.wait()
    worker.answer = lambda token: [reply(token)]
    gateway.start()
    wait_for(lambda: events(probe, label="blue", phase="end"))


def test_a_retained_frame_raises_no_event_and_a_live_one_like_it_does(site, broker, probe):
    for topic in ("cameras/old/frame", FRAMES):
        probe.send(topic, frame("red"), retain=True).wait_for_publish()
    site.gateway(broker, STATES)
    wait_for(lambda: len(probe.results(late=True)) == 2)
    show(probe, frame("red"), lambda: events(probe, source=FRAMES))
    assert [(each["source"], each.get("late")) for each in events(probe)] == [(FRAMES, None)]


def test_no_picture_stays_on_the_broker_or_the_dashboard_once_more_is_ignored(site, broker, probe):
    gateway = site.gateway(broker, f"{(web := Web()).table}{STATES}# more\n")
    probe.online()
    (start,) = show(probe, frame("red"), lambda: events(probe))
    assert web.ask(f"/event/door/{start['id']}")[0] == 200
    reload(site, gateway, "# more", "ignore = [[0, 0, 0.5, 1]]")
    wait_for(lambda: probe.on("offramp/gateway/gw/picture/#")[-1].payload == b"")
    wait_for(lambda: web.ask(f"/event/door/{start['id']}")[0] == 404)
    assert not any(each["picture"] for each in web.state()["pipelines"]["door"]["recent"])


@pytest.mark.parametrize("source", ['topics = ["a", "old"]', 'cameras = ["a", "old"]'])
def test_a_removed_camera_ends_its_event_and_leaves_nothing_behind(site, broker, source):
    probe, web = site.probe(broker, "#"), Web()
    with HttpCamera(lambda: frame("red")) as served:
        cameras = "".join(f'[cameras.{name}]\nurl = "{served.url}/snapshot"\n' for name in ("a", "old"))
        tables = f"[home_assistant]\n{web.table}{cameras}" + STATES.replace('topics = ["cameras/+/frame"]', source)
        gateway = site.gateway(broker, tables)
        probe.online()
        for _ in range(10):
            probe.send("old", frame("red"))

        def retained():
            latest = {each.topic: each.payload for each in probe.on("#") if "old" in each.topic[1:]}
            return [topic for topic, payload in latest.items() if payload]

        wait_for(lambda: events(probe, source="old") and any("binary_sensor" in topic for topic in retained()))
        reload(site, gateway, ', "old"]', "]")
        wait_for(lambda: events(probe, source="old", phase="end") and not retained())
        wait_for(lambda: "old" not in [card["name"] for card in web.state()["pipelines"]["door"]["sources"]])


def test_an_event_ends_when_its_camera_sends_only_broken_frames(site, broker, probe):
    whole = frame("red", format="JPEG")
    hasty = patched("import gateway.look.health as h; h.CHECK_EVERY_S, h.BLIND_AFTER_S = 0.1, 0.3")
    with HttpCamera(lambda: whole) as served:
        camera = f'[cameras.gate]\nurl = "{served.url}/snapshot"\n'
        site.gateway(broker, f'{camera}{STATES}cameras = "gate"', launcher=hasty)
        probe.online()
        show(probe, whole, lambda: {each["source"] for each in events(probe, phase="start")} == {"gate", FRAMES})
        served.picture = lambda: whole[:-40]
        show(probe, whole[:-40], lambda: {each["source"] for each in events(probe, phase="end")} == {"gate", FRAMES})


def test_an_end_keeps_its_time_through_a_stop_while_the_broker_is_away(site, broker, probe):
    link, shown = site.link(broker), ["red"]
    with HttpCamera(lambda: frame(shown[0])) as served:
        tables = f'{(web := Web()).table}[cameras.gate]\nurl = "{served.url}/snapshot"\n{STATES}cameras = "gate"'
        gateway = site.gateway(link, tables)
        wait_for(lambda: events(probe) and '"start_is_out":true' in (site.folder / "state-gw/events.json").read_text())
        link.cut(stay_down=True)
        shown[0] = "green"
        end = wait_for(lambda: web.state()["pipelines"]["door"]["events"][0]["event"]["end"])
        gateway.stop()
        link.restore()
        gateway.start()
        assert wait_for(lambda: events(probe, phase="end"))[0]["end"] == end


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
