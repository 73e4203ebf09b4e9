"""A small Debian computer in QEMU, emulated in software."""

import shlex
import socket
import subprocess
from base64 import b64encode

from rig.site import Process, wait_for

PATIENCE_S = 900  # emulation on a busy host is slow, and only a failing check waits this long
BROKER_URL = "mqtt://10.0.2.100:1883"  # the only address outside the machine that it can reach
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests random.trust_cpu=on "
    "init_on_alloc=0 page_poison=0 audit=0 lsm=yama"
)


class Machine:
    """One processor and 512 MB. `image` is a folder from `make-image`; changes to its disk go to `changes.qcow2`."""

    def __init__(self, image, folder, broker_port):
        self.image, self.folder, self.broker_port, self.qemu = image, folder, broker_port, None

    def reset_disk(self):
        create = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", "disk.img", "changes.qcow2"]
        subprocess.run(create, cwd=self.image, check=True)

    def boot(self, kernel_options=""):
        """Returns once commands can be run, which is before the gateway is ready."""
        shell = self.folder / "shell.socket"
        shell.unlink(missing_ok=True)
        forward = f"guestfwd=tcp:10.0.2.100:1883-cmd:socat - TCP:127.0.0.1:{self.broker_port}"
        command = [
            *("nice", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem,+rdrand", "-smp", 1, "-m", 512),
            *("-nodefaults", "-display", "none", "-no-reboot", "-acpitable", f"file={self.image}/board.aml"),
            *("-kernel", self.image / "vmlinux", "-initrd", self.image / "initrd"),
            *("-append", f"{KERNEL_OPTIONS} {kernel_options}"),
            *("-drive", f"file={self.image}/changes.qcow2,if=virtio"),
            *("-drive", f"file={self.image}/payload.img,if=virtio,format=raw,readonly=on"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,{forward}", "-device", "virtio-net,netdev=net,romfile="),
            *("-serial", f"file:{self.image}/console.log", "-serial", f"unix:{shell},server=on,wait=on"),
        ]
        self.qemu = Process(command, self.image / "qemu.log")
        with socket.socket(socket.AF_UNIX) as connection:
            wait_for(lambda: connection.connect_ex(str(shell)) == 0)
            connection.settimeout(PATIENCE_S)
            self._shell = connection.makefile("rwb")
        self._answer()

    def cut_power(self):
        """All that the machine has not yet written to its disk is lost."""
        if self.qemu:
            self.qemu.kill()
            self.qemu = None

    def run(self, script):
        """Run a bash script as root, and give its output. It must succeed."""
        self._shell.write(b64encode(script.encode()) + b"\n")
        self._shell.flush()
        output, status = self._answer()
        assert status == 0, f"exit status {status} from: {script}\n{output}"
        return output

    def _answer(self):
        lines = []
        for line in self._shell:
            text, marker, status = line.decode(errors="replace").partition("@@ ")
            lines.append(text)
            if marker:
                return "".join(lines).strip(), int(status)
        raise AssertionError(f"the machine has stopped; see console.log and qemu.log in {self.image}")

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}; sync {path}")

    def property(self, unit, name):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def journal(self, unit):
        return self.run(f"journalctl --quiet --boot --output cat --unit {unit}")
