"""A gateway in the virtual machine, and what it talks to on the host's loopback: a broker, a probe and a worker."""

import itertools
import subprocess
import time
from contextlib import contextmanager

from offramp.fleet.key import generate
from rig.models import DOOR, frame, save_door_bundles
from rig.site import wait_for
from rig.vm.machine import BROKER_URL, PATIENCE_S, Machine

GATEWAY = "offramp-gateway"
PASSWORD = "only-root-reads-this"
SETTINGS = f"""id = "gw"
state_dir = "/var/lib/offramp"

[broker]
url = "{BROKER_URL}"
username = "gw"
password_file = "secrets/broker.password"

[fleet]
public_key = "fleet.key.pub"
{DOOR}"""


def eventually(condition):
    """It polls slowly, to leave the processor to the emulator."""
    return wait_for(lambda: time.sleep(0.25) or condition(), PATIENCE_S)


class Board(Machine):
    def __init__(self, image, site):
        passwords = site.folder / "passwords"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "gw", PASSWORD], check=True)
        self.site, self.key, self._numbers = site, image / "fleet.key", itertools.count()
        self.broker = site.broker(f"allow_anonymous true\npassword_file {passwords}\nmax_queued_messages 100000")
        self.probe = site.probe(self.broker)
        save_door_bundles(site.folder)
        if not self.key.exists():
            generate(self.key)
        super().__init__(image, site.folder, self.broker.port)

    def cut_power(self):
        super().cut_power()
        wait_for(lambda: not self.probe.status().get("online"))

    def online(self):
        eventually(lambda: self.probe.status().get("online"))

    def restart(self, settings=SETTINGS):
        """Returns when systemd has been told that the gateway is ready."""
        self.write("/etc/offramp/gateway.toml", settings)
        self.run(f"systemctl stop {GATEWAY}")
        wait_for(lambda: not self.probe.status().get("online"))
        self.run(f"systemctl start {GATEWAY}")

    def install(self, arguments=""):
        return self.run(f"/payload/current/scripts/install {arguments}")

    def send(self, payload):
        """Returns the sample's id."""
        id = f"sample-{next(self._numbers)}"
        self.probe.send("cameras/door/frame", payload, id=id)
        return id

    def ask(self, payload=None):
        """The first result for a frame, by default a red one."""
        id = self.send(payload or frame("red"))
        return eventually(lambda: self.probe.results(id=id))[0]

    def answered_by_cloud(self):
        return {result["id"] for result in self.probe.results(final=True, decided_by="cloud", label="blue")}

    @contextmanager
    def worker(self):
        process = self.site.worker(self.broker, ["large.bundle"])
        self.probe.online("w", "worker")
        yield
        process.stop()
