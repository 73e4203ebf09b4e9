"""Labels that differ only in letter case, kind of space or the spelling of a number are one class."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

from gateway.inputs.fields import plain_name
from offramp.data.example import Example

_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")  # spaces with no width, which come with text copied from a web page
# A comma before three digits may mark thousands, so such a label is left as it is.
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+|\d+,\d\d?)(?:e[-+]\d\d?)?", re.IGNORECASE)


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """The same text for all spellings of one label. For a whole number, it is the number's plain digits."""
    text = normalize("NFKC", _INVISIBLE.sub("", label)).strip().replace("\N{MINUS SIGN}", "-")
    if len(text) < 25 and _NUMBER.fullmatch(text):
        return f"{(Decimal(text.replace(',', '.')) + 0).normalize():f}"
    return plain_name(text)


def one_spelling(examples: Sequence[Example]) -> list[Example]:
    """The examples, with each class under its commonest spelling."""
    counts = Counter(example.label for example in examples if example.label)
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        if (chosen := usual.setdefault(label_key(label), label)) != label:
            print(f"The label {label!r} is read as {chosen!r}.", file=sys.stderr)
    if len(usual) == len(counts):
        return list(examples)
    return [replace(example, label=example.label and usual[label_key(example.label)]) for example in examples]


def class_indices(labels: Sequence[str]) -> dict[str, int]:
    """A model's classes, by name and by `label_key`. Look for the name first: ImageNet has Cardigan and cardigan."""
    numbered = list(enumerate(labels))[::-1]
    return {label_key(label): at for at, label in numbered} | {label: at for at, label in numbered}


def without_wrong_guesses(examples: Sequence[Example], labels: Sequence[str]) -> Sequence[Example]:
    """If labels were guessed from paths and none is one of a model's `labels`, then DATA has no labels."""
    guesses = {example.label for example in examples if example.label and example.label_is_guess}
    if not guesses or not class_indices(labels).keys().isdisjoint(map(label_key, guesses)):
        return examples
    return [replace(example, label=None) if example.label_is_guess else example for example in examples]
