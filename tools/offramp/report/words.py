"""Numbers and lists as text, for terminals and pages."""

from collections.abc import Sequence

LISTED = 5


def size(count: float) -> str:
    for unit, unit_bytes in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= unit_bytes:
            return f"{round(count / unit_bytes, 1):g} {unit}"
    return f"{count:.0f} B"


def listed(names: Sequence[str]) -> str:
    """The first few in quotes, and how many more there are."""
    shown = [f'"{name}"' for name in names[:LISTED]]
    if len(names) > LISTED:
        shown.append(f"{len(names) - LISTED:,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"


def duration(seconds: float) -> str:
    for unit, unit_s, from_s in (("days", 86400, 172800), ("h", 3600, 7200), ("min", 60, 300), ("s", 1, 0.9995)):
        if seconds >= from_s:
            return f"{seconds / unit_s:.3g} {unit}" if seconds < 100 * unit_s else f"{seconds / unit_s:,.0f} {unit}"
    return f"{seconds * 1e6:.3g} µs" if 0 < seconds < 1e-4 else f"{seconds * 1000:.3g} ms"
