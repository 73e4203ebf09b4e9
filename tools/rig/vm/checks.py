"""What is shown under systemd. The checks run in this order on one machine, and `upgrade` must have run first."""

import json
import random
import time

from rig.fleet import bundle
from rig.models import GREY
from rig.site import offramp, wait_for
from rig.vm.board import GATEWAY, PASSWORD, SETTINGS, eventually

POWER_CUTS = 20
PI_COMMAND_LINE = "console=tty1 root=PARTUUID=2ab63b31-02 rootwait"


def upgrade(board):
    """The released version runs with samples waiting. It is upgraded, and the power is cut at once."""
    board.cut_power()
    board.reset_disk()
    board.boot("cgroup_disable=memory")  # as Raspberry Pi OS does
    board.write("/boot/firmware/cmdline.txt", PI_COMMAND_LINE + "\n")
    board.write("/etc/offramp/gateway.toml", SETTINGS)
    board.write("/etc/offramp/secrets/broker.password", PASSWORD)
    board.write("/etc/offramp/fleet.key.pub", board.key.with_suffix(".key.pub").read_text())
    board.run(f"cp /payload/small.bundle /etc/offramp/; systemctl enable --now {GATEWAY}; sync")
    board.online()
    waiting = {board.send(GREY) for _ in range(25)}
    eventually(lambda: board.probe.status()["outbox"] == len(waiting))
    released = board.property(GATEWAY, "MainPID")

    said = board.install()
    assert board.property(GATEWAY, "MainPID") not in (released, "0")
    board.cut_power()
    board.boot()
    board.run("diff -r -x __pycache__ /payload/current/gateway /opt/offramp/lib/*/site-packages/gateway")
    assert board.run("cat /etc/offramp/gateway.toml") == SETTINGS.strip()
    assert board.run("cat /boot/firmware/cmdline.txt") == f"{PI_COMMAND_LINE} cgroup_enable=memory"
    assert "reboot" in said
    board.online()
    with board.worker():
        eventually(lambda: board.answered_by_cloud() >= waiting)
    return f"{len(waiting)} waiting samples answered after it; the memory controller is turned on in cmdline.txt"


def ready(board):
    """systemd is told of a start with no broker, of a clean stop, and of a start that fails."""
    board.restart(SETTINGS.replace(":1883", ":1884"))
    assert board.property(GATEWAY, "ActiveState") == "active"
    board.run(f"systemctl stop {GATEWAY}")
    assert board.property(GATEWAY, "Result") == "success"
    board.write("/etc/offramp/gateway.toml", SETTINGS.replace("small.bundle", "absent.bundle"))
    board.run(f"if systemctl start {GATEWAY}; then exit 1; fi")
    eventually(lambda: "absent.bundle" in board.journal(GATEWAY))
    board.restart()
    board.online()
    assert board.ask()["label"] == "red"
    return "ready with no broker; a bad file fails the start and is named in the journal"


def credentials(board):
    """The service logs in with a password file that it cannot read itself."""
    board.online()
    pid = board.property(GATEWAY, "MainPID")
    user = board.run(f"stat -c %u /proc/{pid}")
    as_service = f"setpriv --reuid {user} --regid {user} --clear-groups"
    assert "Permission denied" in board.run(f"{as_service} cat /etc/offramp/secrets/broker.password 2>&1 || true")
    assert "u'gw'" in board.broker.output()
    assert PASSWORD not in board.run("journalctl --quiet --output cat") + json.dumps(board.probe.status())
    return f"logged in as user {user}, which cannot read the file"


def reload(board):
    """New settings are applied by the same process."""
    board.online()
    pid = board.property(GATEWAY, "MainPID")
    for threshold, final in (("0.0", True), ("0.5", False)):
        reloads = board.journal(GATEWAY).count("reloaded")
        board.write("/etc/offramp/gateway.toml", SETTINGS.replace("threshold = 0.5", f"threshold = {threshold}"))
        board.run(f"systemctl reload {GATEWAY}")
        eventually(lambda reloads=reloads: board.journal(GATEWAY).count("reloaded") > reloads)
        assert board.ask(GREY)["final"] == final
    assert board.property(GATEWAY, "MainPID") == pid
    return "two changes of threshold, with no restart"


def memory(board):
    """The kernel holds the service to 80% of the memory."""
    board.online()
    group = f"/sys/fs/cgroup/system.slice/{GATEWAY}.service"
    limit, used = map(int, board.run(f"cat {group}/memory.max {group}/memory.current").split())
    total = 1024 * int(board.run("grep MemTotal /proc/meminfo").split()[1])
    assert abs(limit / total - 0.8) < 0.01
    return f"{used / 1e6:.0f} MB in use, of a limit of {limit / 1e6:.0f} MB"


def watchdog(board):
    """A gateway that is idle for longer than WatchdogSec is left alone. One that hangs is ended and started again."""
    board.online()
    pid = board.property(GATEWAY, "MainPID")
    assert board.property(GATEWAY, "WatchdogUSec") == "2min"
    started_s = int(board.property(GATEWAY, "ActiveEnterTimestampMonotonic")) / 1e6
    time.sleep(max(0, started_s + 130 - float(board.run("cat /proc/uptime").split()[0])))
    assert board.property(GATEWAY, "MainPID") == pid
    board.run(f"kill -STOP {pid}")
    id = board.send(GREY)
    eventually(lambda: board.probe.results(id=id))
    assert board.property(GATEWAY, "MainPID") != pid
    assert "Failed with result 'watchdog'" in board.journal(GATEWAY)
    return "the hung process was replaced, and the sample sent meanwhile was answered"


def readings(board):
    """The hardened unit reads what the kernel's drivers say of the battery, the heat and a simulated Wi-Fi link."""
    board.write("/run/hostapd.conf", "interface=wlan1\nssid=farm\nchannel=1\n")
    board.write("/run/mosquitto.conf", "listener 1883\nallow_anonymous true\n")
    board.run("""
        modprobe -a battery mac80211_hwsim
        ip netns add router
        iw phy $(cat /sys/class/net/wlan1/phy80211/name) set netns name router
        ip -n router address add 192.168.77.1/24 dev wlan1
        systemd-run --unit wifi ip netns exec router hostapd /run/hostapd.conf
        systemd-run --unit wifi-broker ip netns exec router mosquitto -c /run/mosquitto.conf
        ip address add 192.168.77.2/24 dev wlan0
        ip link set wlan0 up
    """)
    eventually(lambda: "Connected" in board.run("iw wlan0 connect -w farm 2412 || true; iw wlan0 link"))
    board.restart(SETTINGS + '[uplink]\nurl = "mqtt://192.168.77.1:1883"\n')
    board.online()
    dbm = eventually(lambda: board.probe.status()["link"]["wifi_dbm"])
    status = board.probe.status()
    assert (status["battery"], status["heat"]["celsius"]) == ({"percent": 42, "plugged": False}, 61), status
    assert f"signal: {dbm:.0f} dBm" in board.run("iw wlan0 link")
    board.run("systemctl stop wifi wifi-broker; ip netns delete router; modprobe -r battery mac80211_hwsim")
    board.restart()
    return f"battery 42%, 61 C, Wi-Fi {dbm:.0f} dBm"


def push(board):
    """A pushed bundle is tested in a child process, inside the unit's limits."""
    board.online()
    change = board.folder / "change.toml"
    change.write_text(bundle(board.image / "payload/pushed"))
    options = ("--key", board.key, "--broker", board.broker.url, "--to", "gw", "--trial", 0, "--timeout", 900)
    done = offramp("fleet", "push", change, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert board.ask()["model"].startswith("pushed@")
    return "the pushed model answers"


def power_cuts(board):
    """Uncertain samples stream in, and the power is cut. The broker does not send again what was acknowledged."""
    sent, chance = set(), random.Random(0)

    def stream_and_cut():
        board.online()
        first = board.send(GREY)
        sent.add(first)
        eventually(lambda: board.probe.results(id=first))
        for _ in range(chance.randrange(20, 120)):
            sent.add(board.send(GREY))
            time.sleep(0.04)
        board.cut_power()

    for cut in range(POWER_CUTS):
        if cut % 3 == 2:  # samples also leave the outbox
            with board.worker():
                stream_and_cut()
        else:
            stream_and_cut()
        print(f"  cut {cut + 1}: {len(sent)} sent, {len(sent - board.answered_by_cloud())} not yet answered")
        board.boot()
    board.online()
    with board.worker():
        last = board.send(GREY)
        eventually(lambda: last in board.answered_by_cloud() and board.probe.status()["outbox"] == 0)
        try:
            wait_for(lambda: board.answered_by_cloud() >= sent, 120)
        except AssertionError:
            raise AssertionError(f"{len(sent - board.answered_by_cloud())} of {len(sent)} samples were lost") from None
    assert not board.probe.errors()
    assert not board.run("find /var/lib/offramp/ -name '*.damaged-*'")
    return f"all {len(sent)} samples got the cloud's answer, through {POWER_CUTS} cuts"
