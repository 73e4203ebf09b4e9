import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.readings.battery import BadReading, Charge, parse_charge, read_charge
from gateway.readings.heat import Heat, read_heat
from gateway.readings.interface import InterfaceWatch, wifi_dbm
from gateway.readings.link import LinkMeter
from gateway.settings.policy import BatterySettings, HeatSettings

VOLTS = {"empty_volts": 3.0, "full_volts": 4.2}


def sysfs(folder, **entries):
    for entry, files in entries.items():
        (folder / entry).mkdir()
        for name, text in files.items():
            (folder / entry / name).write_text(f"{text}\n")
    return folder


@pytest.mark.parametrize(
    ("payload", "settings", "percent"),
    [
        (b"42", {}, 42),
        (b' "42,5 %"\r\n', {}, 42.5),
        (b"104", {}, 100),
        (b'{"ups": {"soc": "42"}}', {"field": "ups.soc"}, 42),
        (b"3.6V", VOLTS, 50),
        (b"3600000", VOLTS, 50),
    ],
)
def test_a_reading_is_taken_as_boards_publish_it(payload, settings, percent):
    assert parse_charge(payload, BatterySettings(topic="ups", **settings)).percent == pytest.approx(percent)


@pytest.mark.parametrize(
    ("payload", "settings"),
    [(b"", {}), (b"nan", {}), (b"-3", {}), (b"255", {}), (b"12.6V", {}), (b"{}", {"field": "soc"}), (b"0", VOLTS)],
)
def test_an_absurd_reading_is_refused(payload, settings):
    with pytest.raises(BadReading):
        parse_charge(payload, BatterySettings(topic="ups", **settings))


@given(st.binary(max_size=40) | st.floats().map(lambda value: str(value).encode()), st.sampled_from([None, "soc"]))
def test_any_payload_is_a_percentage_or_refused(payload, field):
    try:
        percent = parse_charge(payload, BatterySettings(topic="ups", field=field)).percent
    except BadReading:
        return
    assert 0 <= percent <= 100


MOUSE = {"type": "Battery", "scope": "Device", "capacity": 5}


@pytest.mark.parametrize(
    ("supplies", "charge"),
    [
        ({}, None),
        ({"hidpp_battery_0": MOUSE}, None),
        ({"wacom_battery_0": MOUSE}, None),  # known by its scope alone
        ({"hid-0005:046D-battery": {"type": "Battery", "capacity": 5}}, None),  # and by its name alone
        ({"hidpp_battery_0": MOUSE, "max17040": {"type": "Battery", "capacity": 61}}, Charge(61)),
        ({"BAT0": {"type": "Battery", "capacity": 110, "status": "Full"}}, Charge(100, True)),
        ({"axp20x-battery": {"type": "Battery", "present": 0, "capacity": 0, "status": "Not charging"}}, None),
    ],
)
def test_the_system_battery_is_found_and_a_mouse_is_not_it(tmp_path, monkeypatch, supplies, charge):
    monkeypatch.setattr(psutil._pslinux, "POWER_SUPPLY_PATH", str(sysfs(tmp_path, **supplies)))
    assert read_charge(BatterySettings(), tmp_path) == charge


def test_failing_and_constant_temperature_sensors_are_passed_over(tmp_path):
    zones = {
        "thermal_zone0": {"type": "cpu-thermal", "temp": 71500},
        "thermal_zone1": {"type": "gpu-thermal", "temp": ""},
        "thermal_zone2": {"type": "PMIC-Die", "temp": 100000},
        "thermal_zone3": {"type": "cv0", "temp": -256000},
        "thermal_zone4": {"type": "tj", "temp": 80000, "trip_point_0_type": "passive", "trip_point_0_temp": 99000},
    }
    assert read_heat(HeatSettings(), sysfs(tmp_path, **zones)) == Heat(71.5, 80)


@pytest.mark.parametrize(("level", "dbm"), [("-61.", -61), ("-256", None), ("70.", None)])
def test_wifi_signal_is_read_only_in_dbm(tmp_path, level, dbm):
    (tmp_path / "wireless").write_text(f"Inter-|\n face |\n wlan0: 0000   49.  {level}  -256  0 0 0 0 0 0\n")
    assert wifi_dbm("wlan0", tmp_path / "wireless") == dbm


def test_the_interface_is_the_one_with_the_uplinks_address():
    assert InterfaceWatch().read("127.0.0.1").name == "lo"


def test_the_links_rate_is_measured_and_silence_is_a_stall():
    meter = LinkMeter()
    meter.connection_changed(True, 0)
    meter.ended(meter.began(64_000, 1), True, 3)
    meter.began(1000, 4)
    assert (meter.read(5).bytes_per_s, meter.read(5).stalled, meter.read(15).stalled) == (32_000, False, True)
