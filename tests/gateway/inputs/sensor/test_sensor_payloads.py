"""The shapes of message that sensors publish, and those that are refused."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UsageError
from gateway.inputs.sensor.spec import SensorInput, numbered_channels
from rig.sensor_feed import FOUR, ONE, Feed, counting


def test_saved_logits_stand_in_for_a_model():
    feed = Feed(SensorInput(numbered_channels(3))).send([0.5, -2, 9], id="7").send([1, 2], id="8")
    assert (feed.values, feed.samples[0].id, feed.buffered) == ([[0.5, -2, 9]], "7", False)
    assert "2 values" in feed.errors[0]


@pytest.mark.parametrize(
    ("settings", "payload"),
    [
        ({}, {"battery": 97, "a": 1.5, "b": True, "update": {"state": "idle"}}),
        ({}, {"A": "1.5", "B": "ON"}),
        ({}, b'\xef\xbb\xbf{"a": 1.5, "b": 1}'),
        ({"channels": {"a": "MPU.X", "b": "MPU.v.1"}}, {"Time": "2027-01-05T08:30:12", "MPU": {"X": 1.5, "v": [0, 1]}}),
        ({"field": "data"}, {"data": [1.5, 1]}),
        ({"scale": {"a": 0.5}}, {"a": 3, "b": 1}),
        ({}, [{"bn": "urn:dev:ow:1:", "bv": 1, "n": "a", "u": "Cel", "v": 0.5}, {"n": "b", "vb": True}]),
        ({"packed": "int16", "scale": 0.5}, struct.pack("<2h", 3, 2)),
        ({"packed": "float32be"}, struct.pack(">2f", 1.5, 1)),
    ],
)
def test_what_devices_publish_is_understood(settings, payload):
    feed = Feed(ONE, **settings).send(payload)
    assert (feed.values, feed.errors) == ([[1.5, 1]], [])


def test_a_senml_pack_is_read_in_order_of_time():
    pack = [{"n": name, "t": -age, "v": 3 - age} for name in "ab" for age in range(4)]
    assert Feed(FOUR).send(pack).values == [[[0, 1, 2, 3]] * 2]


def test_the_publishers_id_and_time_are_kept():
    feed = Feed(ONE, id_field="n", time_field="at").send({"a": 1, "b": 2, "n": 5, "at": 1_799_137_812_250})
    assert (feed.samples[0].id, feed.samples[0].time) == ("5", "2027-01-05T08:30:12.250Z")


@pytest.mark.parametrize(
    ("channels", "levels", "device"),
    [
        ({}, "ab", "hall/sensor/+/state"),
        ({"a": "+/sensor/t/state", "b": {"topic": "+/sensor/h/state"}}, "th", "hall"),
    ],
)
def test_bare_values_on_their_own_topics_make_readings(channels, levels, device):
    feed = Feed(FOUR, channels=channels)
    for n in range(4):
        feed.send(n, topic=f"hall/sensor/{levels[0]}/state").send(9, topic=f"shed/sensor/{levels[0]}/state")
        feed.send(f"-{n}.0".encode(), topic=f"hall/sensor/{levels[1]}/state")
    assert feed.values == [[[0, 1, 2, 3], [0, -1, -2, -3]]]
    assert feed.samples[0].device == device
    assert "shed" in feed.errors[0]
    assert "value for b" in feed.errors[0]


def test_a_slower_topic_is_held_but_not_for_ever():
    feed = Feed(ONE, hold_s=30).send(1, topic="n/a").send(2, topic="n/b").send(3, topic="n/a")
    feed.status(after=2)
    feed.send(4, topic="n/a", after=60).status(after=2)
    assert feed.values == [[1, 2], [3, 2]]
    assert "no recent value for b" in feed.errors[0]


def test_partial_updates_change_only_what_they_name():
    feed = Feed(ONE, partial=True, channels={"a": "params.switch:0.apower", "b": "params.switch:0.voltage"})
    for update in ({"apower": 5, "voltage": 230}, {"apower": 7}, {"output": True}, {"voltage": None}, {"voltage": 1}):
        feed.send({"method": "NotifyStatus", "params": {"ts": 1.8e9, "switch:0": update}})
    assert feed.values == [[5, 230], [7, 230], [7, 1]]
    assert len(feed.errors) == 1


@pytest.mark.parametrize("value", ["NaN", '"nan"', "null", '"unavailable"', "1e999", "-Infinity", "1e39", "9" * 400])
@pytest.mark.parametrize("shape", ['{"a": 1, "b": %s}', "[1, %s]", '{"a": [1], "b": [%s]}'])
def test_a_value_that_is_no_number_never_reaches_a_window(shape, value):
    feed = Feed(FOUR).send(*counting(range(3)), (shape % value).encode(), *counting(range(4, 8)))
    assert feed.starts == [4]
    assert [error.split(":")[0] for error in feed.errors] == ["no usable reading for b"]


@pytest.mark.parametrize(
    ("topic", "payload", "words"),
    [
        ("t", {"a": 1}, "lacks b"),
        ("t", {"a": [1, 2]}, "lacks b"),
        ("t", {"a": [1, 2], "b": [1]}, "b is not an array of 2"),
        ("t", {"a": 1, "b": "wet"}, "b is 'wet'"),
        ("t", b'{"a": 1, "b', "not JSON"),
        ("t", b"[" * 100_000, "nested"),
        ("t", [0] * 200_000, "shorter bursts"),
        ("spBv1.0/plant/DDATA/node/pump", b"\x08\x80\x01\x12", "Sparkplug B"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_message_is_refused_with_its_cause(topic, payload, words):
    assert words in Feed(FOUR).send(payload, topic=topic).errors[0]


@pytest.mark.parametrize("channels", [{"c": "x"}, {"a": "elsewhere/a"}])
def test_a_mapping_that_cannot_work_is_refused_at_the_start(channels):
    with pytest.raises(UsageError, match=r"channels\.[ac]"):
        Feed(ONE, topics=["home/+"], channels=channels)


KEYS = st.sampled_from(
    ["a", "b", "time", "n", "v", "bn", "bt", "bv", "t", "sample_rate", "bs", "s", "u", "bver", "name", "id"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4) | KEYS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)
READING = st.fixed_dictionaries({"a": st.floats(), "b": st.integers(0, 3), "time": JSON})


@pytest.mark.parametrize(
    "settings", [{}, {"partial": True, "time_field": "time", "id_field": "n"}, {"packed": "float32"}]
)
@given(st.lists(JSON | READING | st.binary(max_size=16), max_size=6))
def test_any_message_gives_finite_samples_or_refusals(settings, payloads):
    feed = Feed(SensorInput(("a", "b"), 2, rate_hz=1), **settings).send(*payloads)
    assert np.isfinite(feed.values).all()
    assert all(feed.errors)


@pytest.mark.parametrize(
    "pack",
    [
        [{"bver": 10}, {"n": "a", "v": 1.5}, {"n": "b", "v": 1}],
        [{"bv": 1}, {"n": "a", "v": 0.5}, {"n": "b"}],
        [{"bs": 1, "bu": "J"}, {"n": "a", "s": 0.5}, {"n": "b", "v": 1, "note": "ignored"}],
        [{"bn": "urn:dev:1", "u": "a", "v": 1.5}, {"u": "b", "v": 1}],
        [{"n": "a", "v": 1.5}, {"n": "b", "v": 1, "t": 1.8e9}],
    ],
)
def test_senml_base_fields_are_applied(pack):
    assert Feed(ONE).send(pack, after=1.8e9).values == [[1.5, 1]]


@pytest.mark.parametrize(
    ("pack", "words"),
    [
        ([{"bver": 42, "n": "a", "v": 1}], "version 42"),
        ([{"n": "a", "v": 1, "scale_": 10}], "'scale_' must be understood"),
        ([{"n": "relay/0/a", "v": 1}, {"n": "relay/1/a", "v": 2}], "lacks a"),
        ([{"bn": "one:", "n": "a", "v": 1}, {"bn": "two:", "n": "a", "v": 2}], 'device_field = "bn"'),
    ],
)
def test_a_senml_pack_that_could_be_misread_is_refused(pack, words):
    feed = Feed(SensorInput(("a",))).send(pack)
    assert (feed.samples, words in feed.errors[0]) == ([], True)


@pytest.mark.parametrize("first_s", [-0.9, 0, 5000])
@pytest.mark.parametrize(("pause_s", "starts"), [(0.001, [0, 10]), (1.3, [0, 10]), (30, [])])
def test_senml_times_below_2_to_the_28_count_from_arrival(first_s, pause_s, starts):
    feed = Feed(SensorInput(("a",), 20, rate_hz=10))
    for pack in range(3):
        feed.send([{"n": "a", "t": first_s + n / 10, "v": 10 * pack + n} for n in range(10)], after=pause_s)
    assert (feed.starts, feed.errors) == (starts, [])
