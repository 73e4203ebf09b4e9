"""Audits of confident samples, and the interval on their agreement."""

import math
import signal

import numpy as np
import pytest

from gateway.observe.agreement import interval
from rig.models import DOOR, colour_bundle, frame
from rig.site import wait_for
from rig.standins import ScriptedWorker, reply

pytestmark = pytest.mark.usefixtures("bundles")


def audited(share):
    return DOOR.replace("audit = 0", f"audit = {share}")


def audits(probe):
    return probe.status()["pipelines"]["door"]["audits"]


@pytest.mark.parametrize("tries", [1, 5, 30, 200, 1000])
def test_the_interval_covers_at_least_95_percent_of_the_time_and_is_not_much_wider(tries):
    """Exactly, over every count that could occur."""
    hits = np.arange(tries + 1)
    low, high = np.array([interval(int(count), tries) for count in hits]).T
    ways = np.array([math.log(math.comb(tries, count)) for count in range(tries + 1)])
    coverage = [
        np.exp(ways + hits * np.log(rate) + (tries - hits) * np.log1p(-rate))[(low <= rate) & (rate <= high)].sum()
        for rate in 1 - np.geomspace(1e-4, 0.999, 400)
    ]
    assert 0.95 <= min(coverage) < (0.96 if tries >= 200 else 0.99)


def test_the_interval_is_the_textbook_one():
    assert interval(81, 263) == pytest.approx((0.2527, 0.3676), abs=1e-4)  # Newcombe 1998, table II
    assert interval(0, 20) == pytest.approx((0, 0.1684), abs=1e-4)
    assert interval(0, 0) == (0, 1)
    assert interval(950_000, 1_000_000) == pytest.approx((0.94957, 0.95043), abs=1e-5)


def test_audits_count_agreement_change_no_result_and_start_afresh_with_a_new_model(site, broker, probe):
    ScriptedWorker(site, broker)  # it answers blue
    gateway = site.gateway(broker, audited(1))
    probe.online()
    for colour in ["blue"] * 9 + ["red"] * 3:
        probe.send("cameras/front/frame", frame(colour))
    wait_for(lambda: audits(probe)["count"] == 12)
    assert audits(probe).items() >= {"agreed": 9, "agreement": 0.75, "low": 0.4281, "high": 0.9452}.items()
    assert [(each["final"], each["decided_by"]) for each in probe.results()] == [(True, "edge")] * 12
    assert len(probe.results(label="red")) == 3

    colour_bundle("small", 12 * np.eye(3)).save(site.folder / "small.bundle")
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: audits(probe)["count"] == 0)
    assert audits(probe)["agreement"] is None


def test_the_set_share_is_audited_and_no_result_waits_for_the_cloud(site, broker, probe):
    worker = ScriptedWorker(site, broker, lambda token: [])
    site.gateway(
        broker, audited(0.1) + audited(1).replace("door", "vault").replace("cameras", "vaults") + "offload = false"
    )
    probe.online()
    probe.send("cameras/front/frame", frame("red"))
    for _ in range(300):
        probe.send("cameras/front/frame", frame("red")), probe.send("vaults/a/frame", frame("green"))
    wait_for(lambda: len(probe.results(final=True)) == 601 and len(worker.tokens) >= 8)
    for token in list(worker.tokens):
        worker.reply(reply(token))
    wait_for(lambda: audits(probe)["count"] >= 8)
    requests = probe.on("offramp/cloud/#")
    assert len(requests) <= 60  # each bound is missed once in a million runs
    assert all(message.payload.endswith(frame("red")) for message in requests)
    assert "audits" not in probe.status()["pipelines"]["vault"]
