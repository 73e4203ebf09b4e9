"""A worker's bundles change while it answers."""

import signal

from gateway.mqtt.requests import new_token, pack_request, unpack_reply
from rig.models import GREY, colour_bundle, large_bundle
from rig.site import patched, slow_worker, wait_for


def ask(probe, model):
    probe.send(f"offramp/cloud/{model}/request/gw", pack_request(token := new_token(), GREY))
    return token


def replies(probe):
    return {reply.token: reply for reply in (unpack_reply(each.payload) for each in probe.on("offramp/+/gw/reply"))}


def test_a_reload_adds_changes_and_removes_models_and_every_request_is_answered(site, broker, probe):
    old, new, gone, added = large_bundle(), colour_bundle("large"), colour_bundle("gone"), colour_bundle("added")
    old.save(site.folder / "models/large.bundle"), gone.save(site.folder / "models/gone.bundle")
    worker = site.worker(broker, ["models"], launcher=patched(slow_worker(0.01)))
    probe.online("w", "worker")
    waiting = [ask(probe, "gone") for _ in range(100)]
    first = ask(probe, "large")
    wait_for(lambda: first in replies(probe))  # so the worker has the hundred

    new.save(site.folder / "models/large.bundle"), added.save(site.folder / "models/added.bundle")
    (site.folder / "models/gone.bundle").unlink()
    worker.child.send_signal(signal.SIGHUP)
    tokens = []
    while "reloaded" not in worker.output():
        tokens.append(ask(probe, "large"))
        wait_for(lambda: tokens[-1] in replies(probe))
    tokens += [ask(probe, "large"), ask(probe, "added")]

    wait_for(lambda: replies(probe).keys() == {first, *waiting, *tokens})
    answers = replies(probe)
    assert all(reply.scores for reply in answers.values())
    assert [answers[token].model_hash for token in (first, *tokens[-2:])] == [old.hash, new.hash, added.hash]
    wait_for(lambda: probe.status("w", "worker")["models"].keys() == {"large", "added"})


def test_a_worker_waits_for_its_first_bundle_and_keeps_it_when_a_reload_fails(site, broker, probe):
    (models := site.folder / "models").mkdir()
    worker = site.worker(broker, ["models"])

    def alarms():
        return probe.status("w", "worker").get("alarms")

    assert "put a bundle in" in wait_for(alarms)["bundles"]
    large_bundle().save(models / "large.bundle")
    worker.child.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in worker.output() and not alarms())

    (models / "large.bundle").write_bytes(b"half of a copy")
    worker.child.send_signal(signal.SIGHUP)
    assert "large.bundle: not a bundle" in wait_for(alarms)["reload"]
    token = ask(probe, "large")
    assert wait_for(lambda: replies(probe).get(token)).model_hash == large_bundle().hash
