"""Checked samples that a new model does not learn from, and whether it beats the old model on them.

`offramp hub export` puts them in one file beside the DATA. `teach` and `train` look for it when they finish.
"""

from collections.abc import Callable, Sequence
from math import comb
from pathlib import Path
from typing import Literal

import msgspec

from gateway.errors import BadSample, OfframpError
from gateway.model.bundle import Bundle
from gateway.model.runner import Runner
from offramp.data.spelling import label_key

FILE = "held-out.msgpack"
BY_CHANCE = 0.05  # a lead that chance gives more often than this is not called proven

Place = Literal["gateway", "cloud"]


class HeldOut(msgspec.Struct, frozen=True):
    """A sample, the label that a person gave it, and what the old models answered in the field."""

    data: bytes
    label: str
    answers: dict[Place, str]


def save(folder: Path, samples: Sequence[HeldOut]) -> None:
    (folder / FILE).write_bytes(msgspec.msgpack.encode(samples))


def compare_with_old(data: Path, bundle: Bundle, place: Place) -> list[str]:
    """What to tell the user about a new model for this place. Nothing, unless DATA is from the hub."""
    if not (data / FILE).is_file():
        return []
    try:
        held_out = msgspec.msgpack.decode((data / FILE).read_bytes(), type=list[HeldOut])
    except msgspec.DecodeError:
        raise OfframpError(f"{data / FILE}: it is damaged, so the new model was not compared with the old") from None
    if not (held_out := [each for each in held_out if place in each.answers]):
        return ["No checked sample was held out, so the new model cannot be compared with the old."]
    answer = _last_rung(Runner(bundle))
    new = [label_key(answer(each.data)) == label_key(each.label) for each in held_out]
    old = [label_key(each.answers[place]) == label_key(each.label) for each in held_out]
    mended, spoilt = (
        sum(n > o for n, o in zip(new, old, strict=True)),
        sum(n < o for n, o in zip(new, old, strict=True)),
    )
    return [
        f"On {len(held_out):,} checked samples that it did not learn from, the new {place} model is right on "
        f"{sum(new):,}, and the old one was right on {sum(old):,}. It mends {mended:,} and spoils {spoilt:,}.",
        verdict(mended, spoilt),
    ]


def _last_rung(runner: Runner) -> Callable[[bytes], str]:
    def answer(data: bytes) -> str:
        try:
            return runner.manifest.labels[int(runner.logits([data])[-1].argmax())]
        except BadSample:
            return ""

    return answer


def verdict(mended: int, spoilt: int) -> str:
    """By a sign test on the samples where the two models differ."""
    if mended == spoilt:
        return "The new model does not beat the old one."
    changed = mended + spoilt
    chance = sum(comb(changed, n) for n in range(min(mended, spoilt) + 1)) / 2**changed
    finding = "The new model beats the old one" if mended > spoilt else "The new model is WORSE than the old one"
    return f"{finding}." if chance <= BY_CHANCE else f"{finding} here, but with so few samples that may be chance."
