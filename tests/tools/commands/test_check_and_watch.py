"""`check` and `watch`, through the real command."""

import json

import pytest

from rig.models import DOOR, frame
from rig.site import offramp, wait_for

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


def test_watch_says_what_to_do_when_its_broker_goes(site, broker, probe):
    probe.send("offramp/gateway/gw/status", '{"online": true}', retain=True)
    watch = site.start("watch", f'[broker]\nurl = "{broker.url}"', "watch")
    wait_for(lambda: "online" in watch.output())
    broker.kill()
    assert wait_for(watch.child.poll) == 1
    assert "the connection was lost; start `offramp watch` again" in watch.output()
