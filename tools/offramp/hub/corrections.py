"""`offramp hub export`: the samples that people checked, as DATA for `teach` or `train`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict

from gateway.errors import OfframpError, UsageError
from offramp.data.example import Example
from offramp.hub import held_out
from offramp.hub.record import new_run, read_hub
from offramp.kinds import read_data
from offramp.trial.export import GROUP_S, export
from offramp.trial.record import PipelineRecord, RecordedAnswer, Seen, Trial
from offramp.trial.truth import Truth

EARLIER = "earlier examples"


class EarlierExample(Seen, kw_only=True):
    """An example from the DATA that the old model learnt from."""

    example: Example

    def data(self) -> bytes:
        return self.example.data()


def export_corrections(
    hub: Path, folder: Path, model: str | None, hold_out: float, unchecked: bool, earlier: Path | None
) -> list[str]:
    """Returns what to tell the user."""
    trial, truth = read_hub(hub)
    samples = _of_one_model(trial, truth, model)
    checked = [seen for seen in samples if truth.of(seen)]
    held_groups = _groups_to_hold_out(checked, truth, hold_out)
    learnt = [seen for seen in (samples if unchecked else checked) if _group(seen) not in held_groups]
    learnt += _earlier_examples(earlier, checked[-1], truth) if earlier else ()
    name = checked[-1].model.pipeline
    lines = export(Trial(streams={("", name): PipelineRecord("", name, learnt)}), truth, folder, None)
    held = [_held_out(seen, truth) for seen in checked if _group(seen) in held_groups]
    held_out.save(folder, [each for each in held if each.data])
    if held:
        return [*lines, f"Held {len(held):,} out, on which `teach` or `train` compares the new model with the old."]
    return [*lines, "None is held out, so the new model will not be compared with the old; that needs more samples."]


def _of_one_model(trial: Trial, truth: Truth, name: str | None) -> list[Seen]:
    """The oldest first."""
    names = sorted({seen.model.pipeline for seen in trial.samples if truth.of(seen)})
    if not names:
        raise OfframpError("no sample has been checked yet; do that on the hub's review page")
    if name not in names and (name or len(names) > 1):
        raise UsageError(f"--model: people have checked samples of {', '.join(names)}; choose one")
    return sorted((seen for seen in trial.samples if seen.model.pipeline == (name or names[0])), key=lambda s: s.at_s)


def _group(seen: Seen) -> Hashable:
    """Samples from one gateway in one minute look alike, so they are all learnt from or all held out."""
    return seen.run.header.gateway, seen.epoch_s // GROUP_S


def _groups_to_hold_out(checked: Sequence[Seen], truth: Truth, share: float) -> set[Hashable]:
    """Never more than this share of any label's groups, so a rare correction is always learnt from.

    Only what each gateway's latest models answered is held out: they are the ones that the new model must beat.
    """
    latest = {seen.run.header.gateway: seen.model.model for seen in checked}
    latest_cloud = _cloud_answer(checked[-1]).model
    groups = defaultdict(list)
    for seen in checked:
        groups[_group(seen)].append(seen)
    labels = {group: {truth.of(seen) for seen in members} for group, members in groups.items()}
    seen_in, held_in, held = Counter[str | None](), Counter[str | None](), set()
    for group, members in groups.items():
        seen_in.update(labels[group])
        is_current = all(
            (seen.model.model, _cloud_answer(seen).model) == (latest[seen.run.header.gateway], latest_cloud)
            for seen in members
        )
        if is_current and all(held_in[label] + 1 <= share * seen_in[label] for label in labels[group]):
            held_in.update(labels[group])
            held.add(group)
    return held


def _cloud_answer(seen: Seen) -> RecordedAnswer:
    answer = seen.cloud or seen.audit
    assert answer is not None
    return answer


def _held_out(seen: Seen, truth: Truth) -> held_out.HeldOut:
    answers: dict[held_out.Place, str] = {"cloud": _cloud_answer(seen).label}
    if seen.local.label:
        answers["gateway"] = seen.local.label
    return held_out.HeldOut(seen.data() or b"", truth.of(seen) or "", answers)


def _earlier_examples(data: Path, like: Seen, truth: Truth) -> Iterator[Seen]:
    """With the same model as `like`, and with no answers."""
    fields = {name: value for name, value in asdict(like).items() if name in Seen.__struct_fields__}
    fields |= {"run": new_run(EARLIER, 0, 0), "at_s": 0, "time": "", "size_bytes": 0, "sent_bytes": 0}
    fields |= {"local": RecordedAnswer("", None, ""), "cloud": None, "audit": None, "sure": False, "offloaded": False}
    for example in read_data(data, like.model.manifest.input):
        if example.label:
            fields |= {"id": example.file.name, "topic": example.group or str(example.file)}
            seen = EarlierExample(**fields, example=example)
            truth.labels[id(seen)] = example.label
            yield seen
