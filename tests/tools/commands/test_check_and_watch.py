"""`check` and `watch`, through the real command."""

import json

import pytest

from rig.models import DOOR, frame
from rig.packets import CLOUD, End, capture, port_bundle, udp
from rig.site import offramp, patched, wait_for

pytestmark = pytest.mark.usefixtures("bundles")


@pytest.mark.parametrize(("state_dir", "level"), [("new/state", "ok"), ("small.bundle/state", "failed")])
def test_check_tries_the_state_folder_and_makes_none(site, state_dir, level):
    config, broker = site.folder / "gw.toml", site.broker()
    config.write_text(f'id = "gw"\nstate_dir = "{state_dir}"\n[broker]\nurl = "{broker.url}"\nmax_publish_rate = 99\n')
    checked = offramp("check", "-c", config)
    assert (checked.returncode, f"{level:8}state_dir" in checked.stdout) == (int(level == "failed"), True)
    assert not (site.folder / "new").exists()


def test_watch_shows_forwarded_results_events_and_alerts_from_both_brokers(site, broker, probe):
    cloud = site.broker()
    site.gateway(broker, f'[uplink]\nurl = "{cloud.url}"\n{DOOR}forward = "red"\nforward_sample = true')
    probe.online()
    watch, remote = site.start("watch", (site.folder / "gw.toml").read_text(), "watch"), site.probe(cloud)
    event = {"id": "e1", "phase": "start", "source": "gate", "label": "person", "start": "2027-01-05T08:30:12Z"}
    expected = ["gw/door  forwarded", "with its sample", "gw/yard  event  2027", "gw/yard  alert", "person starts"]

    def is_shown():  # nothing says when it has subscribed, so they are sent until they show
        probe.send("cameras/front/frame", frame("red"))
        probe.send("offramp/gateway/gw/event/yard", json.dumps(event)).wait_for_publish()
        remote.send("offramp/gateway/gw/alert/yard", json.dumps(event)).wait_for_publish()
        return all(text in watch.output() for text in expected)

    wait_for(is_shown)


def test_watch_tells_a_new_device_once_in_plain_words(site, broker, probe):
    port_bundle().save(site.folder / "ports.bundle")
    tables = '[pipelines.lan]\ntopics = "tap"\nbundle = "ports.bundle"\nevents = true'
    site.gateway(broker, tables, launcher=patched("import gateway.observe.inventory as i; i.NEW_DEVICE_S = 0.1"))
    watch = site.start("watch", f'[broker]\nurl = "{broker.url}"', "watch")
    wait_for(lambda: "online" in watch.output())
    probe.send("tap", capture([udp(End("50:c7:bf:00:00:01", "192.168.1.5"), CLOUD, (40_000, 443))]))
    probe.send("tap", b"")
    topic = "offramp/gateway/gw/event/lan"
    wait_for(lambda: len(probe.json_on(topic)) == 2)
    start = probe.json_on(topic)[0]
    probe.send(topic, json.dumps(start | {"label": "unknown"}))
    wait_for(lambda: "  new device, of unknown type\n" in watch.output())
    line, _ = [line for line in watch.output().splitlines() if "  event  " in line]
    assert "50:c7:bf:00:00:01" in line and line.endswith("  new device, of type plug")


def test_watch_says_what_to_do_when_its_broker_goes(site, broker, probe):
    probe.send("offramp/gateway/gw/status", '{"online": true}', retain=True)
    watch = site.start("watch", f'[broker]\nurl = "{broker.url}"', "watch")
    wait_for(lambda: "online" in watch.output())
    broker.kill()
    assert wait_for(watch.child.poll) == 1
    assert "the connection was lost; start `offramp watch` again" in watch.output()
