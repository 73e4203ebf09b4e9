from dataclasses import replace

import numpy as np
import pytest

from gateway.inputs.sample import Copy
from gateway.model.ladder import Rule, exits
from gateway.model.manifest import NEVER_LEAVE, CloudRung, LocalRung
from offramp.calibration.copies import try_copies
from offramp.calibration.figures import estimate, figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.grid import grid_of
from offramp.calibration.losses import losses_of
from offramp.calibration.outcomes import is_skewed, outcomes_of
from offramp.calibration.plans import fit, normal_plan
from offramp.calibration.reliability import rung_figures
from offramp.calibration.scores import RungScores, climb
from offramp.calibration.temperature import fit_rungs
from rig.logits import made_rungs, made_scores


def normal(fitted):
    return fitted.calibration.plans[fitted.calibration.normal]


def on_new_data(fitted, scores):
    return figures_of(outcomes_of(fitted.rungs, scores, fitted.calibration.measure).under(normal(fitted).thresholds))


def test_each_rung_gets_the_temperature_that_undoes_its_overconfidence():
    scores = made_scores(4000, (1.5, 2.5), overconfidence=3)
    rungs = fit_rungs(made_rungs(), scores)
    assert [rung.temperature for rung in rungs] == pytest.approx([3, 3], rel=0.1)
    edge = rung_figures(rungs, scores)[0]
    assert edge.after.ece < 0.03 < 0.15 < edge.before.ece


def test_data_with_no_mistakes_does_not_make_every_sample_certain():
    scores = made_scores(200, (9, 9), overconfidence=0.05)
    assert fit_rungs(made_rungs(), scores)[0].temperature > 0.2


def test_a_rung_is_blended_only_where_the_one_below_knows_more_and_the_top_never():
    scores = made_scores(3000, (2, 2, 4))
    assert [rung.blend for rung in fit_rungs(made_rungs(2), scores)] == pytest.approx([0, 1, 0], abs=0.15)
    repeated = replace(scores, rungs=(scores.rungs[0], scores.rungs[0], scores.rungs[2]))
    assert fit_rungs(made_rungs(2), repeated)[1].blend == 0


def test_the_grid_agrees_with_the_rule_in_every_cell_tried():
    random = np.random.default_rng(0)
    scores = replace(made_scores(300, (1, 2, 3, 4)), weights=random.uniform(0.2, 2, 300))
    scores = replace(
        scores, rungs=(*scores.rungs[:2], RungScores(scores.rungs[2].logits, np.ones(300)), scores.rungs[3])
    )
    rungs = fit_rungs((*made_rungs(2), CloudRung()), scores)
    outcomes, probabilities = outcomes_of(rungs, scores, "margin"), list(climb(rungs, scores))
    losses = losses_of(rungs, scores, outcomes, 0.005)
    grid = grid_of(outcomes, losses)
    for cell in [0, len(grid.loss) - 1, *random.integers(len(grid.loss), size=40)]:
        decisions = outcomes.under(grid.thresholds(cell))
        assert (decisions.exits == exits(probabilities, Rule("cell", grid.thresholds(cell)))).all()
        assert grid.loss[cell] == pytest.approx(losses.of(decisions, losses.estimates))
        assert grid.offload_share[cell] == pytest.approx(decisions.offload_share)
        assert grid.sent_bytes[cell] == pytest.approx(decisions.mean_bytes)
        assert grid.compute_ms[cell] == pytest.approx(decisions.compute_ms)


@pytest.mark.parametrize("measure", ["margin", "entropy", "top"])
def test_thresholds_from_a_few_hundred_samples_keep_the_tolerance_on_new_data(measure):
    fresh = made_scores(20_000, (2, 3), seed=99)
    fits = [fit(made_rungs(), made_scores(300, (2, 3), seed), Goal(0.01, measure=measure)) for seed in range(12)]
    assert 0.001 < np.mean([on_new_data(each, fresh).loss.value for each in fits]) <= 0.01


def test_without_labels_the_tolerance_is_disagreement_with_the_top_rung():
    fitted = fit(made_rungs(), replace(made_scores(3000), labels=None), Goal(0.02))
    fresh = replace(made_scores(20_000, seed=1), labels=None)
    assert not fitted.calibration.labelled
    assert on_new_data(fitted, fresh).accuracy.value == pytest.approx(0.98, abs=0.006)


@pytest.mark.parametrize("share", [0, 0.3, 0.9, 1])
def test_an_offload_share_is_met(share):
    fitted = fit(made_rungs(), made_scores(2000), Goal(offload_share=share))
    assert on_new_data(fitted, made_scores(10_000, seed=1)).offload_share.value == pytest.approx(share, abs=0.03)


def test_a_skewed_set_does_not_cost_the_rare_classes_their_recall():
    shares = (0.96, 0.02, 0.02)
    fitted = fit(made_rungs(), made_scores(4000, (1.5, 4), shares=shares), Goal(0.02))
    figures = on_new_data(fitted, made_scores(50_000, (1.5, 4), seed=1, shares=shares))
    assert figures.top_balanced_accuracy - figures.balanced_accuracy < 0.04
    assert normal(fitted).balanced_accuracy < normal(fitted).accuracy


def test_many_classes_with_an_example_or_two_each_are_not_skewed():
    assert not is_skewed(np.random.default_rng(0).integers(1000, size=500), np.ones(500))


def test_a_weight_counts_as_that_many_samples():
    scores = made_scores(1000)
    unsure = outcomes_of(made_rungs(), scores, "margin").confidence[0] < 0.5
    plain = normal(fit(made_rungs(), scores, Goal(offload_share=0.3)))
    weighted = normal(fit(made_rungs(), replace(scores, weights=np.where(unsure, 0.1, 1.2)), Goal(offload_share=0.3)))
    assert weighted.thresholds[0] > plain.thresholds[0] + 0.1


def test_plans_run_from_the_most_accurate_to_the_cheapest_and_none_is_beaten():
    plans = fit(made_rungs(2), made_scores(1500, (1.5, 2, 4)), Goal()).calibration.plans
    costs = np.array([(-plan.accuracy, plan.sent_bytes, plan.compute_ms) for plan in plans])
    assert (np.diff(costs[:, 0]) >= 0).all()
    assert (costs[:, None] <= costs).all(axis=2).sum() == len(plans)
    assert plans[-1].compute_ms < 1.3
    assert any(plan.offload_share == 0 and plan.compute_ms > 1.3 for plan in plans)


def test_with_no_cloud_the_normal_plan_saves_compute_against_the_last_exit():
    fitted = fit(made_rungs(3, cloud=False), made_scores(2000, (2.5, 3, 3.5), cloud=False), Goal())
    figures = on_new_data(fitted, made_scores(20_000, (2.5, 3, 3.5), seed=1, cloud=False))
    assert figures.compute_ms < 1.5
    assert figures.loss.value < 0.01
    assert normal(fitted).agreement is None


def test_a_guarantee_holds_as_often_as_it_says_and_still_saves_offloads():
    fresh = made_scores(40_000, (2.5, 3.5), seed=999)
    fits = [fit(made_rungs(), made_scores(1500, (2.5, 3.5), seed), Goal(0.01, guarantee=0.8)) for seed in range(30)]
    figures = [on_new_data(each, fresh) for each in fits]
    assert np.mean([each.loss.value <= 0.01 for each in figures]) >= 0.8
    assert np.mean([each.offload_share.value for each in figures]) < 0.5


def test_too_little_data_for_a_guarantee_leaves_everything_to_the_top_rung():
    fitted = fit(made_rungs(), made_scores(200), Goal(guarantee=0.9))
    assert fitted.calibration.guarantee is None
    assert normal(fitted).offload_share == 1


def test_the_interval_for_the_loss_covers_the_loss_on_new_data():
    fresh, covered = made_scores(20_000, (2, 3), seed=999), []
    for seed in range(25):
        fitted = fit(made_rungs(), made_scores(300, (2, 3), seed), Goal(0.02))
        expected = figures_of(fitted.held_out).loss
        covered.append(expected.low <= on_new_data(fitted, fresh).loss.value <= expected.high)
    assert np.mean(covered) >= 0.88


def test_repeats_of_one_group_do_not_narrow_an_interval():
    def width(scores):
        outcomes = outcomes_of(made_rungs(), scores, "margin")
        interval = estimate(outcomes, outcomes.right[0] * 1.0)
        return interval.high - interval.low

    scores = made_scores(200)
    assert width(scores.rows(np.repeat(np.arange(200), 10))) == pytest.approx(width(scores), rel=0.1)


def mean_figures(rungs, population, count, draws=60):
    """The normal plan's true loss and offload share, as means over many small draws from a population."""
    results = []
    for seed in range(draws):
        drawn = population.rows(np.random.default_rng(seed).choice(len(population), count, replace=False))
        fitted, thresholds = normal_plan(rungs, drawn, Goal())
        figures = figures_of(outcomes_of(fitted, population, "margin").under(thresholds))
        results.append((figures.loss.value, figures.offload_share.value))
    return np.mean(results, axis=0)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_mean_loss_keeps_the_tolerance_with_little_data_and_still_saves_offloads(labelled):
    population = made_scores(6000, (2, 4))
    population = population if labelled else replace(population, labels=None)
    (few_loss, few_share), (loss, share) = (mean_figures(made_rungs(), population, count) for count in (50, 500))
    assert max(few_loss, loss) <= Goal.tolerance
    assert max(share, few_share) < 0.92


def test_the_mean_loss_keeps_the_tolerance_where_a_model_is_sometimes_sure_and_wrong():
    population = made_scores(6000, (5, 7))
    population.rungs[0].logits[:150] = np.roll(population.rungs[0].logits[:150], 1, axis=1)
    assert mean_figures(made_rungs(), population, 60, draws=200)[0] <= Goal.tolerance


def test_repeats_of_a_few_samples_do_not_make_the_plan_bolder():
    scores = made_scores(60, (2, 4))
    once, repeated = (fit(made_rungs(), scores.rows(np.repeat(np.arange(60), n)), Goal()) for n in (1, 30))
    assert normal(repeated).offload_share >= normal(once).offload_share - 0.1


@pytest.mark.parametrize(("second_exit_ms", "traded"), [(0.01, False), (1, True)])
def test_accuracy_is_traded_only_for_a_real_saving_of_time(second_exit_ms, traded):
    rungs = (LocalRung(cost_ms=1), LocalRung(cost_ms=second_exit_ms))
    fitted = fit(rungs, made_scores(3000, (2.5, 4), cloud=False), Goal(0.04))
    loss = on_new_data(fitted, made_scores(20_000, (2.5, 4), seed=1, cloud=False)).loss.value
    plans = fitted.calibration.plans
    assert (loss > 0.01) == (plans[0].accuracy - plans[-1].accuracy > 0.01) == traded


def test_no_plan_skips_one_copy_and_sends_the_next():
    scores = made_scores(800, (2, 0.1, 4, 4))
    sized = (
        RungScores(rung.logits, np.full(800, size)) for rung, size in zip(scores.rungs, (0, 9, 10, 99), strict=True)
    )
    plans = fit(
        (*made_rungs(), CloudRung(), CloudRung()), replace(scores, rungs=tuple(sized)), Goal()
    ).calibration.plans
    second_sent = [plan for plan in plans if plan.thresholds[2] < NEVER_LEAVE]
    assert second_sent and all(plan.thresholds[1] < NEVER_LEAVE for plan in second_sent)


@pytest.mark.parametrize(("original_bytes", "qualities"), [(100_000, [40, 85]), (9000, [40])])
def test_a_second_finer_copy_is_added_only_where_originals_are_large(original_bytes, qualities):
    local, top = (scores := made_scores(600, (1.5, 3))).rungs
    scores = replace(scores, rungs=(local, RungScores(top.logits, np.full(600, original_bytes))))
    noise = np.random.default_rng(1).normal(size=top.logits.shape).astype(np.float32)

    def score_copy(rows, copy):
        blur, size = {40: (2.5, 2000), 85: (0.1, 8000)}[copy.quality]
        return RungScores(top.logits + blur * noise, np.full(600, size)).rows(rows)

    copied = try_copies(made_rungs(), scores, Goal(), score_copy, [Copy("jpeg", 40), Copy("jpeg", 85)])
    assert [rung.copy.quality for rung in copied.rungs[1:-1]] == qualities


def test_what_to_expect_is_not_measured_without_a_class_where_each_class_is_one_recording():
    scores = made_scores(400, (0.1, 5), shares=(0.5, 0.5), cloud=False)
    scores.rungs[0].logits[:, 0] += 3  # the first exit always answers with the first class
    fitted = fit(made_rungs(2, cloud=False), replace(scores, groups=scores.labels), Goal(0.02))
    assert figures_of(fitted.held_out).loss.value < 0.05
