"""Types from one maker are told apart by their model names, never by the firmware of the one unit in DATA."""

import json

import pytest

from gateway.inputs.flow.spec import FlowInput
from gateway.model.bundle import open_bundle
from offramp.kinds.flow.data import read_captures
from offramp.kinds.flow.siblings import describe, type_facts
from rig.oldest_runtime import assert_same_on_oldest_runtime
from rig.packets import CLOUD, ROUTER, End, capture, connection, dhcp_request, udp
from rig.site import offramp

SSDP = End("01:00:5e:7f:ff:fa", "239.255.255.250")


def unit(number):
    return End(f"94:10:3e:00:00:{number:02x}", f"192.168.1.{number + 10}")


def session(device, model, firmware, maker=b"acme"):
    """A lease, lookups and requests that depend on the maker and the firmware, and then the model's announcement."""
    frames = [dhcp_request(device, b"home", b"udhcp " + firmware)]
    frames += [udp(device, ROUTER, (40000, 53), bytes(12) + b"\x03api\x04%s\x03net\0" % maker)]
    for n in range(8):
        request = b"GET /%s/%s HTTP/1.1\r\n\r\n" % (maker, [b"login", b"state", b"clock", firmware][n % 4])
        frames += connection(device, CLOUD, (40000 + n, 8000 + maker[0]), request)
    if model:
        frames += [udp(device, SSDP, (40100, 1900), b"NOTIFY * HTTP/1.1\r\nNT: urn:Acme:device:%s:1\r\n" % model)]
    return frames


def write_data(folder, rows, days=5):
    """`rows` has the label, and the arguments of `session`, for each unit."""
    for at, (label, *arguments) in enumerate(rows):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for day in range(days):
            (folder / label / f"{at}-{day}.pcap").write_bytes(capture(session(*arguments), start_s=day * 86400))
    (folder / "devices.csv").write_text("label,mac\n" + "".join(f"{row[0]},{row[1].mac}\n" for row in rows))
    return folder


def facts_of(folder, rows):
    labels = list(dict.fromkeys(row[0] for row in rows))
    examples = read_captures(write_data(folder, rows), FlowInput(layout="outline"))
    facts = type_facts(examples, [labels.index(example.label) for example in examples], len(labels))
    return facts, "\n".join(describe(facts, labels))


def test_a_device_is_named_by_its_model_and_not_by_its_firmware(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    rows = [
        ("switch", unit(1), b"switch", b"old"),
        ("meter", unit(2), b"meter", b"newer"),
        ("camera", unit(3), b"camera", b"lens", b"zoom"),
        ("scale", unit(4), b"", b"weight", b"body"),
    ]
    bundle = tmp_path / "lan.bundle"
    done = offramp("train", write_data(tmp_path / "data", rows), "--input=flow", "-o", bundle, "--epochs=60")
    assert done.returncode == 0, done.stderr
    assert "meter (METER)" in done.stderr
    others = [
        ((b"switch", b"newer"), "switch"),  # with the firmware that only the meter had
        ((b"", b"newer"), "unknown"),  # it has not announced its model yet
        ((b"dimmer", b"old"), "unknown"),  # a sibling that DATA lacks
        ((b"doorbell", b"lens", b"zoom"), "unknown"),  # the same, of a type with no sibling in DATA
        ((b"", b"weight", b"body"), "scale"),  # a type that never announces a model
    ]
    frames = [frame for at, (arguments, _) in enumerate(others) for frame in session(unit(20 + at), *arguments)]
    (tmp_path / "lan.pcap").write_bytes(capture(frames))
    devices = map(json.loads, offramp("classify", bundle, tmp_path / "lan.pcap", "--devices").stdout.splitlines())
    assert [device["label"] for device in devices] == [label for _, label in others]
    assert_same_on_oldest_runtime(open_bundle(bundle))


@pytest.mark.parametrize(("units", "siblings"), [(1, [{1}, {0}]), (3, [set(), set()])])
def test_siblings_without_names_need_several_units_each(tmp_path, units, siblings):
    rows = [("a", unit(n), b"", b"old") for n in range(units)] + [("b", unit(9 + n), b"", b"new") for n in range(units)]
    facts, advice = facts_of(tmp_path, rows)
    assert [each.siblings for each in facts] == siblings
    assert ("guessed but not named: a, b" in advice) == (units == 1)


def test_types_on_one_unit_share_its_names_and_are_not_siblings(tmp_path):
    facts, _ = facts_of(tmp_path, [("hub", unit(1), b"hub", b"old"), ("sensor", unit(1), b"", b"old")])
    assert [(each.names, each.needs_name, each.siblings) for each in facts] == [({b"HUB"}, True, set())] * 2


def test_a_name_that_differs_between_units_is_no_model_name(tmp_path):
    rows = [("a", unit(1), b"lobby", b"old"), ("a", unit(2), b"garage", b"old"), ("b", unit(3), b"", b"x", b"zoom")]
    facts, advice = facts_of(tmp_path, rows)
    assert (facts[0].names, facts[0].needs_name, advice) == (set(), False, "")
