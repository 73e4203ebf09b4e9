"""A stream's rate, units and silences, and reports that come repeated or bunched."""

import random

import pytest

from gateway.inputs.sensor.spec import SensorInput
from rig.sensor_feed import AT_REST, MOTION, ONE, Feed, counting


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


@pytest.mark.parametrize(("rate_hz", "step_s"), [(50, 0.002), (1 / 60, 1)])
def test_relative_senml_times_show_another_rate(rate_hz, step_s):
    def pack(step_s):
        return [{"n": name, "v": n, "t": (n - 19) * step_s} for n in range(20) for name in "ab"]

    spec = SensorInput(("a", "b"), 4, rate_hz=rate_hz)
    assert len(Feed(spec).send(pack(1 / rate_hz)).samples) == 9
    fast = Feed(spec).send(pack(step_s))
    assert (fast.samples, "the sample rate is" in fast.errors[0]) == ([], True)
