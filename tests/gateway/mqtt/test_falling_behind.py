"""A gateway that is behind, or has lost input, says so."""

import json
import time

import pytest

from rig.models import DOOR, frame
from rig.site import patched, wait_for

pytestmark = pytest.mark.usefixtures("bundles")

FRAMES = "cameras/front/frame"


def gated(site):
    """A launcher whose model takes 50 ms a run until the file `fast` exists, and for which 1 s is late."""
    return patched(f"""import os, time, gateway.inputs.intake as i
i.LATE_AFTER_S = 1
import gateway.pipeline as p, gateway.model.runner as r
p.ALARM_LASTS_S, climb = 1.5, r.Runner.climb
def slowly(self, samples, rule):
    time.sleep(0 if os.path.exists("{site.folder}/fast") else 0.05 * len(samples))
    return climb(self, samples, rule)
r.Runner.climb = slowly""")


def test_a_frame_that_waited_at_the_broker_is_late_and_a_live_one_is_not(site, broker, probe):
    probe.send("cameras/old/frame", frame("red"), id="retained", retain=True).wait_for_publish()
    gateway = site.gateway(broker, DOOR)
    assert probe.result(id="retained")["late"]
    gateway.stop()
    wait_for(lambda: not probe.status()["online"])
    probe.send(FRAMES, frame("red"), id="waited").wait_for_publish()
    gateway.start()
    probe.online()
    probe.send(FRAMES, frame("red"), id="live")
    assert probe.result(id="waited")["late"]
    assert "late" not in probe.result(id="live")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])  # with 3.1.1, all but 20 of them wait at the broker
def test_overload_at_qos_1_marks_results_late_and_raises_an_alarm_until_it_ends(site, broker, probe, protocol):
    site.gateway(broker, f'protocol = "{protocol}"\n[runtime]\nlanes = 2\n{DOOR}', launcher=gated(site))
    probe.online()
    for _ in range(900):
        probe.send(FRAMES, frame("red"))
    assert "results are late" in probe.alarm("behind door")
    probe.result(late=True)
    (site.folder / "fast").touch()
    wait_for(lambda: len(probe.results()) == 900 and not probe.status()["alarms"])


def test_steady_input_from_a_distant_broker_is_not_taken_for_a_backlog(site, broker, probe):
    launcher = patched("import gateway.inputs.intake as i\ni.LATE_AFTER_S = 3")
    gateway = site.gateway(site.link(broker, delay_s=0.1), DOOR, launcher=launcher)
    probe.online()
    for _ in range(300):
        probe.send(FRAMES, frame("red"), id=str(time.monotonic()))
        time.sleep(1 / 60)  # about 12 are on their way at any time, and 12 more wait for their results
    wait_for(lambda: len(probe.results()) == 300)
    results = probe.on("offramp/gateway/gw/result/door")
    longest_s = max(each.timestamp - float(json.loads(each.payload)["id"]) for each in results)
    if longest_s > 0.6:  # with no backlog, a result takes 0.2 s
        pytest.skip("the machine was too busy to keep the input steady")
    assert not (probe.results(late=True) or "behind" in gateway.output())


def test_shedding_raises_an_alarm(site, broker, probe):
    site.gateway(broker, f"{DOOR}queue_bytes = 5000", launcher=gated(site))
    probe.online()

    def flood():
        for _ in range(20):
            probe.send(FRAMES, frame("red"), qos=0)

    wait_for(lambda: flood() or "dropped" in probe.status()["alarms"]["behind door"])
    wait_for(lambda: not probe.status()["alarms"])


def test_the_local_broker_is_tried_without_backoff_and_a_lost_session_is_shown(site, broker, probe):
    link = site.link(broker)
    site.gateway(link, f'[uplink]\nurl = "{site.broker().url}"\n{DOOR}')
    probe.online()
    link.cut(stay_down=True)
    broker.kill()
    before = link.connections
    wait_for(lambda: link.connections >= before + 24, 40)  # two connections that backed off would need over a minute
    broker.start()
    link.restore()
    assert "lost the session" in probe.alarm("session door")
    assert probe.status()["pipelines"]["door"]["sessions_lost"] == 1
