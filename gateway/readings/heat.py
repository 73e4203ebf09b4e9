"""How near the board is to throttling. Zones are read one at a time, since one that sleeps breaks psutil's call."""

from dataclasses import dataclass
from pathlib import Path

from gateway.settings.policy import HeatSettings

THERMAL = Path("/sys/class/thermal")
PLAUSIBLE_C = (-40, 125)  # a Jetson's sleeping GPU shows -256
CONSTANT_ZONES = {"PMIC-Die"}  # always 100 on a Jetson Nano
FIRMWARE_LIMITS_C = {"cpu-thermal": 80.0}  # a Raspberry Pi's, which the kernel does not know of
USUAL_LIMIT_C = 95.0
LOWEST_LIMIT_C = 60


@dataclass(frozen=True)
class Heat:
    celsius: float
    throttle_c: float

    @property
    def headroom_c(self) -> float:
        return self.throttle_c - self.celsius


def read_heat(settings: HeatSettings, thermal: Path = THERMAL) -> Heat | None:
    """The zone with the least headroom; None if none can be read. It can block."""
    heats = []
    for zone in thermal.glob("thermal_zone*"):
        try:
            kind, celsius = (zone / "type").read_text().strip(), _celsius(zone / "temp")
            if kind not in CONSTANT_ZONES and PLAUSIBLE_C[0] <= celsius <= PLAUSIBLE_C[1]:
                heats.append(Heat(celsius, settings.throttle_c or _limit_c(zone, kind)))
        except (OSError, ValueError, TypeError):  # a sleeping sensor's file gives no bytes at all
            continue
    return min(heats, key=lambda heat: heat.headroom_c, default=None)


def _limit_c(zone: Path, kind: str) -> float:
    passive = [path for path in zone.glob("trip_point_*_type") if path.read_text().strip() == "passive"]
    limit_c = max((_celsius(path.with_name(path.name.replace("type", "temp"))) for path in passive), default=0)
    return limit_c if LOWEST_LIMIT_C <= limit_c <= PLAUSIBLE_C[1] else FIRMWARE_LIMITS_C.get(kind, USUAL_LIMIT_C)


def _celsius(path: Path) -> float:
    return int(path.read_text()) / 1000
