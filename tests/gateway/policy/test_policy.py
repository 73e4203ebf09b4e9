import json
from dataclasses import replace

import numpy as np
import pytest

from gateway.model.ladder import Rule, normal_rule
from gateway.policy.conditions import BoardReadings, Conditions, judge
from gateway.policy.congestion import Congestion
from gateway.policy.plans import choose, floor_holds
from gateway.readings.battery import Charge
from gateway.readings.heat import Heat
from gateway.readings.link import Link
from gateway.settings.pipeline import PipelineSettings
from gateway.settings.policy import BatterySettings
from rig.models import planned_bundle
from rig.site import offramp

MANIFEST = planned_bundle().manifest


def through(readings):
    """The conditions after each reading, one a second."""
    conditions = Conditions()
    return [conditions := judge(conditions, each, BatterySettings(), second) for second, each in enumerate(readings)]


def chosen(conditions, drifting=False, **settings):
    settings = PipelineSettings(bundle="small.bundle", **settings)
    return choose(MANIFEST, normal_rule(MANIFEST), settings, conditions, True, drifting)


def test_a_battery_that_wobbles_at_a_boundary_does_not_flap():
    percents = [80, 41, 39, 44, 38, 19, 23, 18, 26, 31, 49, 51]
    levels = [each.battery_level for each in through(BoardReadings(Charge(percent)) for percent in percents)]
    assert levels == [0, 0, 1, 1, 1, 2, 2, 2, 2, 1, 1, 0]


def test_a_board_near_throttling_saves_until_it_has_cooled():
    levels = [each.heat_level for each in through(BoardReadings(heat=Heat(c, 80)) for c in (60, 75, 79, 76, 72, 65))]
    assert levels == [0, 1, 2, 2, 1, 0]


def test_a_link_is_poor_only_when_it_stays_slow_and_good_once_it_is_clearly_faster():
    round_trips_s = [2, 2, 0.01, *[2] * 5, *[0.8] * 10, *[0.01] * 2]
    qualities = [each.link for each in through(BoardReadings(link=Link(round_trip_s=s)) for s in round_trips_s)]
    assert qualities == ["good"] * 6 + ["poor"] * 12 + ["good"] * 2


@pytest.mark.parametrize(
    ("conditions", "settings", "plan", "threshold"),
    [
        (Conditions(), {}, "normal", 0.5),
        (Conditions(battery_level=1), {}, "balanced", 0.2),
        (Conditions(heat_level=2), {}, "saver", 0.05),
        (Conditions(battery_level=2), {"floor": 0.5}, "saver", 0.5),
        (Conditions(battery_level=2), {"scheme": "accurate"}, "accurate", 0.9),
        (Conditions(link="poor"), {"scheme": "accurate"}, "poor-link", 0.2),
        (Conditions(link="dead"), {}, "normal", 0.5),
        (Conditions(), {"drifting": True}, "careful", 0.9),
        (Conditions(battery_level=1), {"drifting": True}, "balanced", 0.2),
    ],
)
def test_the_plan_follows_the_order_of_precedence(conditions, settings, plan, threshold):
    rule = chosen(conditions, **settings).rule
    assert (rule.name, rule.thresholds[0]) == (plan, threshold)


def test_the_floor_stops_holding_when_most_offloads_are_declined():
    assert [floor_holds(chosen(Conditions()), MANIFEST, 0.05, share) for share in (0.2, 0.3)] == [True, False]


def test_a_sample_that_may_be_important_leaves_only_as_that_class_or_at_the_top():
    probabilities = np.float32([[0.95, 0.05, 0], [0.999, 0.001, 0], [0.4, 0.6, 0]])
    rule = Rule("saver", (-1, -1), important=(1,))
    assert rule.leaves(probabilities, 0).tolist() == [False, True, True]
    assert rule.leaves(probabilities, 1).all()
    assert replace(rule, important=()).leaves(probabilities, 0).all()


def test_a_congested_link_is_given_the_least_certain_samples_at_its_own_rate():
    congestion, confidences = Congestion(), np.random.default_rng(0).random(4000)
    admitted = np.array([congestion.admits(each, 0.3, True, False, n / 10) for n, each in enumerate(confidences)])
    assert admitted.sum() * 0.3 == pytest.approx(0.75 * 400, rel=0.03)
    assert confidences[admitted].mean() < 0.2


def test_evaluate_replays_a_trace_through_the_same_policy(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(5, size=2000)
    edge, cloud = (random.normal(size=(2000, 5)) + lead * np.eye(5)[labels] for lead in (1.5, 3))
    np.savez(tmp_path / "scores.npz", edge=edge, cloud=cloud, labels=labels)
    (tmp_path / "trace.csv").write_text("time,battery,link\n0,90,good\n600,10,\n1200,90,poor\n1800,,dead\n")
    run = offramp("evaluate", "--scores", tmp_path / "scores.npz", "--trace", tmp_path / "trace.csv", "--json")
    trace = json.loads(run.stdout)["trace"]
    assert [(each["from_s"], each["plan"]) for each in trace] == [
        (0, "normal"),
        (600, "saver"),
        (1200, "normal"),
        (1203, "poor-link"),
        (1800, "normal"),
    ]
    assert trace[1]["offload_share"] < trace[0]["offload_share"]
