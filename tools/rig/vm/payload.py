"""The read-only disk that brings the source, wheels and models into the machine, at /payload."""

import shutil
import subprocess

from rig.models import colour_bundle, frame, save_door_bundles, yard_bundle
from rig.packets import port_bundle
from rig.site import ROOT
from rig.video import crossing, write_video, yard
from rig.wheels import pip_for_debian, project

RELEASED = "228d7eb"


def make_payload(image):
    folder = image / "payload"
    if not (folder / "released").exists():
        archive = subprocess.check_output(["git", "archive", "--prefix=released/", RELEASED], cwd=ROOT)
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
    _copy_working_tree(folder / "current")
    _download_wheels(folder)
    save_door_bundles(folder)
    colour_bundle("pushed").save(folder / "pushed.bundle")
    yard_bundle().save(folder / "yard.bundle")
    port_bundle().save(folder / "ports.bundle")
    (folder / "gate.jpg").write_bytes(frame("green", format="JPEG"))
    write_video(folder / "yard.mp4", lambda time_s: yard(time_s, crossing(time_s, 6, 14)), seconds=16, fps=5)
    (image / "payload.img").unlink(missing_ok=True)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", folder, image / "payload.img", "1G"], check=True)


def _copy_working_tree(target):
    shutil.rmtree(target, ignore_errors=True)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def _download_wheels(folder):
    current, released = project(folder / "current"), project(folder / "released")
    wanted = [
        *current["build-system"]["requires"],
        *current["project"]["dependencies"],
        *current["project"]["optional-dependencies"]["hub"],
        *released["project"]["dependencies"],
    ]
    done = folder / "wheels.txt"
    if not done.exists() or done.read_text().splitlines() != wanted:
        pip_for_debian("x86_64", "download", "--dest", folder / "wheels", *wanted)
        done.write_text("\n".join(wanted))
