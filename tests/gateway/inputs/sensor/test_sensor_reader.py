import json
import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UsageError
from gateway.inputs.sample import Message, Sample
from gateway.inputs.sensor.spec import SensorInput, Vector, numbered_channels
from gateway.settings.pipeline import PipelineSettings

ONE = SensorInput(("a", "b"))
FOUR = SensorInput(("a", "b"), 4)
MOTION = SensorInput(("x", "y", "z"), 128, rate_hz=50, ranges=((-2, 2),) * 3, vectors=(Vector((0, 1, 2), 1.0),))
AT_REST = {"x": 0.0, "y": 0.1, "z": 1.0}


class Feed:
    def __init__(self, spec, **settings):
        self.spec, self.now, self.samples, self.errors = spec, 0.0, [], []
        self.reader = spec.open_reader(PipelineSettings(bundle="x", **{"topics": ["#"], **settings}))

    def send(self, *payloads, topic="t", id=None, after=0.0):
        for payload in payloads:
            self.now += after
            payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            message = Message(topic, payload, self.now, self.now, id)
            self.keep(self.reader.read(message))
            self.buffered = self.reader.buffers(message, 0)
        return self

    def keep(self, outcomes):
        for outcome in outcomes:
            self.samples.append(outcome) if isinstance(outcome, Sample) else self.errors.append(str(outcome.error))

    def status(self, after=0.0):
        self.now += after
        self.keep(self.reader.expire(self.now))
        return self.reader.status()["sensors"]

    @property
    def values(self):
        return [self.spec.decode(sample.data).tolist() for sample in self.samples]

    @property
    def starts(self):
        return [window[0][0] for window in self.values]


def counting(numbers, **fields):
    return [{"a": n, "b": -n, **fields} for n in numbers]


def test_readings_become_sliding_windows_for_each_device():
    feed = Feed(FOUR)
    for n in range(6):
        feed.send(*counting([n]), topic="one").send(*counting([n + 10]), topic="two")
    assert feed.values[0] == [[0, 1, 2, 3], [0, -1, -2, -3]]
    assert feed.starts == [0, 10, 2, 12]
    assert [sample.device for sample in feed.samples] == ["one", "two"] * 2
    assert feed.buffered


def test_a_named_field_tells_devices_apart():
    feed = Feed(FOUR, device_field="meta.unit")
    for n in range(4):
        feed.send(*counting([n], meta={"unit": 7}), *counting([n], meta={"unit": "b"}))
    assert [sample.device for sample in feed.samples] == ["7", "b"]
    assert "meta.unit" in feed.send(*counting([1])).errors[0]


@pytest.mark.parametrize(
    "payload",
    [
        [[0, 4], [1, 5], [2, 6], [3, 7]],
        [[0, 1, 2, 3], [4, 5, 6, 7]],
        [0, 4, 1, 5, 2, 6, 3, 7],
        {"b": [4, 5, 6, 7], "A": ["0", "1", 2, 3]},
        [{"a": n, "b": str(n + 4), "time": n} for n in range(4)],
        [{"n": name, "t": n - 3, "v": n + 4 * (name == "b")} for name in "ab" for n in range(4)],
    ],
)
def test_a_whole_sample_keeps_its_id_and_is_not_buffered(payload):
    feed = Feed(FOUR).send(payload, id="s1").send(payload, payload)
    assert feed.values == [[[0, 1, 2, 3], [4, 5, 6, 7]]] * 3
    assert feed.samples[0].id == "s1"
    assert not feed.buffered


def test_a_whole_sample_is_not_mixed_with_single_readings_before_it():
    feed = Feed(FOUR).send(*counting(range(2)), [2, -2]).send([[n, -n] for n in range(10, 14)])
    assert (feed.starts, feed.buffered) == ([10], False)


def test_among_arrays_of_readings_of_many_lengths_none_is_a_whole_sample():
    assert Feed(FOUR).send(counting(range(2)), counting(range(2, 6))).starts == [0, 2]


def test_windows_take_the_id_of_the_message_that_completes_them():
    feed = Feed(FOUR).send([[0, 0]] * 7, id="burst").send(*counting([7]), id="reading")
    assert [sample.id for sample in feed.samples] == ["burst-0", "burst-1", "reading"]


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


@given(st.lists(st.integers(1, 20), max_size=12), st.integers(1, 9))
def test_bursts_of_any_length_give_the_windows_of_single_readings(lengths, step):
    lengths = [1, *(length for length in lengths if length != 4)]
    singly = Feed(FOUR, step=step).send(*counting(range(sum(lengths))))
    rows = np.arange(sum(lengths))[:, None] * [1, -1]
    bursts = [burst.astype("<i2").tobytes() for burst in np.split(rows, np.cumsum(lengths)[:-1])]
    assert Feed(FOUR, step=step, packed="int16").send(*bursts).values == singly.values
    assert singly.starts == list(range(0, sum(lengths) - 3, step))


@pytest.mark.parametrize("rate_hz", [1, None])
@pytest.mark.parametrize("stamped", [True, False])
def test_a_gap_starts_a_new_window(rate_hz, stamped):
    feed, last = Feed(SensorInput(("a", "b"), 4, rate_hz=rate_hz)), 0
    for n in (0, 1, 2, 60, 61, 62, 63):
        feed.send(*counting([n], time=n if stamped else None), after=0 if stamped else n - last)
        last = n
    assert feed.starts == [60]


@pytest.mark.parametrize("before", [1, 2, 3])
@pytest.mark.parametrize("gap_s", [0.2, 5, 20, 90, 20_000, 2e7])
def test_a_gap_in_seconds_is_not_taken_for_a_step_of_a_finer_clock(before, gap_s):
    feed = Feed(SensorInput(("a", "b"), 4, rate_hz=50))
    for n in range(before + 5):
        feed.send(*counting([n], time=n / 50 + gap_s * (n >= before)))
    # A clock's very first step cannot show its unit, so there the next reading may be the first to count.
    assert feed.starts in ([[before]] if before > 1 else [[1], [2]])


def test_a_shed_reading_starts_a_new_window():
    feed = Feed(FOUR).send(*counting(range(3)))
    feed.reader.interrupt()
    assert feed.send(*counting(range(5, 9))).starts == [5]


def stream(stamp, arrival, reading=AT_REST, count=640, **settings):
    feed = Feed(MOTION, **settings)
    for n in range(count):
        feed.send({**reading, "time": stamp(n)} if stamp else reading, after=arrival(n))
    return feed


JITTER = random.Random(0)
HONEST = {
    "a replay with times": (lambda n: n / 50, lambda n: 1e-4),
    "a slow replay with times": (lambda n: n / 50, lambda n: 3),
    "a replay with none": (None, lambda n: 1e-3),
    "a brief replay at twice the speed": (None, lambda n: 0.01),
    "network bursts": (None, lambda n: 1.5 if n % 75 == 0 else 1e-4),
    "a backlog": (None, lambda n: 1.0 if n % 20 == 0 else 1e-4),
    "a gateway that has fallen behind": (None, lambda n: 0.2 if n % 3 == 0 else 0),
    "firmware that sleeps": (None, lambda n: 0.024),
    "times to the second": (lambda n: 1_800_000_000 + (n + 10) // 50, lambda n: 0.02),
    "milliseconds since power-on": (lambda n: 5000 + 20 * n, lambda n: 0.02),
    "milliseconds since 1970": (lambda n: 1_800_000_000_000 + 20 * n, lambda n: 0.02),
    "jitter": (lambda n: n / 50 + JITTER.uniform(0, 0.03), lambda n: 0.02),
    "a clock that is stuck": (lambda n: "1970-01-01T00:00:00", lambda n: 0.02),
}


@pytest.mark.parametrize("case", HONEST)
def test_honest_data_is_never_refused(case):
    feed = stream(*HONEST[case])
    assert (len(feed.samples), feed.errors) == (9, [])


@pytest.mark.parametrize("rate_hz", [1, 10, 25, 100, 400])
def test_a_stream_whose_times_show_another_rate_is_refused(rate_hz):
    feed = stream(lambda n: 1.8e9 + n / rate_hz, lambda n: 1e-4)
    assert not feed.samples
    assert "50 Hz" in feed.errors[0]
    assert "50 Hz" in feed.status()["refused"]["t"]


@pytest.mark.parametrize("rate_hz", [0.2, 10, 25])
def test_a_stream_that_arrives_steadily_too_slowly_is_refused(rate_hz):
    feed = stream(None, lambda n: 1 / rate_hz)
    assert not feed.samples
    assert "50 Hz" in feed.errors[0]


def test_a_stream_that_arrives_too_fast_is_shown_at_once_and_refused_if_it_lasts():
    assert stream(None, lambda n: 0.01).status()["other_rate_hz"] == {"t": 100}
    assert "100 Hz" in stream(None, lambda n: 0.01, count=6500).errors[0]


def test_bursts_with_rests_between_them_are_not_a_slow_stream():
    feed = Feed(MOTION)
    for n in range(12):
        feed.send({"x": [0] * 200, "y": [0] * 200, "z": [1] * 200, "time": 1.8e9 + 4000 * n})
    assert (len(feed.samples), feed.errors) == (24, [])


@pytest.mark.parametrize("rate", [{"sample_rate": 100}, {"time": [n / 100 for n in range(128)]}])
def test_a_whole_sample_that_states_another_rate_is_refused(rate):
    assert "100 Hz" in Feed(MOTION).send({"x": [0] * 128, "y": [0] * 128, "z": [1] * 128, **rate}).errors[0]


@pytest.mark.parametrize("factor", [9.81, 1000, 1 / 9.81])
def test_other_units_are_refused_until_they_are_scaled(factor):
    reading = {name: value * factor for name, value in AT_REST.items()}
    feed = stream(None, lambda n: 0.02, reading)
    assert not feed.samples
    assert "units" in feed.errors[0]
    assert len(stream(None, lambda n: 0.02, reading, scale=1 / factor).samples) == 9


def test_a_knock_is_not_taken_for_other_units():
    assert len(Feed(MOTION).send([[0, 0, 1]] * 123 + [[15, 0, -15]] * 5).samples) == 1


def test_a_silent_sensor_shows_in_the_status_but_a_slow_one_does_not():
    feed = Feed(ONE).send(*counting(range(3)), topic="slow", after=600).send(*counting(range(3)), topic="fast", after=1)
    assert feed.status(after=2)["silent"] == []
    assert feed.status(after=20)["silent"] == ["fast"]
    assert feed.send(*counting([1]), topic="fast").status()["silent"] == []


def test_a_full_table_keeps_its_devices_until_one_is_silent():
    feed = Feed(FOUR, max_sensors=2, silent_s=10)
    for n in range(4):
        for topic in "pqr":
            feed.send(*counting([n]), topic=topic)
    assert [sample.device for sample in feed.samples] == ["p", "q"]
    assert "max_sensors" in feed.errors[0]
    assert feed.send(*counting(range(4)), topic="r", after=11).samples[-1].device == "r"
    assert feed.status()["devices"] == 2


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


ROOM = SensorInput(("a", "b"), 4, rate_hz=1 / 60)


@pytest.mark.parametrize("copies", [2, 3, 12])
@pytest.mark.parametrize("stamp", [lambda n, copy: 1.8e9 + 60 * n, lambda n, copy: 1.8e9 + 60 * n + copy, None])
def test_a_report_in_several_messages_counts_once_with_its_latest_values(copies, stamp):
    feed = Feed(ROOM).send({"a": -1, "b": copies - 1, "time": stamp and stamp(-1, 0)})
    for n in range(23):
        for copy in range(copies):
            feed.send({"a": n, "b": copy, "time": stamp and stamp(n, copy)}, after=0.01 if copy else 60)
    assert (feed.starts, feed.errors) == (list(range(-1, 21, 2)), [])
    assert feed.values[-1] == [[19, 20, 21, 22], [copies - 1] * 3 + [0]]


@pytest.mark.parametrize(
    ("rate_hz", "stamp", "arrival"),
    [
        (1 / 60, None, lambda n: 0.001),
        (1 / 60, None, lambda n: (180, 0, 0)[n % 3]),
        (1 / 15, lambda n: 1.8e9 + n // 4 * 60, lambda n: 15),
        (1 / 60, lambda n: 0, lambda n: 60),
        (1 / 60, lambda n: 60_000 * n, lambda n: 60),
    ],
    ids=["a replay", "a backlog", "times to the minute", "a stuck clock", "milliseconds"],
)
def test_real_readings_that_come_together_all_count(rate_hz, stamp, arrival):
    feed = Feed(SensorInput(("a", "b"), 4, rate_hz=rate_hz))
    for n in range(40):
        feed.send(*counting([n], time=stamp and stamp(n)), after=arrival(n))
    assert (feed.starts, feed.errors) == (list(range(0, 37, 2)), [])


def test_a_device_that_is_really_too_fast_for_a_slow_model_is_still_refused():
    feed = Feed(ROOM).send(*[{"a": 0, "b": 0, "time": 1.8e9 + n} for n in range(60)])
    assert "the sample rate is 1 Hz" in feed.errors[0]


@pytest.mark.parametrize(("rate_hz", "step_s"), [(10, 0.1), (None, 37)])
def test_a_reading_that_is_sent_twice_gets_one_result_unless_it_has_an_id(rate_hz, step_s):
    readings = [{"a": n, "b": 0, "time": 1.8e9 + n * step_s} for n in (0, 1, 1, 2, 2)]
    spec = SensorInput(("a", "b"), rate_hz=rate_hz)
    assert [a for a, _ in Feed(spec).send(*readings).values] == [0, 1, 2]
    assert len(Feed(spec).send(*readings, id="x").samples) == 5


@pytest.mark.parametrize(
    ("field", "names", "timed"),
    [("name", ("acc", "gyro"), True), ("what", ("acc", "gyro"), True), ("id", (0, 1), False), ("phase", "AB", False)],
)
def test_rows_of_two_sensors_are_refused_until_they_are_chosen_or_kept_apart(field, names, timed):
    rows = [row for at in (0, 1) for n in range(4) for row in counting([n + 10 * at], time=n if timed else None)]
    rows = [row | {field: names[at // 4]} for at, row in enumerate(rows)]
    mixed = Feed(FOUR).send(rows)
    assert not mixed.samples
    assert f'only = {{{field} = "{names[0]}"}}' in mixed.errors[0]
    assert Feed(FOUR, only={field: str(names[1])}).send([*rows, {field: "gps"}]).starts == [10]
    assert Feed(FOUR, device_field=field).send(rows).starts == [0, 10]


def test_rows_that_each_have_an_id_or_a_remark_are_one_sensors():
    rows = [{"a": n, "b": 0, "id": 100 + n, "time": n, "status": "ab"[n % 2]} for n in range(6)]
    assert Feed(FOUR).send(rows).starts == [0, 2]


def test_devices_that_share_a_topic_never_share_a_window():
    reports = [row for n in range(4) for id in (7, 9) for row in counting([n + id], model="TH", id=id)]
    mixed = Feed(FOUR).send(*reports)
    assert (mixed.samples, 'device_field = "id"' in mixed.errors[0]) == ([], True)
    chosen = Feed(FOUR, only={"id": 9}).send(*reports)
    assert (chosen.starts, chosen.errors) == ([9], [])


@pytest.mark.parametrize(("rate_hz", "step_s"), [(50, 0.002), (1 / 60, 1)])
def test_relative_senml_times_show_another_rate(rate_hz, step_s):
    def pack(step_s):
        return [{"n": name, "v": n, "t": (n - 19) * step_s} for n in range(20) for name in "ab"]

    spec = SensorInput(("a", "b"), 4, rate_hz=rate_hz)
    assert len(Feed(spec).send(pack(1 / rate_hz)).samples) == 9
    fast = Feed(spec).send(pack(step_s))
    assert (fast.samples, "the sample rate is" in fast.errors[0]) == ([], True)


@pytest.mark.parametrize("name", ["deviceId", "src"])
def test_a_sender_that_is_named_beside_the_field_of_readings_counts_too(name):
    reports = [{name: sender, "data": row} for row in counting(range(4)) for sender in "pq"]
    mixed = Feed(FOUR, field="data").send(*reports)
    assert (mixed.samples, f'device_field = "{name}"' in mixed.errors[0]) == ([], True)
    assert Feed(FOUR, field="data", device_field=name).send(*reports).starts == [0, 0]


@pytest.mark.parametrize("rate_hz", [None, 0.1])
def test_an_array_with_a_value_for_each_relay_is_not_a_burst(rate_hz):
    spec, message = SensorInput(("power",), rate_hz=rate_hz), {"ENERGY": {"Power": [5, 900]}}
    feed = Feed(spec, channels={"power": "ENERGY.Power"}).send(message)
    assert (feed.samples, 'channels.power = "ENERGY.Power.0"' in feed.errors[0]) == ([], True)
    assert Feed(spec, channels={"power": "ENERGY.Power.1"}).send(message).values == [[900]]
    assert Feed(spec, channels={"power": "ENERGY.Power"}, bursts=True).send(message).values == [[5], [900]]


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
