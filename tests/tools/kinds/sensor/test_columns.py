"""Recordings as loggers, apps and databases export them."""

import math
from datetime import datetime, timedelta

import pytest

from gateway.errors import OfframpError
from gateway.inputs.sensor.spec import ColumnNames, SensorInput
from gateway.model.bundle import fingerprint
from offramp.kinds.sensor.columns import Wanted
from offramp.kinds.sensor.data import read_recording, read_recordings
from offramp.kinds.sensor.rows import read_rows
from offramp.kinds.sensor.training_data import read_for_training

START = datetime(2027, 1, 31, 23, 30)  # the rows pass midnight, into another month


def saved(path, header, row, count=80):
    """`row` gives each row's cells, from its number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *map(row, range(count))]) + "\n")
    return path


def wave(n):
    return f"{math.sin(n):.3f}"


def state(n):
    return "ab"[n // 40 % 2]


def minute(n, form="%Y-%m-%dT%H:%M:%SZ"):
    return (START + timedelta(minutes=n)).strftime(form)


def learnt(path, window=4, **wanted):
    return read_for_training(path, Wanted(**wanted), window, None)


@pytest.mark.parametrize(
    ("heading", "time", "rate_hz"),
    [
        *(
            ("seen", lambda n, form=form: minute(n, form), 1 / 60)
            for form in (
                *("%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d-%b-%y %H:%M:%S"),
                *("%a %b %d %H:%M:%S CET %Y", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%H:%M:%S", "%d/%m/%Y %H:%M:%S +0100"),
            )
        ),
        ("Date,Time", lambda n: minute(n, "%d/%m/%Y,%H:%M:%S"), 1 / 60),
        ("Date,Time", lambda n: minute(n, "%d/%m/%Y,%H.%M.%S"), 1 / 60),
        ("time", lambda n: f"{46418.97917 + n / 1440:.6f}", 1 / 60),
        ("logged", lambda n: f"{46418.5 + n / 96:.6f}", 1 / 900),
        ("time", lambda n: f"{46418 + n / 50:.2f}", 50),
        ("created", lambda n: 1_800_000_000_000 + 20 * n, 50),
        ("Time (ms)", lambda n: 20 * n, 50),
        ("millis", lambda n: 5000 + 20 * n, 50),
        ("timeUs", lambda n: 20_000 * n, 50),
        ("t", lambda n: n / 50, 50),
        ("time", lambda n: 60 * n, 1 / 60),
        ("timestamp,seconds_elapsed", lambda n: f"{20 * n},{n / 50}", 50),
        ("time,received", lambda n: f"{n / 50},{1_800_000_000_000 + 20 * n}", 50),
        ("year,month,day,hour,minute", lambda n: minute(n, "%Y,%-m,%-d,%-H,%-M"), 1 / 60),
        ("day", lambda n: minute(1440 * n, "%Y%m%d"), 1 / 86400),
        ("timestamp", lambda n: 1_800_000_000 + 21_600 * n, 1 / 21_600),
        ("timestamp", lambda n: (1_800_000_000 + 60 * n) * 10**6, 1 / 60),
        ("Time\n(V),,(ms)", lambda n: n / 2, 2000),
        ("TIMESTAMP\nm/s2,,TS\nAvg,,", minute, 1 / 60),
        ("newest_first", lambda n: minute(-n), 1 / 60),
    ],
)
def test_the_time_is_found_whatever_its_name_and_form(tmp_path, heading, time, rate_hz):
    file = saved(tmp_path / "a.csv", f"v,label,{heading}", lambda n: f"{wave(n)},{state(n)},{time(n)}")
    spec, examples = learnt(file)
    assert (spec.channels, len(examples)) == (("v",), 38)
    assert spec.rate_hz == pytest.approx(rate_hz, rel=0.01)


def test_a_unit_that_cannot_be_known_is_asked_for_once(tmp_path):
    file = saved(tmp_path / "a.csv", "timestamp,v,label", lambda n: f"{20 * n},{wave(n)},{state(n)}")
    with pytest.raises(OfframpError, match=r"rises by 20 .* --time-unit"):
        learnt(file)
    spec, examples = learnt(file, time_unit="ms")
    assert spec.rate_hz == 50
    assert [example.data() for example in read_recordings(file, spec)] == [example.data() for example in examples]


@pytest.mark.parametrize(("start", "unit"), [(15 * 10**8, "us"), (21 * 10**11, "ns"), (21 * 10**14, "ns")])
def test_a_count_since_boot_is_not_taken_for_a_date(tmp_path, start, unit):
    step = {"us": 20_000, "ns": 20_000_000}[unit]
    file = saved(tmp_path / "a.csv", "timestamp,v,label", lambda n: f"{start + step * n},{wave(n)},{state(n)}")
    with pytest.raises(OfframpError, match="--time-unit"):
        learnt(file)
    spec, examples = learnt(file, time_unit=unit)
    assert (spec.rate_hz, read_recordings(file, spec)) == (50, examples)


def test_readings_under_a_name_like_an_id_are_channels(tmp_path):
    def row(n):
        return f"{300 + n * 37 % 101},{wave(n)},{n // 20}.0,{state(n)}"

    assert learnt(saved(tmp_path / "a.csv", "sensor,Id,subject,label", row))[0].channels == ("sensor", "Id")


def test_the_label_as_a_number_is_no_channel(tmp_path):
    def row(n):
        return f"{wave(n)},{19 + n % 3},{n // 40},{state(n)}"

    assert learnt(saved(tmp_path / "a.csv", "v,target,activity_code,label", row))[0].channels == ("v", "target")


def test_a_column_named_time_needs_no_unit_when_the_window_is_given(tmp_path):
    file = saved(tmp_path / "a.csv", "time,v,label", lambda n: f"{10 * n},{wave(n)},{state(n)}")
    assert learnt(file)[0].rate_hz is None
    with pytest.raises(OfframpError, match="--time-unit"):
        learnt(file, window=None)


def test_train_says_what_each_column_is(tmp_path, capsys):
    def row(n):
        return f"{n},{minute(n)},{n // 2 * 0.1:.1f},{7 + n // 20},{wave(n)},{'ON' if n % 3 else 'off'},fine,{state(n)}"

    spec, _ = learnt(saved(tmp_path / "a.csv", "row,when,kwh,subject,v,motion,notes,activity", row))
    assert (spec.channels, spec.ranges[1]) == (("v", "motion"), (0, 1))
    said = " ".join(capsys.readouterr().err.split())
    assert "time when (dates) label activity group subject" in said
    assert "left out row (only counts up), kwh (only counts up), notes (text)" in said


def test_columns_that_were_named_in_training_are_read_so_later(tmp_path):
    file = saved(tmp_path / "a.csv", "x,n,rig,busy,v", lambda n: f"{n / 2},{n},{n % 2},{state(n)},{wave(n)}")
    spec, examples = learnt(file, names=ColumnNames("x", "busy", "rig"), channels=("n",), time_unit="s")
    assert (spec.channels, spec.rate_hz) == (("n",), 1)
    assert read_recordings(file, spec) == examples
    with pytest.raises(OfframpError, match=r'--label-column: .* no "bussy" column'):
        learnt(file, names=ColumnNames(label="bussy"))


@pytest.mark.parametrize("column", ["room", "device_id"])
@pytest.mark.parametrize("at_once", [2, 1])
def test_devices_that_take_turns_in_a_file_never_share_a_window(tmp_path, column, at_once):
    file = saved(tmp_path / "a.csv", f"time,{column},v", lambda n: f"{minute(n // at_once)},{'pq'[n % 2]},{n % 2}")
    spec = SensorInput(("v",), 4)
    assert {(e.device, *spec.decode(e.data())[0]) for e in read_recording(file, spec)} == {
        ("p", 0, 0, 0, 0),
        ("q", 1, 1, 1, 1),
    }


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("entity_id,state,last_changed", "{name},{value},{time}"),
        (
            "#group,false,false,false,true\n#datatype,string,long,dateTime,double\n,result,table,_time,_value,_field",
            None,
        ),
        ("time,sensor,value,unit", "{time},{name},{value},{name}s"),
        ("TagName,Timestamp,Value,Quality", "{name},{time},{value},192"),
        ("index,time,series,value,latitude", "{value},{time},{name},{value},51.{at}"),
    ],
)
@pytest.mark.parametrize("place", [lambda n: divmod(n, 40), lambda n: divmod(n, 2)[::-1]], ids=["sorted", "in turn"])
def test_a_row_for_each_value_gives_a_channel_for_each_name(tmp_path, header, row, place):
    def line(n):
        at, step = place(n)
        fields = {"name": ("heat", "co2")[at], "value": 400 * at + step, "time": minute(step), "at": at}
        return (row or ",,{at},{time},{value},{name}").format(**fields)

    (block,) = read_rows(saved(tmp_path / "a.csv", header, line))
    assert (block.channels, set(block.groups)) == (("heat", "co2"), {""})
    assert block.readings.tolist() == [[step, 400 + step] for step in range(40)]


def test_the_quantity_names_the_channel_and_the_sensor_names_the_device(tmp_path):
    def row(n):
        return f"{minute(n // 4)},{'pq'[n // 2 % 2]},{('heat', 'co2')[n % 2]},{400 * (n % 2)}"

    (block,) = read_rows(saved(tmp_path / "a.csv", "time,sensor_id,type,value", row))
    assert (block.channels, set(block.groups)) == (("heat", "co2"), {"p", "q"})
    assert block.readings.tolist() == [[0, 400]] * 40


def test_readings_beside_a_value_column_name_no_channels(tmp_path):
    file = saved(tmp_path / "a.csv", "time,signal,value", lambda n: f"{minute(n)},{-60 - n % 5},{wave(n)}")
    assert next(read_rows(file)).channels == ("signal", "value")


def test_channels_may_be_named_by_numbers(tmp_path):
    file = saved(tmp_path / "a.csv", "created_at,feed_id,value", lambda n: f"{minute(n)},{11 + n % 2},{wave(n)}")
    assert next(read_rows(file)).channels == ("11", "12")


def test_an_entity_keeps_its_state_until_it_changes_and_hosts_stay_apart(tmp_path):
    rows = [("door", "off", 0), ("door", "on", 3), *(("heat", n, n) for n in range(5))]
    lines = [f"{host},{name},{value},{minute(at)}" for host in "pq" for name, value, at in rows]
    (block,) = read_rows(saved(tmp_path / "a.csv", "host,entity_id,state,last_changed", lines.__getitem__, len(lines)))
    for host in "pq":
        readings = block.readings[[group == host for group in block.groups]]
        assert readings.tolist() == [[0, 0], [0, 1], [0, 2], [1, 3], [1, 4]]


@pytest.mark.parametrize("place", ["{}/1.csv", "{}.1.csv", "training/{}.3a.csv", "export/{}/anna/1.csv"])
def test_the_label_comes_from_the_path(tmp_path, place):
    for label in ("walk", "run"):
        saved(tmp_path / place.format(label), "v", wave)
    assert {(e.label, e.label in str(e.file.relative_to(tmp_path))) for e in learnt(tmp_path)[1]} == {
        ("walk", True),
        ("run", True),
    }


@pytest.mark.parametrize(("column", "classes"), [("gesture", "ab"), ("Activity", "01"), ("activity_id", "01")])
def test_folders_are_not_taken_for_labels_while_a_column_could_be(tmp_path, column, classes):
    for person in ("anna", "ben"):
        saved(tmp_path / person / "1.csv", f"v,{column}", lambda n: f"{wave(n)},{classes[n // 40]}")
    with pytest.raises(OfframpError, match=f'--label-column "{column}"'):
        learnt(tmp_path)
    assert {example.label for example in learnt(tmp_path, names=ColumnNames(label=""))[1]} == {"anna", "ben"}


@pytest.mark.parametrize("window", [1, 8])
def test_equal_readings_at_other_times_were_not_trained_on(tmp_path, window):
    file = saved(tmp_path / "a.csv", "power,label", lambda n: f"{n // 40 * 60},{state(n)}")
    spec, examples = learnt(file, window)
    trained_on = {fingerprint(example.data() + example.context) for example in examples[::2]}
    again = read_recordings(file.rename(tmp_path / "b.csv"), spec)
    assert [example.is_among(trained_on) for example in again] == [at % 2 == 0 for at in range(len(examples))]


@pytest.mark.parametrize(("apart_s", "value"), [(0, lambda n: wave(n // 3)), (1, wave)], ids=["repeated", "bunched"])
def test_a_report_that_was_logged_three_times_counts_once(tmp_path, apart_s, value):
    def row(n):
        return f"{1_800_000_000 + n // 3 * 60 + n % 3 * apart_s},{value(n)},{'ab'[n // 60]}"

    spec, examples = learnt(saved(tmp_path / "a.csv", "time,v,label", row, 120))
    assert (spec.rate_hz, len(examples)) == (pytest.approx(1 / 60, rel=0.05), 18)


def test_the_default_window_fits_short_recordings(tmp_path):
    for n in range(6):
        saved(tmp_path / f"{'ab'[n % 2]}.{n}.csv", "time,v", lambda row: f"{row / 50},{wave(row)}", 100)
    assert learnt(tmp_path, window=None)[0].window == 16
