"""Disks and clocks that fail. Each fault is made only for the gateway's own process."""

import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from rig.models import DOOR, GREY, frame
from rig.site import OFFRAMP, offramp, wait_for, wall_clock_from
from rig.standins import ScriptedWorker, noise

pytestmark = pytest.mark.usefixtures("bundles")

CAMERA = "cameras/front/frame"


@pytest.fixture
def mounting(site):
    """A launcher that first runs a shell line in the site's folder, in a mount namespace of its own."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system gives a process no mount namespace")
    return lambda line: ["unshare", "-Urm", "sh", "-ec", f'(cd {site.folder}; {line}); exec "$@"', "-", *OFFRAMP]


def fill_the_outbox(site, broker, probe, count, payload=GREY):
    gateway = site.gateway(broker, DOOR)
    probe.online()
    for n in range(count):
        probe.send(CAMERA, payload, id=str(n))
    wait_for(lambda: probe.status()["outbox"] == count)
    assert gateway.stop() == 0
    wait_for(lambda: not probe.status()["online"])
    database = site.folder / "state-gw/outbox.db"
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return gateway, database


def test_a_disk_that_is_full_at_boot_or_later_costs_only_cloud_answers_until_it_has_room(site, broker, probe, mounting):
    full = "mkdir state-gw; mount -t tmpfs -o size=2m none state-gw; cat /dev/zero >state-gw/filler 2>/dev/null || true"
    gateway = site.gateway(broker, DOOR, launcher=mounting(full))
    probe.online()
    probe.send(CAMERA, GREY, id="no room")
    assert probe.result(id="no room", final=True)["reason"] == "outbox_failed"
    probe.alarm("outbox")
    Path(f"/proc/{gateway.child.pid}/root{site.folder}/state-gw/filler").unlink()
    wait_for(lambda: "outbox" not in probe.status()["alarms"])

    for n in range(30):
        probe.send(CAMERA, noise(100_000), id=str(n))
    assert "full" in probe.alarm("outbox")
    wait_for(lambda: len(probe.results(final=False)) == 31)
    ScriptedWorker(site, broker)
    wait_for(lambda: len(probe.finals()) == 31)
    assert {result.get("reason") for result in probe.finals().values()} == {None, "outbox_failed"}
    wait_for(lambda: "outbox" not in probe.status()["alarms"])


def test_rows_on_a_disk_that_boots_read_only_are_answered_once_it_is_writable(site, broker, probe, mounting):
    fill_the_outbox(site, broker, probe, 3)
    gateway = site.gateway(broker, DOOR, launcher=mounting("mount -o bind,ro state-gw state-gw"))
    probe.online()
    probe.send(CAMERA, frame("red"), id="sure"), probe.send(CAMERA, GREY, id="unsure")
    assert probe.result(id="sure")["final"]
    assert probe.result(id="unsure", final=True)["reason"] == "outbox_failed"
    probe.alarm("outbox")
    inside = ["nsenter", "-t", str(gateway.child.pid), "-U", "-m", "--preserve-credentials"]
    subprocess.run([*inside, "mount", "-o", "remount,bind,rw", site.folder / "state-gw"], check=True)
    wait_for(lambda: "outbox" not in probe.status()["alarms"])
    probe.send(CAMERA, GREY, id="later")
    ScriptedWorker(site, broker)
    assert {probe.result(id=id, final=True)["decided_by"] for id in ("0", "1", "2", "later")} == {"cloud"}


def test_it_classifies_with_no_state_folder_and_no_room_for_its_log(site, broker, probe, mounting):
    launcher = ["sh", "-c", 'exec "$@" 2>/dev/full', "-", *mounting("mount -o bind,ro $PWD $PWD")]
    site.gateway(broker, DOOR, launcher=launcher)
    probe.online()
    probe.send(CAMERA, GREY)
    assert probe.result(final=True)["reason"] == "outbox_failed"


def test_a_file_that_is_no_database_is_set_aside_whole(site, broker, probe):
    (state := site.folder / "state-gw").mkdir()
    for name in ("outbox.db", "sessions.json"):
        (state / name).write_bytes(garbage := random.Random(0).randbytes(9000))
    ScriptedWorker(site, broker)
    site.gateway(broker, DOOR)
    probe.alarm("outbox damaged")
    probe.send(CAMERA, GREY)
    assert probe.result(final=True)["decided_by"] == "cloud"
    assert [path.read_bytes() for path in state.glob("*.damaged-*")] == [garbage, garbage]


@pytest.mark.parametrize("table", ["rows", "payloads"])
def test_a_damaged_page_leaves_every_row_that_can_be_read_its_final_result(site, broker, probe, table):
    gateway, database = fill_the_outbox(site, broker, probe, 100)
    content = bytearray(database.read_bytes())
    page = content.index({"rows": b"\xa2id\xa250", "payloads": GREY}[table]) // 4096 * 4096
    lost = content[page : page + 4096].count(b"\xa2id")
    content[page : page + 4096] = random.Random(0).randbytes(4096)
    database.write_bytes(content)
    gateway.start()
    ScriptedWorker(site, broker)
    probe.alarm("outbox damaged")
    wait_for(lambda: len(probe.finals()) >= 100 - lost > 80)
    assert list(database.parent.glob("outbox.db.damaged-*"))


def test_a_payload_that_has_changed_on_disk_is_never_sent(site, broker, probe):
    gateway, database = fill_the_outbox(site, broker, probe, 2)
    database.write_bytes(database.read_bytes().replace(GREY, GREY[:-9] + b"?" + GREY[-8:], 1))
    gateway.start()
    ScriptedWorker(site, broker)
    wait_for(lambda: len(probe.finals()) == 2)
    assert {result.get("reason") for result in probe.finals().values()} == {None, "outbox_failed"}


def test_a_second_gateway_on_one_state_folder_is_refused(site, broker, probe):
    site.gateway(broker, DOOR)
    probe.online()
    second = offramp("run", "-c", site.folder / "gw.toml")
    assert (second.returncode, "another gateway is using this state folder" in second.stderr) == (1, True)
    assert probe.status()["online"]


def test_a_clock_that_jumps_by_decades_expires_no_row(site, broker, probe):
    (clock := site.folder / "clock").write_text("-50y")
    gateway = site.gateway(broker, DOOR, environment=wall_clock_from(clock))
    probe.online()
    years = []
    for n, offset in enumerate(["-50y", "+30y", "-20y"]):
        clock.with_suffix(".new").write_text(offset)
        clock.with_suffix(".new").replace(clock)
        probe.send(CAMERA, GREY, id=str(n))
        years.append(int(probe.result(id=str(n))["time"][:4]))
        wait_for(lambda n=n: probe.status()["outbox"] == n + 1)
    assert [round(year - years[0], -1) for year in years] == [0, 80, 30]
    gateway.kill()
    clock.write_text("+40y")
    gateway.start()
    ScriptedWorker(site, broker)
    assert {probe.result(id=id, final=True)["decided_by"] for id in "012"} == {"cloud"}
