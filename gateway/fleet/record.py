"""What a gateway remembers of its pushes, and each step from one such record to the next. It is one file on disk."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gateway.fleet.push import Push
from gateway.fleet.report import PushOutcome

MOST_CRASHES = 3  # one unclean end may be a power cut, and two may be a bad power supply
SPARE_BUNDLES = 2  # kept beside those in use, so that a rollback or a corrected push fetches nothing

Pushes = Mapping[str, Push]  # by target


class Probation(msgspec.Struct, frozen=True):
    """The time after a push in which the gateway watches for errors and crashes, and can roll it back."""

    fallback: dict[str, Push]
    usual_errors: dict[str, float]  # for each pipeline that could have started to fail, its share of errors before
    length_s: float  # until the gateway reports that it is healthy
    healthy: bool
    runs: int = 1  # in a row with no clean end, counting the present one
    steady_in: str | None = None  # the machine's boot, once the present run has lasted a while


class FleetRecord(msgspec.Struct, frozen=True):
    layers: dict[str, Push] = {}
    newest: dict[str, PushOutcome] = {}  # for each target, the highest version that was applied or will never be
    probation: Probation | None = msgspec.field(default=None, name="trial")
    attempts: dict[str, int] = {}  # by id: how often applying a push began and did not end
    bundles: tuple[str, ...] = ()  # those to keep, the last needed first
    # By target: a push that failed. Its limits on what leaves the site hold until a later push replaces it.
    held: dict[str, Push] = {}
    limits_unknown: bool = False  # the record was damaged, so nothing leaves until an operator reloads or pushes


def in_order(layers: Pushes, targets: Sequence[str]) -> list[Push]:
    """The layers in force, the lowest first. A canary replaces its target's layer while it is the newer of the two."""
    by_target = dict(layers)
    for push in layers.values():
        if push.stands_for and (push.stands_for not in layers or layers[push.stands_for].version < push.version):
            by_target[push.stands_for] = push
    return [by_target[target] for target in targets if target in by_target]


def with_layers(record: FleetRecord, pushes: Pushes) -> FleetRecord:
    """These become layers. They end the hold of older pushes, and a canary that they withdraw is held in its turn."""
    versions = {push.layer: push.version for push in sorted(pushes.values(), key=lambda push: push.version)}
    held = {target: push for target, push in record.held.items() if versions.get(target, -1) < push.version}
    for target in pushes:
        old = record.layers.get(target)
        if old and old.layer not in versions and old in in_order(record.layers, [old.layer]):
            held = {old.layer: old} | held
    return replace(record, layers=record.layers | dict(pushes), held=held)


def without_layers(record: FleetRecord, targets: Sequence[str]) -> FleetRecord:
    held = {push.layer: push for push in in_order(record.layers, targets)}
    return replace(record, layers={}, probation=None, held=held | record.held)


def attempting(record: FleetRecord, pushes: Pushes) -> FleetRecord:
    return replace(record, attempts={push.id: record.attempts.get(push.id, 0) + 1 for push in pushes.values()})


def applied(record: FleetRecord, pushes: Pushes, usual_errors: dict[str, float], changed: bool) -> FleetRecord:
    """A change of decisions alone cannot make samples fail, so it is healthy at once, except on a canary."""
    length_s = max((push.probation_s for push in pushes.values() if usual_errors or push.stands_for), default=0)
    probation = Probation(record.layers, usual_errors, length_s, healthy=not length_s)
    earlier = record.probation
    if earlier and not (earlier.healthy and (usual_errors or (changed and not earlier.usual_errors))):
        # What goes wrong next may still be the earlier change's fault, so a rollback undoes both.
        length_s = max(length_s, 0 if earlier.healthy else earlier.length_s)
        probation = Probation(earlier.fallback, usual_errors | earlier.usual_errors, length_s, healthy=not length_s)
    newest = record.newest | {key: PushOutcome(p.version, p.id) for key, p in pushes.items() if _is_newest(record, p)}
    return replace(with_layers(record, pushes), newest=newest, probation=probation, attempts={})


def failed(record: FleetRecord, pushes: Pushes, problem: str, damaged: str | None = None) -> FleetRecord:
    """Marks these pushes as failed, so that they are never tried again."""
    newest = dict(record.newest)
    for target, push in pushes.items():
        outcome = PushOutcome(push.version, push.id, problem, damaged)
        if not _is_newest(record, push):  # a later one failed first, and must stay refused
            outcome = replace(newest[target], problem=f"{newest[target].problem}; version {push.version} was {problem}")
        newest[target] = outcome
    return replace(record, newest=newest, attempts={})


def rolled_back(record: FleetRecord, problem: str) -> FleetRecord:
    assert record.probation is not None
    fallback = record.probation.fallback
    undone = {target: push for target, push in record.layers.items() if push != fallback.get(target)}
    in_force = in_order(record.layers, [push.layer for push in undone.values()])
    held = {push.layer: push for push in in_force if push in undone.values()} | record.held
    return replace(failed(record, undone, f"rolled back: {problem}"), layers=fallback, probation=None, held=held)


def with_probation(record: FleetRecord, **changes: object) -> FleetRecord:
    return replace(record, probation=replace(record.probation, **changes)) if record.probation else record


def started(record: FleetRecord, boot: str) -> FleetRecord:
    """Counts a start. A long run resets the count of crashes, unless only the process died, on a new model or input."""
    if not (probation := record.probation):
        return record
    count_restarts = probation.steady_in is not None and (probation.steady_in != boot or not probation.usual_errors)
    crashes = 1 if count_restarts else probation.runs
    if crashes >= MOST_CRASHES:
        return rolled_back(record, f"the gateway crashed {MOST_CRASHES} times in a row on it")
    return with_probation(record, runs=crashes + 1, steady_in=None)


def stopped(record: FleetRecord) -> FleetRecord:
    return replace(with_probation(record, runs=0, steady_in=None), attempts={})


def keeping_bundles(record: FleetRecord, pushes: Sequence[Push]) -> FleetRecord:
    needed = dict.fromkeys(hash for push in pushes for hash in push.bundles)
    spare = [hash for hash in record.bundles if hash not in needed]
    return replace(record, bundles=(*needed, *spare[:SPARE_BUNDLES]))


def _is_newest(record: FleetRecord, push: Push) -> bool:
    return record.newest.get(push.target, PushOutcome()).version <= push.version
