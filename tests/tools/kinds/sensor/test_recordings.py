import re

import numpy as np
import pytest
import torch

from gateway.errors import OfframpError
from gateway.inputs.sensor.spec import SensorInput, numbered_channels
from offramp.kinds import kind_for, read_data
from offramp.kinds.sensor.data import read_recording
from offramp.kinds.sensor.measure import axes
from offramp.kinds.sensor.recipe import recipe
from offramp.kinds.sensor.rows import read_rows
from offramp.train.recipe import Options
from offramp.train.run import export
from rig.recordings import recording

SPEC = SensorInput(("acc_x", "acc_y", "acc_z"), 16, rate_hz=50, ranges=((-1, 1),) * 3)


def planned(path, window=16, **options):
    return recipe(Options(data=path, kind="sensor", **options), window)


def edited(path, change):
    path.write_text(change(path.read_text()))
    return path


def test_labelled_windows_stay_within_a_label_and_a_files_do_not(tmp_path):
    file = recording(tmp_path / "a.csv", rows=25, labels=("idle", "", "busy"))
    assert [(e.row, e.label) for e in read_data(tmp_path, SPEC)] == [
        (0, "idle"),
        (8, "idle"),
        (50, "busy"),
        (58, "busy"),
    ]
    assert [example.row for example in read_recording(file, SPEC)] == list(range(0, 60, 8))


def test_a_gap_or_a_missing_value_starts_a_new_window(tmp_path):
    file = recording(tmp_path / "a.csv", rows=70, labels=("idle",))
    lines = file.read_text().splitlines()
    lines[51] = re.sub(",[^,]*", ",nan", lines[51], count=1)
    file.write_text("\n".join(lines[:21] + lines[31:]))
    found = [(example.row, example.fault and "acc_x" in example.fault) for example in read_recording(file, SPEC)]
    assert found == [(0, None), (20, None), (40, True), (41, None)]


def test_groups_that_take_turns_are_kept_apart(tmp_path):
    (tmp_path / "a.csv").write_text("v,group\n" + "".join(f"{n},{'pq'[n % 2]}\n" for n in range(4)))
    spec = SensorInput(numbered_channels(1), 2)
    found = [(e.device, e.row, spec.decode(e.data()).tolist()) for e in read_recording(tmp_path / "a.csv", spec)]
    assert found == [("p", 0, [[0, 2]]), ("q", 1, [[1, 3]])]


@pytest.mark.parametrize("mark", [" ", "\N{NARROW NO-BREAK SPACE}", "'"])
def test_a_column_with_thousands_marks_is_still_a_channel(tmp_path, mark):
    (tmp_path / "a.csv").write_text(f"heat;pressure\n21,5;1{mark}013,25\n", encoding="utf-8")
    (block,) = read_rows(tmp_path / "a.csv")
    assert (block.channels, block.readings.tolist()) == (("heat", "pressure"), [[21.5, 1013.25]])


def test_a_spreadsheets_file_gives_the_clean_files_windows(tmp_path):
    file = recording(tmp_path / "a.csv", rows=40)
    clean = read_data(file, SPEC)
    edited(file, lambda text: "\ufeffPump 3\r\n" + text.replace(",", ";").replace(".", ",").replace("acc_", "Acc "))
    assert read_data(edited(file, lambda text: text.replace("idle", "Idle", 16)), SPEC) == clean


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("acc_y", "other"), 'no "acc_y" column'),
        (lambda text: re.sub(r",(0\.9|1\.0)\d+", ",9.81", text), "units"),
        (lambda text: re.sub(r"(?m)^[\d.]+", lambda time: f"{2 * float(time[0]):.2f}", text), "25 Hz"),
        (lambda text: text.replace("0.00,", "01/02/2027,"), "line 2: time is .01/02/2027"),
    ],
)
def test_data_that_the_model_cannot_take_is_refused_with_its_cause(tmp_path, change, words):
    with pytest.raises(OfframpError, match=words):
        read_data(edited(recording(tmp_path / "a.csv", rows=40), change), SPEC)


def test_the_bundle_records_the_rate_the_ranges_and_gravity(tmp_path):
    file = edited(recording(tmp_path / "a.csv", rows=800), lambda text: text.replace("label", "label,notes"))
    spec = planned(file, window=None).input
    assert (spec.channels, spec.rate_hz, spec.window) == (SPEC.channels, 50, 128)
    assert spec.ranges[2] == pytest.approx((0.94, 1.06), abs=0.03)
    assert spec.vectors[0].length == pytest.approx(1, abs=0.01)


def test_a_student_takes_its_teachers_channels_and_window(tmp_path):
    file, teacher = recording(tmp_path / "a.csv"), SensorInput(("acc_z", "acc_x"), 32)
    spec = planned(file, None, teacher_input=teacher).input
    assert (spec.channels, spec.window) == (teacher.channels, 32)
    assert spec.ranges[0] == pytest.approx((0.94, 1.06), abs=0.03)
    with pytest.raises(OfframpError, match="teacher takes windows of 32"):
        planned(file, 16, teacher_input=teacher)


@pytest.mark.parametrize("name", ["acc_{}", "a{}", "Accel{}Axis", "Acc {} (g)", "{}", "{}_acc"])
def test_the_axes_of_a_sensor_are_known_by_their_names(name):
    assert axes(["humidity", *(name.format(axis) for axis in "zyx"), "lux"]) == [(3, 2, 1)]


@pytest.mark.parametrize(("groups", "sides"), [("pq", 2), ([None], 4), ("p", 4)])
def test_whole_groups_are_held_out_or_else_whole_files(tmp_path, groups, sides):
    for n in range(4):
        recording(tmp_path / f"{n}.csv", n, rows=40, group=groups[n % len(groups)])
    plan = planned(tmp_path)
    keys = plan.groups(plan.examples, None)
    assert len(set(keys)) == sides
    assert len({(example.file, key) for example, key in zip(plan.examples, keys, strict=True)}) == 4


def test_with_a_file_for_each_class_no_reading_is_on_both_sides(tmp_path):
    for label in ("idle", "busy"):
        recording(tmp_path / f"{label}.csv", labels=(label,))
    plan, owners = planned(tmp_path), {}
    for example, key in zip(plan.examples, plan.groups(plan.examples, None), strict=True):
        for row in range(example.row, example.row + 16) if key else ():
            assert owners.setdefault((example.file, row), key) == key
    assert len(set(owners.values())) == 10


@pytest.mark.parametrize(("network", "window"), [("spectral", 64), ("dense", 1), ("dense", 4), ("waveform", 17)])
def test_each_network_learns_and_exports(tmp_path, network, window):
    plan = planned(recording(tmp_path / "a.csv"), window, network=network)
    tensors = np.stack([plan.input.decode(example.data()) for example in plan.examples])
    classes = torch.tensor([example.label == "idle" for example in plan.examples]).long()
    if network == "dense":  # a few readings have no pitch
        classes = torch.tensor(tensors.reshape(len(tensors), -1)[:, 0] > 0).long()
    torch.manual_seed(0)
    model = plan.network(2, tensors)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(plan.augment(torch.tensor(tensors)))[-1], classes).backward()
        optimizer.step()
    assert (model.eval()(torch.tensor(tensors))[-1].argmax(1) == classes).float().mean() > 0.95
    assert len(export(model, plan.input, tensors[:4], "m", ("a", "b")).graphs) >= 2


def test_a_cloud_model_may_spell_the_channels_as_a_column_may():
    kind = kind_for(SPEC)
    assert kind.cloud_mismatch("a", SPEC, "b", SensorInput(("Acc X", "acc-y", "ACC_Z"), 16)) is None
    assert "--teacher" in kind.cloud_mismatch("a", SPEC, "b", SensorInput(("acc_y", "acc_x", "acc_z"), 16))


def test_a_class_with_no_file_to_spare_is_held_out_by_time_and_the_others_by_file(tmp_path):
    for n, label in enumerate(["idle"] * 2 + ["busy"] * 3):
        recording(tmp_path / f"{n}.csv", n, labels=(label,))
    plan = planned(tmp_path)
    keys = set(zip((e.label for e in plan.examples), plan.groups(plan.examples, None), strict=True))
    assert sorted(label for label, key in keys if key) == ["busy"] * 3 + ["idle"] * 5
