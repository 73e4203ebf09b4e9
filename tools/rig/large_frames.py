"""A gateway with four cores that is sent large frames, and offloads every one."""

import re
from pathlib import Path

from rig.models import DOOR, save_door_bundles
from rig.site import patched, wait_for

FOUR_CORES = patched("import os; os.sched_getaffinity = lambda _: range(4)")
PIPELINE = DOOR.replace("threshold = 0.5", "threshold = 1.0")


def peak_mb_with(site, frames, settings=""):
    """The gateway's peak resident size. The frames are all sent at once."""
    save_door_bundles(site.folder)
    broker = site.broker()
    probe = site.probe(broker, "offramp/gateway/#")
    site.worker(broker, [site.folder / "large.bundle"])
    gateway = site.gateway(broker, PIPELINE + settings, launcher=FOUR_CORES)
    probe.online()
    for number, data in enumerate(frames):
        probe.send("cameras/a/frame", data, id=str(number))
    wait_for(lambda: len(probe.finals()) + len(probe.errors()) == len(frames), timeout_s=150)
    assert [result["decided_by"] for result in probe.finals().values()] == ["cloud"] * len(frames), probe.errors()
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{gateway.child.pid}/status").read_text())[1]) * 1024 / 1e6
