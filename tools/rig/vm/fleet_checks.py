"""The server's units, and an enrolled gateway with its drop-ins, all in the one machine. Each needs the one before."""

from rig.models import DOOR, GREY, YARD
from rig.vm.board import GATEWAY, eventually
from rig.vm.machine import BROKER_URL

SERVER = ("offramp-broker", "offramp-worker@1", "offramp-hub")
ENROLLED = "/var/tmp/gw"  # the gateway's folder, inside the virtual machine
DEVICES = f"""
[cameras.clip]
url = "/payload/yard.mp4"
fps = 2

[cameras.usb]
url = "/dev/video0"
fps = 0.2

[cameras.gate]
url = "http://viewer@127.0.0.1:8081/gate.jpg"
password_file = "secrets/gate.password"
fps = 0.2

{YARD}cameras = ["clip"]
look = "motion"
threshold = 0.0

[pipelines.stills]
cameras = ["usb", "gate"]
bundle = "yard.bundle"
look = "frames"

[pipelines.lan]
interface = "eth0"
bundle = "ports.bundle"
"""


def cloud(board):
    """The commands of docs/cloud.md start a broker, a worker and the hub."""
    board.run(f"systemctl stop {GATEWAY}")
    board.install("cloud")
    board.run(f"""
        offramp cloud init 127.0.0.1 --keep-samples 30 -o /etc/offramp
        install -m 644 /payload/large.bundle /etc/offramp/models/
        systemctl start {" ".join(SERVER)}
    """)
    eventually(lambda: "board-1" in _hub_page(board))
    pid = board.property("offramp-worker@1", "MainPID")
    board.run("systemctl reload 'offramp-worker@*'")
    eventually(lambda: "reloaded" in board.journal("offramp-worker@1"))
    assert board.property("offramp-worker@1", "MainPID") == pid
    assert [board.property(unit, "NRestarts") for unit in SERVER] == ["0", "0", "0"]
    return "the hub's page lists the worker, and the worker reloads"


def enrol(board):
    """A gateway is installed from its folder, and the server's worker answers it over TLS."""
    board.run(f"rm -f {ENROLLED}/gateway.toml; offramp cloud enrol /etc/offramp gw -o {ENROLLED}")
    settings = board.run(f"cat {ENROLLED}/gateway.toml")
    board.write(f"{ENROLLED}/gateway.toml", f'{settings}\n[broker]\nurl = "{BROKER_URL}"\n{DOOR}{DEVICES}')
    board.write(f"{ENROLLED}/secrets/gate.password", "for-the-camera")
    board.run("cp /payload/yard.bundle /payload/ports.bundle /etc/offramp/")
    before = [board.property(unit, "MainPID") for unit in SERVER]
    board.install(f"--from {ENROLLED} --camera --capture")
    restarted = [board.property(unit, "MainPID") != pid for unit, pid in zip(SERVER, before, strict=True)]
    assert restarted == [False, True, True]  # all that run the code which was replaced
    board.online()
    id = board.send(GREY)
    eventually(lambda: id in board.answered_by_cloud())
    eventually(lambda: "data-sample=" in _hub_page(board, "/review"))
    return "the worker answered, and the hub has the sample for review"


def devices(board):
    """The hardened unit reads H.264, a camera with a password, packets, and a V4L2 device that is plugged in late."""
    board.online()
    board.write("/run/httpd.conf", "/:viewer:for-the-camera\n")
    board.run("""
        modprobe vivid
        chgrp video /dev/video0 && chmod 660 /dev/video0  # as udev would
        systemd-run --unit camera busybox httpd -f -p 127.0.0.1:8081 -h /payload -c /run/httpd.conf
    """)
    for camera in ("usb", "gate"):
        eventually(lambda camera=camera: board.probe.results(topic=camera))
    eventually(lambda: any(each["label"] == "red" for each in board.probe.json_on("offramp/gateway/gw/event/yard")))
    eventually(lambda: board.probe.status()["pipelines"]["lan"]["samples"])
    board.run("offramp cloud revoke /etc/offramp gw")
    eventually(lambda: "uplink" in board.probe.status()["alarms"])
    return "three cameras and an interface gave results; a revoked login was disconnected"


def _hub_page(board, path="/"):
    login = "Authorization: Bearer $(cat /etc/offramp/secrets/http.token)"
    return board.run(f'sleep 2; busybox wget -q -O - --header "{login}" http://127.0.0.1:8788{path}')
