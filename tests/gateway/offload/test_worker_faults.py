"""Workers that are absent, dying, overloaded or wrong."""

import random
import signal
from types import SimpleNamespace

import pytest

from gateway.model.manifest import labels_hash
from gateway.mqtt.requests import unpack_reply
from gateway.offload.queue import CloudQueue
from gateway.offload.request import count_wrong_reply
from gateway.offload.waiting import WaitingSample
from rig.models import COLOURS, DOOR, GREY
from rig.site import patched, slow_worker, wait_for
from rig.standins import ScriptedWorker, reply

pytestmark = pytest.mark.usefixtures("bundles")


def send(probe, count, first=0):
    for n in range(first, first + count):
        probe.send("cameras/front/frame", GREY, id=str(n))


def deciders(probe, count):
    wait_for(lambda: len(probe.finals()) == count)
    return {(result["decided_by"], result["label"], result.get("reason")) for result in probe.finals().values()}


def test_requests_lost_with_one_of_two_workers_go_to_the_other_and_a_retired_one_takes_no_turns(site, broker, probe):
    doomed, _ = site.worker(broker, ["large.bundle"], id="w1"), site.worker(broker, ["large.bundle"], id="w2")
    site.gateway(broker, f"[uplink]\ntimeout_s = 5\n{DOOR}")
    probe.online(), probe.online("w1", "worker"), probe.online("w2", "worker")
    doomed.child.send_signal(signal.SIGSTOP)
    send(probe, 10)
    wait_for(lambda: len(probe.on("offramp/cloud/#")) >= 10)
    doomed.kill()
    assert deciders(probe, 10) == {("cloud", "blue", None)}
    wait_for(lambda: not probe.status("w1", "worker")["online"])
    requests = len(probe.on("offramp/cloud/#"))
    send(probe, 20, first=10)
    assert deciders(probe, 30) == {("cloud", "blue", None)}
    assert len(probe.on("offramp/cloud/#")) == requests + 20


def test_a_late_reply_counts_and_a_second_or_unasked_one_does_not(site, broker, probe):
    def answer(token):
        if len(worker.tokens) == 1:  # so that it times out, and is sent again
            return []
        garbage = random.Random(0).randbytes
        unasked = [b"", garbage(50), b"\x01" + garbage(50), reply(bytes(12), (9, 0, 0))]
        return [*unasked, reply(worker.tokens[0]), reply(worker.tokens[0], (0, 9, 0)), reply(token)]

    worker = ScriptedWorker(site, broker, answer)
    site.gateway(broker, f"[uplink]\ntimeout_s = 1\n{DOOR}")
    probe.online()
    for n in range(2):
        send(probe, 1, first=n)
        probe.result(id=str(n), final=True)
    assert [result["label"] for result in probe.results(id="0", final=True)] == ["blue"]


def test_a_worker_that_is_always_wrong_leaves_the_local_answer_with_the_reason(site, broker, probe):
    worker = ScriptedWorker(site, broker)
    site.gateway(broker, DOOR)
    probe.online()
    wrongs = [
        ("other_labels", lambda token: [reply(token, labels=("cat", "dog", "fox"))]),
        ("worker_failed", lambda token: [reply(token, (0, 0, float("nan")))]),
        ("worker_failed", lambda token: [reply(token, range(7))]),
    ]
    for n, (reason, worker.answer) in enumerate(wrongs):
        send(probe, 1, first=n)
        final = probe.result(id=str(n), final=True)
        assert (final["decided_by"], final["label"], final["reason"]) == ("edge", "red", reason)


def test_a_worker_that_answers_only_probes_leaves_the_local_answer_with_the_reason(site, broker, probe):
    ScriptedWorker(site, broker, lambda _: [])
    site.gateway(broker, f"[uplink]\ntimeout_s = 0.1\n{DOOR}")
    probe.online()
    send(probe, 1)
    assert deciders(probe, 1) == {("edge", "red", "no_answer")}


def test_one_worker_with_other_labels_costs_no_sample_its_cloud_answer(site, broker, probe):
    ScriptedWorker(site, broker), ScriptedWorker(site, broker, lambda token: [reply(token, labels=("a", "b", "c"))])
    gateway = site.gateway(broker, DOOR)
    probe.online()
    send(probe, 200)
    assert deciders(probe, 200) == {("cloud", "blue", None)}
    assert gateway.output().count('alarm="cloud model large"') == 1


def test_a_sample_that_reaches_only_the_wrong_worker_goes_on_trying_up_to_a_limit():
    queue, route = CloudQueue(), SimpleNamespace(labels_hash=labels_hash(COLOURS))
    sample = WaitingSample(SimpleNamespace(failures=0, pipeline="door"), route, "large")
    wrong, reasons = unpack_reply(reply(bytes(12), labels=("a", "b", "c"))), []
    for now_s in range(1, 33):
        queue.answered(now_s - 0.5)
        reasons.append(count_wrong_reply(sample, queue, wrong, "other labels", now_s))
    assert reasons == [None] * 31 + ["other_labels"]


def test_an_overloaded_worker_says_so_and_every_sample_is_still_answered(site, broker, probe):
    config = f'id = "w"\nbundles = "large.bundle"\nmax_wait_s = 0.02\n[broker]\nurl = "{broker.url}"'
    site.start("worker", config, "w", launcher=patched(slow_worker(0.02)))
    site.gateway(broker, DOOR)
    probe.online(), probe.online("w", "worker")
    send(probe, 60)
    assert deciders(probe, 60) == {("cloud", "blue", None)}
    assert wait_for(lambda: probe.status("w", "worker")["turned_away"]) < 180


def test_a_worker_replies_only_to_the_gateway_in_the_requests_topic_and_survives_garbage(site, broker):
    probe = site.probe(broker, "#")
    site.worker(broker, ["large.bundle"])
    probe.online("w", "worker")
    for gateway, payload in [("a", b""), ("a", b"\x02" + bytes(20)), ("", b"\x01" + bytes(12)), ("a", b"\x01" * 99)]:
        probe.send(f"offramp/cloud/large/request/{gateway}", payload)
    probe.send("offramp/cloud/large/request/b", b"\x01" + bytes(12) + GREY)
    wait_for(lambda: len(probe.on("offramp/gateway/#")) == 2)
    assert {message.topic for message in probe.on("offramp/gateway/#")} == {
        f"offramp/gateway/{id}/reply" for id in "ab"
    }


def test_a_worker_whose_model_has_failed_exits_and_turns_no_sample_into_an_error(site, broker, probe):
    breaks = "import onnxruntime as ort, cloud_worker.worker as w\nstart = w.Worker.start\n"
    breaks += "w.Worker.start = lambda self: setattr(ort.InferenceSession, 'run', None) or start(self)"
    worker = site.worker(broker, ["large.bundle"], launcher=patched(breaks))
    probe.online("w", "worker")
    probe.send("offramp/cloud/large/request/gw", b"\x01" + bytes(12) + GREY)
    assert worker.child.wait(30) == 1
    assert not probe.on("offramp/gateway/gw/reply")
