"""The head of a taught bundle: first on made-up embeddings, and then in a running gateway."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from gateway.learn.head import HeadLearner, SavedHead
from gateway.learn.memory import MOST_ANSWERS
from gateway.learn.monitor import ModelMonitor
from gateway.learn.observation import Observation
from gateway.model.classifier import load_classifier
from gateway.model.head import Head
from gateway.model.ladder import normal_rule
from gateway.model.matrix import unit_rows
from gateway.model.runner import Answer, Runner
from gateway.policy.conditions import Conditions
from gateway.policy.plans import choose
from gateway.process.alarms import Alarms
from gateway.process.state import StateFolder
from gateway.settings.pipeline import PipelineSettings
from gateway.settings.runtime import RuntimeSettings
from rig.models import COLOURS
from rig.site import wait_for
from rig.taught import YARD, save_taught_pair, shade, taught_pair

EMPTY_DAY, EMPTY_NIGHT, LYNX, DEER, STRANGER = range(5)  # views
LABEL_OF = np.array([0, 0, 1, 2, 2])
VIEWS = np.random.default_rng(0).normal(size=(5, 48))
RULE = normal_rule(taught_pair()[0].manifest)
UNIFORM = np.full(3, 1 / 3, np.float32)


class Stream:
    """A learner, and a cloud that knows each view's label."""

    def __init__(self, noise=0.15):
        self.learner, self.random, self.noise = HeadLearner(Head(classes=3)), np.random.default_rng(1), noise

    def seen(self, views):
        return unit_rows((VIEWS[views] + self.noise * self.random.normal(size=(len(views), 48))).astype(np.float32))

    def answers(self, views, rule=RULE):
        return [
            self.learner.learnt.review(Answer(UNIFORM, 1, False, unfamiliar=True, embedding=row), rule)
            for row in self.seen(views)
        ]

    def tell(self, views, labels=None, cloud_hash="a"):
        clouds = np.float32(0.001 + 0.997 * np.eye(3))[LABEL_OF[views] if labels is None else labels]
        pairs = zip(self.answers(views), clouds, strict=True)
        self.learner.observe(
            [Observation(UNIFORM, True, cloud, cloud_hash, a.embedding, a.signs) for a, cloud in pairs]
        )

    def known(self, view, rule=RULE):
        """The share of new pictures of this view that it answers alone, and rightly."""
        answers = self.answers([view] * 50, rule)
        return np.mean([each.sure and each.probabilities.argmax() == LABEL_OF[view] for each in answers])


def test_it_asks_until_it_has_learnt_and_is_never_sure_of_a_stranger():
    stream = Stream()
    stream.tell([DEER] * 3)
    assert all(each.unfamiliar and not each.sure for each in stream.answers([DEER, LYNX]))
    stream.tell([EMPTY_DAY, DEER] * 10)
    assert min(stream.known(EMPTY_DAY), stream.known(DEER)) > 0.9
    assert all(each.unfamiliar and not each.sure for each in stream.answers([STRANGER] * 50))


def test_a_thousand_empty_days_crowd_out_neither_the_one_lynx_nor_the_night():
    stream = Stream()
    stream.tell([LYNX, EMPTY_NIGHT, EMPTY_NIGHT])
    for _ in range(5):
        stream.tell([EMPTY_DAY] * 210)
    assert stream.learner.status()["answers"] == MOST_ANSWERS
    assert stream.known(EMPTY_NIGHT) > 0.9
    assert all(each.probabilities.argmax() == 1 for each in stream.answers([LYNX] * 20))


def test_a_few_wrong_answers_do_not_take_it_over():
    stream = Stream()
    for _ in range(10):
        stream.tell([EMPTY_DAY, DEER] * 5)
    stream.tell([EMPTY_DAY] * 5, labels=[1] * 5)
    assert not any(each.sure and each.probabilities.argmax() != 0 for each in stream.answers([EMPTY_DAY] * 200))
    for _ in range(10):  # it asks more for a while
        stream.tell([EMPTY_DAY, DEER] * 20)
    assert stream.known(EMPTY_DAY) > 0.8


def test_one_answer_about_a_new_view_is_not_repeated_without_asking_again():
    stream = Stream(noise=0.01)
    stream.tell([EMPTY_DAY, DEER] * 10 + [LYNX])
    assert stream.known(LYNX) == 0
    stream.tell([LYNX])
    assert stream.known(LYNX) == 1


def test_it_asks_more_where_its_answers_have_fared_badly_and_less_as_the_tolerance_grows():
    stream = Stream()
    for _ in range(20):
        stream.tell([EMPTY_DAY] * 5 + [DEER] * 5, labels=[0] * 4 + [1] + [2] * 4 + [1])
    assert stream.known(DEER) < 0.3
    assert stream.known(DEER, replace(RULE, tolerance=0.3)) > 0.7


def test_what_may_be_important_goes_to_the_cloud():
    stream = Stream()
    stream.tell([EMPTY_DAY] * 20 + [DEER] * 20)
    lenient = replace(RULE, tolerance=0.5)
    between = unit_rows(np.float32([0.58 * VIEWS[EMPTY_DAY] + 0.42 * VIEWS[DEER]]))[0]
    answer = Answer(UNIFORM, 1, False, embedding=between)
    assert stream.learner.learnt.review(answer, lenient).sure
    assert not stream.learner.learnt.review(answer, replace(lenient, important=(2,))).sure


def test_it_starts_afresh_when_another_cloud_model_answers():
    stream = Stream()
    stream.tell([EMPTY_DAY, DEER] * 10)
    saved = msgspec.json.decode(msgspec.json.encode(stream.learner.saved()), type=SavedHead)
    stream.learner = HeadLearner(Head(classes=3), saved)
    stream.tell([DEER])
    assert stream.known(DEER) > 0.9
    stream.tell([DEER], cloud_hash="b")
    assert (stream.known(DEER), stream.learner.status()["answers"]) == (0, 1)


@pytest.mark.parametrize(
    ("conditions", "scheme", "name", "points"),
    [
        (Conditions(), None, "normal", 1),
        (Conditions(battery_level=1), None, "balanced", 2.5),
        (Conditions(battery_level=2, link="poor"), None, "saver", 6),
        (Conditions(link="poor"), None, "poor-link", 4),
        (Conditions(), "accurate", "accurate", 0),
    ],
)
def test_each_plan_gives_the_head_a_tolerance(conditions, scheme, name, points):
    settings = PipelineSettings(bundle="yard.bundle", scheme=scheme)
    rule = choose(taught_pair()[0].manifest, RULE, settings, conditions, offloads=True, drifting=False).rule
    assert (rule.name, 100 * rule.tolerance) == (name, pytest.approx(points))


def test_bundles_with_the_same_network_open_it_once(monkeypatch):
    from gateway.model import runner

    opened, open_session = [], runner.open_session
    monkeypatch.setattr(runner, "open_session", lambda *given: opened.append(1) or open_session(*given))
    runtime = runner.RuntimeSettings(model_threads=3)  # unlike that of any other test
    runners = [Runner(bundle, runtime) for bundle in (*taught_pair(), taught_pair(np.eye(3)[::-1])[1])]
    assert len(opened) == 1
    assert [int(each.logits([shade("red", 0)])[0].argmax()) for each in runners[1:]] == [0, 2]


async def test_the_first_fit_is_made_off_the_event_loop_and_before_the_first_sample(tmp_path, monkeypatch):
    from gateway.learn import head

    threads, fit = [], head.FittedHead
    monkeypatch.setattr(head, "FittedHead", lambda *given: threads.append(threading.current_thread()) or fit(*given))
    save_taught_pair(tmp_path)
    running = {}
    monitor = ModelMonitor(running, lambda name: None, set(), StateFolder(tmp_path / "state"), Alarms())
    for epoch, fits in ((0, 1), (0, 1), (1, 2)):  # the start, a push that keeps what was learnt, and one that does not
        settings = PipelineSettings(bundle=tmp_path / "yard.bundle", topics="frames", learn_epoch=epoch)
        classifier = load_classifier("yard", settings, RuntimeSettings())
        await monitor.prepare({"yard": classifier})
        running["yard"] = SimpleNamespace(classifier=classifier, learnt=None)
        monitor.follow()
        assert isinstance(running["yard"].learnt, fit)
        assert len(threads) == fits and threading.current_thread() not in threads


def test_a_live_gateway_learns_keeps_it_through_a_kill_and_drops_it_with_the_cloud_model(site, broker, probe):
    save_taught_pair(site.folder)
    gateway = site.gateway(broker, YARD + "audit = 1")
    probe.online()
    sent = []

    def first_result(colour):
        sent.append(id := f"{colour}-{len(sent)}")
        probe.send("frames", shade(colour, len(sent)), id=id)
        return probe.result(id=id)

    first = first_result("red")
    assert (first["label"], first["class"], first["unfamiliar"], first["final"]) == ("unknown", -1, True, False)
    worker = site.worker(broker, ["yard-cloud.bundle"])
    assert probe.result(id=sent[0], final=True)["label"] == "red"
    wait_for(lambda: [first_result(colour)["final"] for colour in COLOURS[:2]] == [True, True])
    for _ in range(30):  # audits teach it too
        first_result("red")
    saved = site.folder / "state-gw" / "site-yard.json"
    wait_for(lambda: msgspec.json.decode(saved.read_bytes())["head"]["weights"][0][0] >= len(sent) - 10)
    worker.stop()

    def restart():
        gateway.kill()
        wait_for(lambda: not probe.status()["online"])
        gateway.start()
        probe.online()

    restart()
    assert [first_result(colour)["label"] for colour in COLOURS] == ["red", "green", "unknown"]
    save_taught_pair(site.folder, 2 * np.eye(3))
    restart()
    assert first_result("red")["label"] == "unknown"


def test_with_no_cloud_an_untaught_gateway_ends_with_unknown_and_says_so(site, broker, probe):
    save_taught_pair(site.folder)
    site.gateway(broker, YARD + 'offload = false\n[trial]\nsamples = "uncertain"')
    probe.online()
    probe.send("frames", shade("red", 0))
    result = probe.result(final=True)
    assert (result["label"], result["confidence"], result["reason"]) == ("unknown", 0, "offload_off")
    wait_for(lambda: [path.read_bytes() for path in site.folder.glob("state-gw/trial/*.samples")] == [shade("red", 0)])
    for seed in range(20):
        probe.send("frames", shade("red", seed))
    assert "let the cloud answer" in probe.alarm("unfamiliar yard")
