"""Stops a push or a rollback that would remove a pipeline, or let more leave a site, without being asked to."""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce

from gateway.errors import UsageError
from gateway.fleet.push import Push, targets_of, unverified_push
from gateway.fleet.report import OWN_FILE, Report
from gateway.settings.exposure import SOURCES, Exposure, excesses, exposure_of, restricted
from gateway.settings.fleet import check_pushable
from gateway.settings.load import overlaid
from offramp.fleet.change import Change
from offramp.fleet.roster import Roster
from offramp.watch import printable

Effect = tuple[str, str | None]  # a pipeline, and the limit that is lifted; with None, the pipeline is removed


def check_side_effects(
    roster: Roster, change: Change, drop: Collection[str], lift: Collection[str], is_rollback: bool
) -> None:
    """Raises `UsageError` with the options that are missing. A value written in the pushed file needs no option."""
    new, current = exposure_of(change.tables), _current(roster)
    effects: set[Effect] = set()
    reports = {id: peer.known.fleet for id, peer in roster.members.items() if peer.known.fleet.limits}
    for id, report in reports.items():
        effects.update(_on_gateway(id, report, roster.target, current, new))
    if current and (not reports or len(reports) < len(roster.members)):
        effects.update(_on_unknown_gateway(current, new))
    written = {(name, key) for name in new for key in new[name] if not is_rollback or key in SOURCES}
    needed = {f"--lift {name}.{key}" if key else f"--drop {name}" for name, key in effects - written}
    given = {*(f"--drop {name}" for name in drop), *(f"--lift {setting}" for setting in lift)}
    if missing := sorted(needed - given):
        harms = {"--drop": "remove a pipeline", "--lift": "let more leave the site"}
        harm = " and ".join(dict.fromkeys(harms[option.split()[0]] for option in missing))
        problem = "this rollback" if is_rollback else "a push replaces the whole layer, so this one"
        advice = "" if is_rollback else "Keep those settings in the file. "
        raise UsageError(
            printable(f"nothing was pushed: {problem} would {harm}. {advice}If you mean it, add {' '.join(missing)}")
        )


def _current(roster: Roster) -> Push | None:
    """The layer on the broker, unless it is one that no gateway could run."""
    try:
        if current := unverified_push(roster.retained):
            check_pushable(current.tables)
            excesses(exposure_of(current.tables), exposure_of(current.tables))
    except UsageError:
        return None
    return current


def _on_gateway(id: str, report: Report, target: str, current: Push | None, new: Exposure) -> Iterator[Effect]:
    def merged(limits: Mapping[str, Exposure]) -> Exposure:
        return reduce(overlaid, (limits.get(layer, {}) for layer in (OWN_FILE, *targets_of(id, report.groups))))

    after, befores = merged(report.limits | {target: new}), [merged(report.limits)]
    if report.limits_unknown:
        befores.append(exposure_of(restricted({"pipelines": befores[0]}, {})))
    if current and target not in report.refused:  # it may be on its way
        befores.append(merged(report.limits | {target: exposure_of(current.tables)}))
    for before in befores:
        yield from ((name, None) for name in before if name not in after)
        yield from excesses(after, before)


def _on_unknown_gateway(current: Push, new: Exposure) -> Iterator[Effect]:
    """One that is offline does not say what its own file holds, so a limit that the layer gives up may be lifted."""
    old = exposure_of(current.tables)
    yield from excesses(new, old)
    for name, table in old.items():
        if name not in new and SOURCES.intersection(table) and "bundle" in current.tables["pipelines"][name]:
            yield name, None
        else:
            given_up = table.keys() - new.get(name, {}).keys()
            yield from ((name, key) for key in given_up if table[key] is not True)
