"""What a gateway remembers of its pushes, and each step from one such record to the next. It is one file on disk."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gateway.fleet.push import Push
from gateway.fleet.report import Verdict

# One unclean end may be a power cut, and two a bad supply.
MOST_CRASHES = 3
SPARE_BUNDLES = 2  # kept beside those in use, so that a rollback or a corrected push fetches nothing

Pushes = Mapping[str, Push]  # by target


class Trial(msgspec.Struct, frozen=True):
    """The time after a swap in which it can be taken back."""

    fallback: dict[str, Push]
    usual_errors: dict[str, float]  # for each pipeline that could have started to fail, its share of errors before
    length_s: float  # until the gateway reports that it is healthy
    healthy: bool
    runs: int = 1  # in a row with no clean end, counting the present one
    steady_in: str | None = None  # the machine's boot, once the present run has lasted a while


class Record(msgspec.Struct, frozen=True):
    layers: dict[str, Push] = {}
    newest: dict[str, Verdict] = {}  # for each target, the highest version that was applied or will never be
    trial: Trial | None = None
    attempts: dict[str, int] = {}  # by id: how often applying a push began and did not end
    bundles: tuple[str, ...] = ()  # those to keep, the last needed first
    # By target: a push that failed. Its limits on what leaves the site hold until a later push replaces it.
    held: dict[str, Push] = {}
    limits_unknown: bool = False  # the record was damaged, so nothing leaves until an operator reloads or pushes


def in_order(layers: Pushes, targets: Sequence[str]) -> list[Push]:
    """The layers that count, the lowest first."""
    counting = dict(layers)
    for push in layers.values():
        if push.stands_for and (push.stands_for not in layers or layers[push.stands_for].version < push.version):
            counting[push.stands_for] = push
    return [counting[target] for target in targets if target in counting]


def with_layers(record: Record, pushes: Pushes) -> Record:
    """These become layers. They end the hold of older pushes, and a canary that they withdraw is held in its turn."""
    versions = {push.layer: push.version for push in sorted(pushes.values(), key=lambda push: push.version)}
    held = {target: push for target, push in record.held.items() if versions.get(target, -1) < push.version}
    for target in pushes:
        old = record.layers.get(target)
        if old and old.layer not in versions and old in in_order(record.layers, [old.layer]):
            held = {old.layer: old} | held
    return replace(record, layers=record.layers | dict(pushes), held=held)


def without_layers(record: Record, targets: Sequence[str]) -> Record:
    held = {push.layer: push for push in in_order(record.layers, targets)}
    return replace(record, layers={}, trial=None, held=held | record.held)


def attempting(record: Record, pushes: Pushes) -> Record:
    return replace(record, attempts={push.id: record.attempts.get(push.id, 0) + 1 for push in pushes.values()})


def applied(record: Record, pushes: Pushes, usual_errors: dict[str, float], changed: bool) -> Record:
    """A change of decisions alone cannot make samples fail, so it is healthy at once, except on a canary."""
    length_s = max((push.trial_s for push in pushes.values() if usual_errors or push.stands_for), default=0)
    trial = Trial(record.layers, usual_errors, length_s, healthy=not length_s)
    if (earlier := record.trial) and not (earlier.healthy and (usual_errors or (changed and not earlier.usual_errors))):
        # What goes wrong next may still be the earlier change's doing, so both stand or fall together.
        length_s = max(length_s, 0 if earlier.healthy else earlier.length_s)
        trial = Trial(earlier.fallback, usual_errors | earlier.usual_errors, length_s, healthy=not length_s)
    verdicts = {target: Verdict(push.version, push.id) for target, push in pushes.items()}
    newest = record.newest | {target: new for target, new in verdicts.items() if _is_newest(record, target, new)}
    return replace(with_layers(record, pushes), newest=newest, trial=trial, attempts={})


def failed(record: Record, pushes: Pushes, problem: str, damaged: str | None = None) -> Record:
    """They are never tried again."""
    newest = dict(record.newest)
    for target, push in pushes.items():
        verdict = Verdict(push.version, push.id, problem, damaged)
        if not _is_newest(record, target, verdict):  # a later one failed first, and must stay refused
            verdict = replace(newest[target], problem=f"{newest[target].problem}; version {push.version} was {problem}")
        newest[target] = verdict
    return replace(record, newest=newest, attempts={})


def rolled_back(record: Record, problem: str) -> Record:
    assert record.trial is not None
    fallback = record.trial.fallback
    blamed = {target: push for target, push in record.layers.items() if push != fallback.get(target)}
    in_force = in_order(record.layers, [push.layer for push in blamed.values()])
    held = {push.layer: push for push in in_force if push in blamed.values()} | record.held
    return replace(failed(record, blamed, f"rolled back: {problem}"), layers=fallback, trial=None, held=held)


def with_trial(record: Record, **changes: object) -> Record:
    return replace(record, trial=replace(record.trial, **changes)) if record.trial else record


def started(record: Record, boot: str) -> Record:
    """A run that lasted a while ends the count, unless the process alone died under a new model or input."""
    if not (trial := record.trial):
        return record
    forgiven = trial.steady_in is not None and (trial.steady_in != boot or not trial.usual_errors)
    crashes = 1 if forgiven else trial.runs
    if crashes >= MOST_CRASHES:
        return rolled_back(record, f"the gateway crashed {MOST_CRASHES} times in a row on it")
    return with_trial(record, runs=crashes + 1, steady_in=None)


def stopped(record: Record) -> Record:
    return replace(with_trial(record, runs=0, steady_in=None), attempts={})


def keeping_bundles(record: Record, pushes: Sequence[Push]) -> Record:
    needed = dict.fromkeys(hash for push in pushes for hash in push.bundles)
    spare = [hash for hash in record.bundles if hash not in needed]
    return replace(record, bundles=(*needed, *spare[:SPARE_BUNDLES]))


def _is_newest(record: Record, target: str, verdict: Verdict) -> bool:
    return target not in record.newest or record.newest[target].version <= verdict.version
