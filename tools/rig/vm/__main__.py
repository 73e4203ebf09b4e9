"""python -m rig.vm [CHECK...]. With names, it goes on with the disk that the last run left."""

import subprocess
import sys
import time
from pathlib import Path

from rig.site import ROOT, temporary_site
from rig.vm import checks, fleet_checks
from rig.vm.board import Board
from rig.vm.payload import make_payload

IMAGE = ROOT / "build/vm"
CHECKS = {
    check.__name__: check
    for check in (
        checks.upgrade,
        checks.credentials,
        checks.memory,
        checks.reload,
        checks.ready,
        checks.readings,
        checks.watchdog,
        checks.push,
        checks.power_cuts,
        fleet_checks.cloud,
        fleet_checks.enrol,
        fleet_checks.devices,
    )
}


def main(names):
    if not set(names) <= set(CHECKS):
        sys.exit(f"the checks are: {' '.join(CHECKS)}")
    make_payload(IMAGE)
    if not (IMAGE / "disk.img").exists():
        subprocess.run([Path(__file__).with_name("make-image"), IMAGE], check=True)
    with temporary_site() as site:
        board = Board(IMAGE, site)
        try:
            if "upgrade" not in names:
                board.boot()
            for name in names:
                began_s = time.monotonic()
                print(f"ok {name}: {CHECKS[name](board)} ({time.monotonic() - began_s:.0f} s)")
            board.run("sync")
        except Exception:
            if board.qemu and board.qemu.child.poll() is None:
                print(board.run("sync; journalctl --quiet --boot --lines 60"))
            raise
        finally:
            board.cut_power()


main(sys.argv[1:] or list(CHECKS))
