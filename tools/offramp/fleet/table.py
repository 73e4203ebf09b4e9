"""The fleet as a table, or as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from offramp.fleet.roster import Peer, Roster
from offramp.watch import printable

TableRow = dict[str, object]


def as_json(roster: Roster) -> dict[str, list[dict[str, Any]]]:
    def listed(peers: Mapping[str, Peer]) -> list[dict[str, Any]]:
        return [
            {"online": False, **peer.status, "id": id, "answered": peer.answered} for id, peer in sorted(peers.items())
        ]

    gateways = listed(roster.members)
    for each in gateways:
        each["offload_share"] = _offload_share(roster.gateways[each["id"]])
    return {"gateways": gateways, "workers": listed(roster.workers)}


def as_lines(roster: Roster) -> Iterator[str]:
    members, workers = roster.members, dict(sorted(roster.workers.items()))
    yield from _aligned([_gateway(id, peer) for id, peer in members.items()]) if members else ["no gateway is known"]
    if workers:
        yield ""
        yield from _aligned([_worker(id, peer) for id, peer in workers.items()])
    peers = [*members.items(), *workers.items()]
    if alarms := [f"{id}: {name}: {text}" for id, peer in peers for name, text in peer.known.alarms.items()]:
        yield ""
        yield from map(printable, alarms)


def _gateway(id: str, peer: Peer) -> TableRow:
    status, report, pipelines = peer.status, peer.known.fleet, peer.known.pipelines.values()
    share = _offload_share(peer)
    notes = {"refused": report.refused, "downloading": report.downloads, "on trial": report.on_trial}
    notes |= {f"no worker for {model}": True for model in report.unserved}
    version = status.get("config_version")
    return {
        "gateway": id,
        "online": _presence(peer),
        "groups": ",".join(report.groups),
        "version": status.get("version"),
        "config": None if version is None else ", ".join([str(version), *(note for note in notes if notes[note])]),
        "model": ",".join(dict.fromkeys(pipeline.model for pipeline in pipelines)),
        "plan": ",".join(dict.fromkeys(pipeline.plan for pipeline in pipelines)),
        "battery": _battery(status.get("battery")),
        "link": _field(status.get("link"), "quality"),
        "offload": None if share is None else f"{share:.0%}",
        "outbox": status.get("outbox"),
    }


def _worker(id: str, peer: Peer) -> TableRow:
    status, models = peer.status, peer.status.get("models")
    return {
        "worker": id,
        "online": _presence(peer),
        "version": status.get("version"),
        "model": ",".join(f"{name}@{hash!s:.8}" for name, hash in models.items()) if isinstance(models, dict) else None,
        "waiting": _field(status.get("load"), "waiting"),
        "answered": status.get("answered"),
        "failed": status.get("failed"),
    }


def _presence(peer: Peer) -> str:
    return "no" if not peer.known.online else "yes" if peer.answered else "no answer"


def _offload_share(peer: Peer) -> float | None:
    known = peer.known
    return sum(each.offloaded for each in known.pipelines.values()) / known.samples if known.samples else None


def _battery(battery: object) -> str | None:
    percent = _field(battery, "percent")
    return f"{percent:.0f}%" if isinstance(percent, int | float) else None


def _field(table: object, key: str) -> object:
    return table.get(key) if isinstance(table, dict) else None


def _aligned(rows: Sequence[TableRow]) -> Iterator[str]:
    cells = [[printable("-" if value in (None, "") else str(value)) for value in row.values()] for row in rows]
    cells.insert(0, [heading.upper() for heading in rows[0]])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
