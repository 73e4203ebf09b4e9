import json
from dataclasses import replace

import numpy as np
import pytest

from gateway.learn.drift import AgreementDrift, ConfidenceDrift
from gateway.learn.site import Site
from gateway.model.ladder import Rule
from gateway.model.manifest import ALWAYS_LEAVE
from offramp.evaluation.learning import Replay, over_time
from offramp.evaluation.subjects import on_saved_scores
from rig.logits import made_scores, save_stand_ins, stream_live
from rig.models import GREY, frame, planned_bundle
from rig.site import offramp, wait_for

CLASSES = 30
QUANTILES = np.arange(1, 20) / 20


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scores, path = (
        made_scores(6000, (2.5, 3.3), shares=(1 / CLASSES,) * CLASSES),
        tmp_path_factory.mktemp("s") / "s.npz",
    )
    np.savez(path, edge=scores.rungs[0].logits, cloud=scores.rungs[1].logits, labels=scores.labels)
    return path


@pytest.fixture(scope="module")
def subject(saved):
    return on_saved_scores(saved)


def rows_of(subject, classes):
    return np.flatnonzero(np.isin(subject.scores.labels, classes))


def test_a_site_with_few_classes_offloads_less_and_loses_no_accuracy(subject):
    stream = Replay(subject).stream(rows_of(subject, range(8)))
    assert stream.offloaded[800:].mean() < 0.6 * stream.base_offloaded[800:].mean()
    assert stream.right[800:].mean() > stream.base_right[800:].mean() - 0.01


def test_nothing_is_adopted_where_there_is_nothing_to_learn(subject):
    stream = Replay(subject).stream(np.arange(1500))
    assert (stream.offloaded == stream.base_offloaded).all()


def test_accuracy_recovers_when_the_sites_classes_change(subject):
    stream = Replay(subject).stream(np.r_[rows_of(subject, range(8))[:800], rows_of(subject, range(8, 16))])
    assert stream.right[900:1300].mean() > stream.base_right[900:1300].mean() - 0.02


@pytest.mark.parametrize(("threshold", "sure"), [(0.5, [False, False, True]), (ALWAYS_LEAVE, [True] * 3)])
def test_learning_never_overrules_the_base_model_on_a_seldom_seen_class(threshold, sure):
    site = Site((1, 0.2, 0.005), 1, 0.3, 800)
    seldom, newcomer, slip = [0.4, 0.6, 0], [0.2, 0, 0.8], [0.45, 0, 0.55]
    answers, leaves = site.answers(np.float32([seldom, newcomer, slip]), Rule("normal", (threshold, -1)), 0)
    assert (answers.argmax(axis=1).tolist(), leaves.tolist()) == ([1, 2, 0], sure)


def test_the_confidence_alarm_fires_on_a_shift_and_clears_after_it():
    drift, random, alarmed = ConfidenceDrift(QUANTILES, 1000), np.random.default_rng(0), []
    for confidences in (random.random(10_000), 0.7 * random.random(500), random.random(2000)):
        alarmed.append([drift.sample(each) or drift.alarmed for each in confidences])
    assert (any(alarmed[0]), alarmed[1][-1], alarmed[2][-1]) == (False, True, False)


def test_a_model_that_is_always_certain_raises_no_alarm():
    drift = ConfidenceDrift([1.0] * 19, 1000)
    assert not any(drift.sample(1.0) or drift.alarmed for _ in range(5000))


def test_the_agreement_alarm_fires_only_on_a_clear_fall():
    drift, random = AgreementDrift(), np.random.default_rng(0)
    assert not any(drift.audit(agrees, 0.97, 500) or drift.alarmed for agrees in random.random(5000) < 0.97)
    assert any(drift.audit(agrees, 0.97, 500) or drift.alarmed for agrees in random.random(60) < 0.6)


def test_evaluate_plots_a_stream_with_and_without_learning(saved, tmp_path):
    run = offramp("evaluate", "--scores", saved, "--learn", "--json", "--report", tmp_path / "report.html")
    assert json.loads(run.stdout)["learning"][-1]["samples"] == 6000
    assert "with learning" in (tmp_path / "report.html").read_text()


def test_a_stream_of_weighted_samples_gives_the_figures_of_what_it_stands_for(subject):
    unsure = Replay(subject).stream(np.arange(len(subject.scores)), audit=0).base_offloaded
    weighted = replace(subject, scores=replace(subject.scores, weights=np.where(unsure, 1.0, 1000.0)))
    assert max(stretch.base_offload_share for stretch in over_time(weighted)) < 0.1 < unsure.mean()


@pytest.mark.usefixtures("bundles")
def test_falling_agreement_moves_the_gateway_to_a_more_careful_plan(site, broker, probe):
    planned_bundle().save(site.folder / "planned.bundle")
    site.worker(broker, ["large.bundle"])
    site.gateway(broker, '[pipelines.door]\ntopics = "frames"\nbundle = "planned.bundle"\naudit = 1')
    probe.online(), probe.online("w", "worker")
    for _ in range(20):
        probe.send("frames", frame((200, 0, 120)))  # sure to be red here, and blue in the cloud
    wait_for(lambda: probe.status()["pipelines"]["door"]["plan"] == "careful")
    assert probe.status()["pipelines"]["door"]["drift"] == {"agreement": True, "confidence": False}
    for _ in range(60):
        probe.send("frames", GREY)
    wait_for(lambda: "less sure" in probe.status()["alarms"].get("confidence door", ""))


def test_a_live_gateway_learns_its_site_keeps_it_through_a_kill_and_can_be_reset(site, broker, probe, subject):
    bundle = save_stand_ins(subject, site.folder)
    site.worker(broker, ["cloud.bundle"])
    tables = '[pipelines.site]\ntopics = "logits"\nbundle = "edge.bundle"\nlearn = true\n'
    gateway, before = site.gateway(broker, tables), bundle.read_bytes()
    probe.online(), probe.online("w", "worker")
    rows = rows_of(subject, range(8))[:1200]
    offloaded = np.array([result["decided_by"] == "cloud" for result in stream_live(probe, subject, rows)])
    assert offloaded[800:].mean() < 0.7 * offloaded[:300].mean()

    def restarted(tables):
        wait_for(lambda: not probe.status()["online"])
        gateway = site.gateway(broker, tables)
        probe.online()
        return gateway, probe.status()["pipelines"]["site"]["learning"]["adopted"]

    gateway.kill()
    gateway, adopted = restarted(tables)
    assert adopted
    gateway.stop()
    assert not restarted(tables + "learn_epoch = 1")[1]
    assert bundle.read_bytes() == before
