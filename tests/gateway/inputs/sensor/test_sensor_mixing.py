"""Readings of different sensors never share a window."""

import pytest

from gateway.inputs.sensor.spec import SensorInput
from rig.sensor_feed import FOUR, Feed, counting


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
