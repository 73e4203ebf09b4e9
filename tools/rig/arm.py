"""The base install for aarch64, under QEMU's user-mode emulator. `python -m rig.arm` installs it in build/arm."""

import os
import shutil
import subprocess

from rig.site import ROOT
from rig.wheels import pip_for_debian, project

FOLDER = ROOT / "build/arm"
DEBIAN = FOLDER / "debian"
LIBRARIES = DEBIAN / "usr/lib/python3/dist-packages"
OFFRAMP_PACKAGES = DEBIAN / "usr/local/lib/python3.11/dist-packages"
# Each board's processor, and its part number, by which ONNX Runtime chooses its kernels.
BOARDS = {"pi3": ("cortex-a53", "0xd03"), "pi4": ("cortex-a72", "0xd08")}


def python_on(board):
    return ["qemu-aarch64-static", "-cpu", BOARDS[board][0], "-L", FOLDER / board, DEBIAN / "usr/bin/python3", "-I"]


def offramp_on(board):
    return [*python_on(board), "-m", "offramp"]


def install():
    """Offramp is installed each time; Debian and the libraries only when the dependencies have changed."""
    wanted, done = project(ROOT)["project"]["dependencies"], FOLDER / "dependencies.txt"
    if not done.exists() or done.read_text().splitlines() != wanted:
        shutil.rmtree(FOLDER, ignore_errors=True)
        DEBIAN.mkdir(parents=True)
        options = ["--quiet", "--variant=extract", "--arch=arm64", "--include=python3,libstdc++6"]
        archive = subprocess.check_output(["mmdebstrap", *options, "bookworm", "-"])
        subprocess.run(["tar", "--extract", "--exclude=./dev"], input=archive, cwd=DEBIAN, check=True)
        pip_for_debian("aarch64", "install", "--no-warn-conflicts", "--target", LIBRARIES, *wanted)
        done.write_text("\n".join(wanted))
    shutil.rmtree(OFFRAMP_PACKAGES, ignore_errors=True)
    pip_for_debian("aarch64", "install", "--no-deps", "--target", OFFRAMP_PACKAGES, ROOT)
    for board in BOARDS:
        _describe(board)


def _describe(board):
    """QEMU looks for each file in this folder first. ONNX Runtime crashes on the host's own /proc/cpuinfo."""
    shutil.rmtree(FOLDER / board, ignore_errors=True)
    (FOLDER / board / "proc").mkdir(parents=True)
    for name in ("lib", "usr"):
        (FOLDER / board / name).symlink_to(f"../debian/{name}")
    core = "Features\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    core += f"CPU variant\t: 0x0\nCPU part\t: {BOARDS[board][1]}\nCPU revision\t: 3\n\n"
    (FOLDER / board / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{core}" for n in range(os.cpu_count())))


if __name__ == "__main__":
    install()
