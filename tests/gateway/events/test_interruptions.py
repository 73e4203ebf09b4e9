"""Events and alerts come out whole through new settings, a missing subscriber, a kill and a step of the clock."""

import time

import pytest

from gateway.inputs.fields import seconds_of
from rig.events import FRAMES, STATES, reload, restart_with_a_backlog, show
from rig.models import DOOR, frame
from rig.site import set_clock, wait_for, wall_clock_from
from rig.standins import ScriptedWorker

pytestmark = pytest.mark.usefixtures("bundles")

EVENTS, ALERTS, FORWARDED = (f"offramp/gateway/gw/{channel}/door" for channel in ("event", "alert", "forward"))


def ends(probe, topic):
    return [each for each in probe.json_on(topic) if each["phase"] == "end"]


@pytest.mark.parametrize("removed", ["label", "pipeline", "pipeline while off"])
def test_a_delivered_alert_gets_its_end_after_its_setting_is_removed(site, broker, probe, removed):
    link, phone = site.link(cloud := site.broker()), site.probe(cloud, ALERTS)
    uplink, pipeline = f'[uplink]\nurl = "{link.url}"\n', f'{STATES}alert = "red"'
    gateway = site.gateway(broker, uplink + pipeline)
    probe.online()
    show(probe, frame("red"), lambda: probe.status()["forwarded"])
    link.cut(stay_down=True)
    if removed == "pipeline while off":
        gateway.kill()
        site.gateway(broker, uplink)
    else:
        reload(site, gateway, pipeline, STATES * (removed == "label"))
    show(probe, frame("green"), lambda: ends(probe, EVENTS))
    if removed == "pipeline":  # the end waits in the outbox, and outlasts a restart
        gateway.stop()
        gateway.start()
    link.restore()
    end = wait_for(lambda: ends(phone, ALERTS))[0]
    assert (end["id"], "picture" in end) == (phone.json_on(ALERTS)[0]["id"], False)


def test_an_end_stays_on_site_with_its_start_and_follows_it_when_the_label_returns(site, broker, probe):
    link, phone = site.link(cloud := site.broker()), site.probe(cloud, ALERTS)
    link.cut(stay_down=True)
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{STATES}alert = "red"')
    probe.online()
    show(probe, frame("red"), lambda: probe.json_on(EVENTS))
    reload(site, gateway, 'alert = "red"', 'alert = "blue"')
    show(probe, frame("blue"), lambda: ends(probe, EVENTS))
    show(probe, frame("green"), lambda: len(ends(probe, EVENTS)) == 2)
    reload(site, gateway, "quiet_s", "quiet_s")  # each reload looks again at the alerts that are held back
    link.restore()
    wait_for(lambda: ends(phone, ALERTS))
    assert {each["label"] for each in phone.json_on(ALERTS)} == {"blue"}
    reload(site, gateway, 'alert = "blue"', 'alert = "red"')
    wait_for(lambda: [each["phase"] for each in phone.json_on(ALERTS) if each["label"] == "red"][1] == "end")


def test_a_picture_or_a_sample_is_not_sent_again_until_something_subscribes(site, broker, probe):
    link, sent = site.link(cloud := site.broker()), bytearray()
    link.inspector = lambda: lambda data: sent.extend(data) or data
    pipeline = f'{DOOR}quiet_s = 0.3\nalert = "red"\nforward = "red"\nforward_sample = true'
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{pipeline}')
    probe.online()
    probe.send(FRAMES, frame("red"))
    wait_for(lambda: min(sent.count(b'"phase":"start"'), sent.count(b'"final":true')) >= 3)
    assert (sent.count(b'"picture":'), sent.count(b'"sample":')) == (1, 1)
    phone = site.probe(cloud)
    wait_for(lambda: ends(phone, ALERTS) and "sample" in phone.json_on(FORWARDED)[-1])
    assert "picture" in phone.json_on(ALERTS)[-2]


def test_a_late_event_survives_a_kill_just_after_its_sample_has_left_the_outbox(site, broker, probe):
    gateway, seen = restart_with_a_backlog(site, broker, probe, quiet_s=600)
    worker = ScriptedWorker(site, broker)
    wait_for(lambda: probe.status()["outbox"] == 0)
    worker.answer = lambda token: []
    gateway.kill()
    gateway.start()
    wait_for(lambda: ends(probe, ALERTS))
    start = probe.json_on(EVENTS)[0]
    assert (start["phase"], start["label"], start["late"], start["start"]) == ("start", "blue", True, seen["time"])


def test_an_event_keeps_its_length_through_steps_of_the_clock(site, broker, probe):
    set_clock(clock := site.folder / "clock", "+0")
    gateway = site.gateway(broker, f"{DOOR}events = true\nquiet_s = 60", environment=wall_clock_from(clock))
    probe.online()
    before_s = time.monotonic()
    (start,) = show(probe, frame("red"), lambda: probe.json_on(EVENTS))
    started_s = time.monotonic()
    for step in ("+86400", "-3600"):
        set_clock(clock, step)
        sent_s = time.monotonic()
        for id in (f"{step} first", f"{step} second"):  # the second's result shows that the first is done with
            probe.send(FRAMES, frame("red"), id=id)
            probe.result(id=id)
    blue = show(probe, frame("blue"), lambda: probe.json_on(EVENTS)[1:])[0]
    gateway.stop()
    (end,) = wait_for(lambda: [each for each in ends(probe, EVENTS) if each["label"] == "red"])
    assert (end["id"], end["start"], blue["label"]) == (start["id"], start["start"], "blue")
    assert sent_s - started_s - 0.2 < seconds_of(end["end"]) - seconds_of(end["start"]) < time.monotonic() - before_s
    assert seconds_of(blue["start"]) == pytest.approx(seconds_of(probe.results(label="blue")[0]["time"]), abs=1)
