"""The decisions behind a push, and what a swap keeps."""

import json
import re
import stat
import subprocess
from dataclasses import replace
from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from gateway.errors import UsageError
from gateway.fleet import record
from gateway.fleet.keys import trusted_keys
from gateway.fleet.push import Push, signed_payload, verified_push
from gateway.fleet.report import Report
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import Bundle
from gateway.model.manifest import LocalRung, Manifest
from gateway.settings.daemon import GatewaySettings
from gateway.settings.fleet import PUSHABLE, check_pushable
from gateway.settings.pipeline import PipelineSettings
from offramp.fleet.canaries import choose_canaries
from offramp.fleet.change import read_change
from offramp.fleet.index import Index, unpack_index
from offramp.fleet.key import FleetKey, generate
from offramp.fleet.roster import Peer, StatusSummary
from rig.fleet import TRUSTING, Operator, threshold
from rig.site import early_in_a_billing_period, offramp, wait_for


def push(version, target="all", **fields):
    return Push(version, f"id{version}", root="offramp", target=target, **fields)


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "key"
    keys = trusted_keys([generate(path)])
    return signed_payload(push(3, tables={"log": {"level": "debug"}}), FleetKey(path).sign), keys


@given(st.integers(0), st.binary(max_size=4), st.integers(0, 4))
def test_any_change_to_a_signed_push_is_refused(signed, at, inserted, removed):
    payload, keys = signed
    at %= len(payload)
    changed = payload[:at] + inserted + payload[at + removed :]
    if changed == payload:
        assert verified_push(changed, keys, "offramp", "all").tables == {"log": {"level": "debug"}}
    else:
        with pytest.raises(UsageError):
            verified_push(changed, keys, "offramp", "all")


def test_a_push_is_bound_to_its_root(signed):
    with pytest.raises(UsageError, match="another target, offramp/fleet/all"):
        verified_push(*signed, "staging", "all")


@given(st.binary())
def test_a_damaged_index_is_an_empty_one(payload):
    assert unpack_index(payload) == Index()


def test_nothing_pushable_is_a_path_or_a_secret_and_all_of_it_exists():
    for name, keys in PUSHABLE.items():
        annotation = GatewaySettings.model_fields[name].annotation
        table = (get_args(annotation) or [annotation])[-1]
        for key in keys - {"bundle"}:
            assert not re.search("Path|Secret", str(table.model_fields[key]))


def test_each_pipeline_setting_has_been_judged_pushable_or_not():
    assert set(PipelineSettings.model_fields) - PUSHABLE["pipelines"] == {"interface", "capture", "queue_bytes"}


@pytest.mark.parametrize(
    "tables",
    [
        {"fleet": {"public_key": "mine.pub"}},
        {"uplink": {"url": "mqtt://127.0.0.1"}},
        {"state_dir": "elsewhere"},
        {"http": {"listen": "127.0.0.1:1"}},
        {"runtime": {"provider_options": {}}},
        {"battery": {"file": "capacity"}},
        {"pipelines": {"net": {"capture": "dump.pcap"}}},
        {"pipelines": {"net": {"interface": "lo"}}},
        {"pipelines": {"net": {"not_yet_invented": 1}}},
        {"pipelines": {"net": 1}},
        {"pipelines": []},
    ],
)
def test_a_push_may_set_only_what_is_listed(tables):
    with pytest.raises(UsageError):
        check_pushable(tables)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pipelines.door]\ntreshold = 1", 'pipelines.door.treshold cannot be pushed; did you mean "threshold"'),
        ("[pipelines.door]\nthreshold = nan", "pipelines.door.threshold must be a finite number"),
        ('[pipelines.door]\nbundle = "change.toml"', r"pipelines.door.bundle: .*not a bundle"),
        ("[outbox]\nmax_bytes = -1", "outbox.max_bytes must be greater than 0"),
    ],
)
def test_a_wrong_change_is_caught_before_it_is_sent(tmp_path, text, message):
    (tmp_path / "change.toml").write_text(text)
    with pytest.raises(UsageError, match=f"change.toml: {message}"):
        read_change(tmp_path / "change.toml")


def test_keygen_keeps_the_key_private_and_never_overwrites_one(tmp_path):
    key = tmp_path / "fleet.key"
    assert offramp("fleet", "keygen", "-o", key).returncode == 0
    content = key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert (offramp("fleet", "keygen", "-o", key).returncode, key.read_bytes()) == (2, content)
    with pytest.raises(UsageError, match="holds a PEM private key"):
        trusted_keys([key])
    with pytest.raises(UsageError, match=r"without \.pub"):
        FleetKey(tmp_path / "fleet.key.pub")


def test_keys_are_those_of_openssl(tmp_path):
    def openssl(*words):
        return subprocess.run(["openssl", *words], capture_output=True, check=True).stdout

    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    assert generate(ours).read_bytes() == openssl("pkey", "-in", ours, "-pubout")
    theirs.write_bytes(openssl("genpkey", "-algorithm", "ed25519"))
    both = (tmp_path / "ours.pub").read_bytes() + openssl("pkey", "-in", theirs, "-pubout")
    (tmp_path / "both.pub").write_bytes(b"\xef\xbb\xbf" + both.replace(b"\n", b"\r\n"))  # as Notepad saves it
    keys = trusted_keys([tmp_path / "both.pub"])
    assert [verifies(FleetKey(theirs).sign(b"push"), b"push") for verifies in keys] == [False, True]


@given(st.binary(max_size=80))
def test_a_damaged_key_is_refused_in_words(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "damaged.pub"
    path.write_bytes(b"-----BEGIN PUBLIC KEY-----\n" + body)
    with pytest.raises(UsageError, match="not an Ed25519 public key"):
        trusted_keys([path])


def test_a_canary_stands_in_for_a_layer_only_while_it_is_the_newer():
    targets, canary = ["all", "group/north"], push(5, "canary/gw", stands_for="all")
    layers = {"all": push(4), "group/north": push(2, "group/north"), "canary/gw": canary}
    assert record.in_order(layers, targets) == [canary, layers["group/north"]]
    assert record.in_order(layers | {"all": push(5)}, targets)[0] == push(5)


def test_a_rollback_returns_to_the_last_healthy_state():
    first = record.applied(record.FleetRecord(), {"all": push(1, probation_s=9)}, {"door": 0}, changed=True)
    hasty = record.applied(first, {"all": push(2, probation_s=9)}, {"door": 0}, changed=True)
    assert record.rolled_back(hasty, "errors").layers == {}
    patient = record.applied(record.with_probation(first, healthy=True), {"all": push(2)}, {"door": 0}, changed=True)
    assert record.rolled_back(patient, "errors").layers == first.layers


def test_clean_restarts_never_count_as_crashes():
    state = record.applied(record.FleetRecord(), {"all": push(1)}, {}, changed=True)
    for _ in range(5):
        state = record.started(record.stopped(state), "boot")
    assert state.layers == {"all": push(1)}


@pytest.mark.parametrize(
    ("usual_errors", "boots", "stays"), [({"door": 0}, "aaaa", False), ({"door": 0}, "abcd", True), ({}, "aaaa", True)]
)
def test_a_model_that_crashes_after_a_while_is_dropped_but_not_for_power_cuts(usual_errors, boots, stays):
    state = record.applied(record.FleetRecord(), {"all": push(1)}, usual_errors, changed=True)
    for boot, next_boot in pairwise(boots):
        state = record.started(record.with_probation(state, steady_in=boot), next_boot)
    assert bool(state.layers) == stays


def test_a_failed_version_stays_refused_when_an_older_one_is_rolled_back():
    state = record.applied(record.FleetRecord(), {"all": push(1)}, {"door": 0}, changed=True)
    verdict = record.rolled_back(record.failed(state, {"all": push(2)}, "it crashed"), "errors").newest["all"]
    assert (verdict.version, verdict.problem) == (2, "it crashed; version 1 was rolled back: errors")


@pytest.mark.parametrize(("wish", "count"), [("10%", 2), ("1 %", 1), ("100%", 14), ("3", 3), ("gw-3, gw-4", 2)])
def test_canaries_are_online_and_rounded_up(wish, count):
    members = {f"gw-{n}": Peer(StatusSummary(online=n > 0, fleet=Report())) for n in range(15)}
    chosen = choose_canaries(wish, members)
    assert (len(chosen), "gw-0" in chosen) == (count, False)


def test_a_roll_call_and_the_index_stand_in_for_retained_status(site, broker, probe, bundles):
    """As on AWS IoT, where a wildcard subscription gets none."""
    operator = Operator(site, broker, probe)
    _, other = operator.gateways("gw", "gw-2")
    assert operator.push("", "--all").returncode == 0
    other.stop()
    for id in ("gw", "gw-2"):
        probe.send(f"offramp/gateway/{id}/status", b"", retain=True).wait_for_publish()
    run = operator.push(threshold(0), "--all")
    assert (run.returncode, "gw confirmed" in run.stdout, "gw-2 offline" in run.stdout) == (1, True, True)


def sum_bundle(highest):
    """Its scores are the sums of two channels over a window of four readings."""
    graph = helper.make_graph(
        [helper.make_node("ReduceSum", ["window"], ["logits"], axes=[2], keepdims=0)],
        "sums",
        [helper.make_tensor_value_info("window", TensorProto.FLOAT, ["batch", 2, 4])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 2])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    spec = SensorInput(("a", "b"), 4, 4, ranges=((0, highest),) * 2)
    manifest = Manifest(name=f"to-{highest}", labels=("a", "b"), rungs=(LocalRung(input=spec),))
    return Bundle(manifest, (model.SerializeToString(),))


def test_a_half_full_window_outlasts_a_swap_to_a_retrained_model(site, broker, probe):
    sum_bundle(1).save(site.folder / "old.bundle"), sum_bundle(1000).save(site.folder / "new.bundle")
    operator = Operator(site, broker, probe)
    operator.gateway('[pipelines.pump]\ntopics = "pump"\nbundle = "old.bundle"\ngap_s = 600\n' + TRUSTING)
    for _ in range(2):
        probe.send("pump", json.dumps({"a": 0, "b": 900}))
    assert operator.push('[pipelines.pump]\nbundle = "new.bundle"').returncode == 0
    for _ in range(2):
        probe.send("pump", json.dumps({"a": 1, "b": 0}))
    assert probe.result(label="b")["model"].startswith("to-1000@")


def test_a_download_waits_for_the_budget_and_holds_up_no_other_layer(site, broker, probe, bundles):
    big = replace(sum_bundle(1), trained_on=np.random.default_rng(0).bytes(400_000))
    big.save(site.folder / "big.bundle")
    operator = Operator(site, broker, probe)
    site.gateway(
        broker, '[uplink]\nbudget = "200kB/hour"\n' + TRUSTING, environment=early_in_a_billing_period(site.folder)
    )
    probe.online()
    with operator.begin_push('[pipelines.pump]\ntopics = "pump"\nbundle = "big.bundle"', "--all") as push:
        assert any("waits for its data budget" in line for line in push.stderr)
        push.kill()
    assert operator.push("[outbox]\nmax_samples = 5").returncode == 0
    assert wait_for(lambda: probe.status()["budget"]["spent_bytes"]) < 200_000
