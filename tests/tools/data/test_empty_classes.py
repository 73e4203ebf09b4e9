"""A class that gives no example is named, in every kind of DATA."""

import pytest

from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from offramp.kinds import read_data
from rig.models import frame
from rig.packets import CAMERA, CLOUD, PLUG, capture, connection


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)
    return folder


def named(printed):
    return [line.partition(":")[0] for line in printed.err.splitlines() if "no usable example" in line]


def test_image_folders_that_are_empty_or_hold_no_image_are_named(tmp_path, capsys):
    files = {"Red/day/1.png": frame("red"), "Red/night": None, "blue": None, "green/1.heic": b"x", ".git": None}
    read_data(write(tmp_path, files | {"@eaDir": None}), ImageInput(8, 8))
    assert named(capsys.readouterr()) == [str(tmp_path / "blue"), str(tmp_path / "green")]


@pytest.mark.parametrize("listing", [{}, {"labels.csv": b"file,label\n1.png,red\n"}])
def test_folders_that_are_not_classes_are_not_named(tmp_path, capsys, listing):
    read_data(write(tmp_path, {"1.png": frame("red"), "notes": None} | listing), ImageInput(8, 8))
    assert not capsys.readouterr().err


def test_a_class_whose_recordings_fill_no_window_is_named(tmp_path, capsys):
    files = {"train/walk/1.csv": b"x\n1\n5\n2\n7\n", "train/sit/1.csv": b"x\n3\n"}
    read_data(write(tmp_path, files), SensorInput(channels=("x",), window=3))
    assert named(capsys.readouterr()) == [str(tmp_path / "train/sit")]


def test_a_device_type_with_no_flow_is_named(tmp_path, capsys):
    devices = f"label,mac\nplug,{PLUG.mac}\ncamera,{CAMERA.mac}\n".encode()
    read_data(write(tmp_path, {"devices.csv": devices, "a.pcap": capture(connection(PLUG, CLOUD))}), FlowInput())
    assert 'no capture has a flow of "camera"' in capsys.readouterr().err
