"""How a device's readings become windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.inputs.sensor.spec import SensorInput
from rig.sensor_feed import FOUR, Feed, counting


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


def test_a_full_table_keeps_its_devices_until_one_is_silent():
    feed = Feed(FOUR, max_sensors=2, silent_s=10)
    for n in range(4):
        for topic in "pqr":
            feed.send(*counting([n]), topic=topic)
    assert [sample.device for sample in feed.samples] == ["p", "q"]
    assert "max_sensors" in feed.errors[0]
    assert feed.send(*counting(range(4)), topic="r", after=11).samples[-1].device == "r"
    assert feed.status()["devices"] == 2
