"""A row of the table, and how a process's time and memory are taken."""

import re
import resource
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.scale import cpu_s
from rig.site import patched

# The peak that `wait4` gives is never below the parent's size at the fork.
TELLS_ITS_PEAK = "import atexit, sys; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))"
TENFOLD_LIMIT = "limit: ten times the small"


@dataclass(frozen=True)
class Figure:
    input: str
    time_s: float
    cpu_s: float | None
    peak_mb: float
    beside: str = ""
    stage: str = ""  # where one run gives several figures

    @property
    def time(self) -> str:
        return duration(self.time_s)

    @property
    def cpu(self) -> str:
        return "" if self.cpu_s is None else duration(self.cpu_s)

    def against(self, baseline: str, work: Callable[[], object]) -> "Figure":
        """The baseline runs in this process, so it pays for no start and no MQTT."""
        began_s = time.process_time()
        work()
        return replace(self, beside=f"{baseline}: {duration(time.process_time() - began_s)}")


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable[[Any, Any], list[Figure]]  # of a fresh `rig.site.Site` and a size
    sizes: tuple[Any, Any]


def tenfold(small: int) -> tuple[int, int]:
    return small, 10 * small


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"


def _peak_mb(status: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[-1]) * 1024 / 1e6


class Stopwatch:
    """On a daemon of `rig.site`, from now."""

    def __init__(self, daemon: Any) -> None:
        self._daemon, self._cpu_s, self._began_s = daemon, cpu_s(daemon), time.perf_counter()

    def read(self, input: str, beside: str = "", stage: str = "") -> Figure:
        time_s, status = time.perf_counter() - self._began_s, Path(f"/proc/{self._daemon.child.pid}/status").read_text()
        return Figure(input, time_s, cpu_s(self._daemon) - self._cpu_s, _peak_mb(status), beside, stage)


def command(folder: Path, input: str, *words: object) -> Figure:
    """`offramp WORDS`, from its start to its exit. What it prints is left in `folder/printed`."""
    used_s, began_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    with (folder / "printed").open("wb") as printed:
        launch = [*patched(TELLS_ITS_PEAK), *map(str, words)]
        done = subprocess.run(launch, cwd=folder, stdout=printed, stderr=subprocess.PIPE, text=True, check=False)
    time_s = time.perf_counter() - began_s
    assert done.returncode == 0, done.stderr
    return Figure(input, time_s, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used_s, _peak_mb(done.stderr))
