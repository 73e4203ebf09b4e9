"""What already waits in the gateway leaves only as today's settings allow, and is not kept once it has left."""

import signal

import pytest

from rig.models import DOOR, GREY, frame
from rig.site import wait_for
from rig.standins import ScriptedWorker, noise

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"


@pytest.fixture
def cloud(site):
    return site.broker()


def reload(site, gateway, old, new):
    config, reloads = site.folder / "gw.toml", gateway.output().count("=reloaded")
    config.write_text(config.read_text().replace(old, new))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.output().count("=reloaded") > reloads)


@pytest.mark.parametrize("successor", ["", DOOR.replace("door]", "gate]") + "offload = false\n"])
def test_the_backlog_of_a_removed_or_renamed_pipeline_stays_on_site(site, broker, probe, cloud, successor):
    link, worker = site.link(cloud), ScriptedWorker(site, cloud)
    link.cut(stay_down=True)
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{DOOR}')
    probe.online()
    for n in range(50):
        probe.send(FRAMES, GREY, id=str(n))
    wait_for(lambda: probe.status()["outbox"] == 50)
    gateway.stop()
    link.restore()
    site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{successor}')
    wait_for(lambda: len(probe.finals()) == 50)
    assert {result["reason"] for result in probe.finals().values()} == {"offload_off"}
    assert not worker.tokens


def test_requests_and_audits_that_an_outage_cut_off_are_not_sent_again_once_forbidden(site, broker, probe, cloud):
    link, worker = site.link(cloud), ScriptedWorker(site, cloud)
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n' + DOOR.replace("audit = 0", "audit = 1"))
    wait_for(lambda: probe.status()["link"]["quality"] == "good")
    link.drop()
    probe.send(FRAMES, GREY, id="unsure"), probe.send(FRAMES, frame("red"), id="audited")
    probe.result(id="unsure"), probe.result(id="audited")
    reload(site, gateway, "audit = 1", "offload = false")
    link.restore(), link.cut()
    assert probe.result(id="unsure", final=True)["reason"] == "offload_off"
    reload(site, gateway, "offload = false", "audit = 0")
    probe.send(FRAMES, GREY, id="allowed")
    probe.result(id="allowed", decided_by="cloud")
    assert len(worker.tokens) == 1


def test_a_waiting_result_is_held_while_its_label_is_not_forwarded(site, broker, probe, cloud):
    link, consumer = site.link(cloud), site.probe(cloud, "offramp/gateway/gw/forward/+")
    link.cut(stay_down=True)
    gateway = site.gateway(broker, f'[uplink]\nurl = "{link.url}"\n{DOOR}forward = ["blue", "red"]')
    probe.online()
    probe.send(FRAMES, frame("blue")), probe.send(FRAMES, frame("red"))
    wait_for(lambda: probe.status()["outbox"] == 2)
    reload(site, gateway, '["blue", "red"]', '["red"]')
    link.restore()
    wait_for(lambda: probe.status()["forwarded"])
    assert [each["label"] for each in wait_for(lambda: consumer.json_on("#"))] == ["red"]
    reload(site, gateway, '["red"]', '["blue"]')
    wait_for(lambda: [each["label"] for each in consumer.json_on("#")] == ["red", "blue"])


def test_a_delivered_frame_cannot_be_read_from_the_outboxs_files(site, broker, probe):
    site.gateway(broker, DOOR)
    probe.online()
    probe.send(FRAMES, picture := noise(30_000))

    def is_on_disk():
        stored = b"".join(path.read_bytes() for path in site.folder.glob("state-gw/outbox.db*"))
        return any(picture[at : at + 32] in stored for at in range(100, len(picture) - 100, 1000))

    wait_for(is_on_disk)
    ScriptedWorker(site, broker)
    probe.result(decided_by="cloud")
    wait_for(lambda: not is_on_disk())
