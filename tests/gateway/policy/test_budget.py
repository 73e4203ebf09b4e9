import calendar
import time

import msgspec
import numpy as np
import pytest

from gateway.policy.budget import Budget
from gateway.policy.ledger import bounds
from gateway.settings.broker import UplinkSettings
from gateway.settings.policy import Allowance, parse_allowance
from rig.site import set_clock, wait_for, wall_clock_from

DAY_S = 86400
MIDNIGHT_S = calendar.timegm((2027, 3, 1, 0, 0, 0))
SETTINGS = UplinkSettings(url="mqtt://cloud", budget="100MB/day")


@pytest.mark.parametrize(
    ("text", "allowance"),
    [
        ("200MB/day", (200_000_000, "day")),
        ("1.5 gb per month", (1_500_000_000, "month")),
        ("2KiB/hour", (2048, "hour")),
    ],
)
def test_a_budget_is_read_as_people_type_it(text, allowance):
    assert parse_allowance(text) == Allowance(*allowance)


@pytest.mark.parametrize("text", ["200MB", "200/day", "0MB/day", "1,500MB/day", 200])
def test_an_unclear_budget_is_refused(text):
    with pytest.raises(ValueError, match="200MB/day"):
        parse_allowance(text)


def test_a_month_runs_between_billing_days_and_a_short_month_ends_early():
    days = (2027, 1, 31), (2027, 2, 28)
    expected = tuple(calendar.timegm((*day, 0, 0, 0)) for day in days)
    assert bounds(Allowance(1, "month"), 31, expected[0] + 10 * DAY_S) == expected


def test_a_busy_day_spends_the_budget_on_its_least_certain_samples_from_start_to_end():
    budget, random, sent = Budget(SETTINGS, MIDNIGHT_S), np.random.default_rng(0), []
    for second in range(0, DAY_S - 60, 60):
        for confidence in random.random(5):
            if budget.admits(confidence, 50_000):
                budget.spend(50_000)
                sent.append((second, confidence))
        budget.advance(60, MIDNIGHT_S + second + 60)
    seconds, confidences = np.array(sent).T
    assert 0.95e8 < budget.ledger.spent_bytes <= 1e8
    assert 0.4 < (seconds > DAY_S / 2).mean() < 0.6
    assert np.quantile(confidences, 0.9) < 0.33  # the budget covers 28% of the samples


def test_the_last_of_the_budget_is_kept_for_important_samples_and_control():
    budget = Budget(SETTINGS, MIDNIGHT_S)
    budget.spend(budget.room_bytes())
    assert (budget.admits(0, 50_000), budget.admits(0.9, 50_000, important=True)) == (False, True)
    budget.spend(budget.room_bytes(important=True))
    assert (budget.admits(0, 50_000, important=True), budget.exhausted) == (False, False)


def spent_at_noon():
    budget = Budget(SETTINGS, MIDNIGHT_S + DAY_S / 2)
    budget.spend(9e7)
    return budget


@pytest.mark.parametrize(("away_s", "spent"), [(60, 9e7), (DAY_S, 0), (-MIDNIGHT_S, 9e7), (9000 * DAY_S, 9e7)])
def test_a_restart_renews_the_budget_only_after_a_believable_absence(away_s, spent):
    assert Budget(SETTINGS, MIDNIGHT_S + DAY_S / 2 + away_s, spent_at_noon().saved()).ledger.spent_bytes == spent


@pytest.mark.parametrize("jump_s", [DAY_S / 4, 9000 * DAY_S + DAY_S / 4, -MIDNIGHT_S + DAY_S / 4])
def test_a_clock_jump_neither_refills_the_budget_nor_holds_it_back(jump_s):
    budget, noon_s = spent_at_noon(), MIDNIGHT_S + DAY_S / 2 + jump_s
    budget.advance(DAY_S / 2 - 1, noon_s + DAY_S / 2 - 1)
    assert budget.ledger.spent_bytes == 9e7
    budget.advance(1, noon_s + DAY_S / 2)
    assert (budget.ledger.spent_bytes, budget.ledger.left_s) == pytest.approx((2.5e7, 0.75 * DAY_S))


def test_a_burst_between_two_ticks_leaves_most_of_the_budget():
    budget = Budget(SETTINGS, MIDNIGHT_S)
    for confidence in np.random.default_rng(0).random(1000):
        budget.spend(200_000 * budget.admits(confidence, 200_000))
    assert 0.05e8 < budget.ledger.spent_bytes < 0.35e8


def test_one_flood_does_not_leave_later_periods_unused():
    budget, random = Budget(UplinkSettings(url="mqtt://cloud", budget="2MB/hour"), MIDNIGHT_S), np.random.default_rng(0)
    for second in range(0, 7200 - 30, 30):
        for confidence in random.random(300 if second < 300 else 1):
            budget.spend(20_000 * budget.admits(confidence, 20_000))
        budget.advance(30, MIDNIGHT_S + second + 30)
    assert 1.8e6 < budget.ledger.spent_bytes <= 2e6


@pytest.mark.parametrize(("text", "spent", "left_s"), [("3GB/month", 9e7, 30.5 * DAY_S), ("2MB/hour", 0, 3600)])
def test_another_period_begins_at_once(text, spent, left_s):
    settings = UplinkSettings(url="mqtt://cloud", budget=text)
    ledger = Budget(settings, MIDNIGHT_S + DAY_S / 2, spent_at_noon().saved()).ledger
    assert (ledger.spent_bytes, ledger.left_s) == (spent, left_s)


NOON_S = MIDNIGHT_S + DAY_S / 2


@pytest.mark.parametrize("boots_at_s", [NOON_S, NOON_S - 1800, 0])
@pytest.mark.parametrize(("off_s", "spent"), [(3 * DAY_S, 1000), (3600, 9e7 + 1000)])
def test_time_that_a_board_was_off_counts_once_its_clock_is_set(boots_at_s, off_s, spent):
    budget = Budget(SETTINGS, boots_at_s, spent_at_noon().saved())
    budget.spend(1000)
    budget.advance(1, NOON_S + off_s + 1)
    assert (budget.ledger.spent_bytes, budget.ledger.left_s) == (
        spent,
        pytest.approx((DAY_S / 2 - off_s) % DAY_S, abs=2),
    )
    budget.spend(5e6)
    budget.advance(1, NOON_S + 9 * DAY_S)  # only the first setting of the clock can be an absence
    assert budget.ledger.spent_bytes == spent + 5e6


@pytest.mark.parametrize("restarts", [True, False])
def test_a_clock_that_was_behind_refills_nothing_when_it_is_put_right(restarts):
    budget = Budget(SETTINGS, NOON_S - 3 * DAY_S, spent_at_noon().saved())
    budget = Budget(SETTINGS, NOON_S - 3 * DAY_S + 100, budget.saved())
    if restarts:
        budget = Budget(SETTINGS, NOON_S + 200, budget.saved())
    budget.advance(1, NOON_S + 201)
    assert (budget.ledger.spent_bytes, budget.ledger.left_s) == (9e7, DAY_S / 2 - 201)


@pytest.mark.parametrize("wrong_from_the_start", [True, False])
@pytest.mark.parametrize("jump_s", [3 * DAY_S, DAY_S / 2 - 50])
def test_a_wrong_jump_forward_is_taken_back_when_the_clock_returns(wrong_from_the_start, jump_s):
    budget = Budget(SETTINGS, NOON_S + jump_s * wrong_from_the_start, spent_at_noon().saved())
    for second in (100, 200):
        budget.advance(100, NOON_S + jump_s + second)
        budget.spend(1000)
    budget.advance(100, NOON_S + 300)
    assert (budget.ledger.spent_bytes, budget.ledger.left_s) == (9e7 + 2000, DAY_S / 2 - 300)
    assert Budget(SETTINGS, NOON_S + 4 * DAY_S, budget.saved()).ledger.spent_bytes == 0


def test_a_small_step_back_does_not_take_back_a_true_absence():
    budget = Budget(SETTINGS, NOON_S, spent_at_noon().saved())
    budget.advance(1, NOON_S + 3 * DAY_S), budget.advance(1, NOON_S + 3 * DAY_S - 600)
    assert budget.ledger.spent_bytes == 0


def test_a_gateway_keeps_its_spent_budget_after_its_clock_was_wrong_for_a_moment(site, broker, probe):
    ahead_s = round(NOON_S - time.time())
    set_clock(clock := site.folder / "clock", f"{ahead_s:+}")
    (state := site.folder / "state-gw").mkdir()
    (state / "budget.json").write_bytes(msgspec.json.encode(spent_at_noon().saved()))
    site.gateway(broker, '[uplink]\nbudget = "100MB/day"', environment=wall_clock_from(clock))
    wait_for(lambda: probe.status()["budget"]["spent_bytes"] >= 9e7)
    set_clock(clock, f"{ahead_s + 3 * DAY_S:+}")
    wait_for(lambda: probe.status()["budget"]["spent_bytes"] < 9e7)
    set_clock(clock, f"{ahead_s:+}")
    wait_for(lambda: probe.status()["budget"]["spent_bytes"] >= 9e7)


def test_a_clock_that_stays_behind_still_counts_time_that_the_gateway_is_off():
    behind = Budget(SETTINGS, NOON_S - 300 * DAY_S, spent_at_noon().saved())
    assert Budget(SETTINGS, NOON_S - 299 * DAY_S, behind.saved()).ledger.spent_bytes == 0


def test_a_damaged_total_leaves_only_the_share_of_the_time_that_is_left():
    assert Budget(SETTINGS, MIDNIGHT_S + 0.75 * DAY_S, lost=True).ledger.spent_bytes == 7.5e7
