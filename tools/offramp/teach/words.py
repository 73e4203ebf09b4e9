"""Turns the user's words into prompts for the image-text model, and supplies the prompts of `nothing`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from unicodedata import normalize

import numpy as np

from gateway.errors import UsageError
from gateway.model.head import Phrases
from gateway.model.matrix import Floats, matrix, unit_rows
from gateway.mqtt.messages import UNKNOWN
from offramp.data.spelling import label_key
from offramp.teach.networks import ImageTextModel

NOTHING = "nothing"
LONGEST_NAME = 64
TEMPLATES = ("a photo of {}.", "a low resolution cctv image of {}.", "{}")


def _listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (" ".join(phrase.split()) for phrase in text.split(","))))


# The model knows a fox better than it knows "animal", so a general word stands for several phrases.
_PERSON = _listed(
    """a person, a man, a woman, a child, a pedestrian, a person walking, people walking, a group of people, a cyclist,
    a person seen from behind, a person far away, the legs of a person, a person with a backpack,
    a person in dark clothes, a worker, a person on a lawn, a person sitting"""
)
_VEHICLE = _listed(
    "a vehicle, a car, a truck, a van, a bus, a motorcycle, a tractor, a car seen from above, a pickup truck"
)
_ANIMAL = _listed(
    "an animal, a wild animal, a dog, a cat, a bird, a deer, a fox, a cow, a horse, a sheep, a squirrel, a bear"
)
PHRASES_OF = {
    **dict.fromkeys(_listed("person, persons, people, human, humans, pedestrian, intruder, visitor"), _PERSON),
    **dict.fromkeys(_listed("vehicle, vehicles, traffic"), _VEHICLE),
    **dict.fromkeys(_listed("animal, animals, wildlife"), _ANIMAL),
    **dict.fromkeys(_listed("car, cars"), _listed("a car, a car seen from above, a car on a road, an suv")),
    **dict.fromkeys(_listed("package, parcel"), _listed("a parcel, a cardboard box, a delivered package")),
}
# What moves or changes before a fixed camera when nothing of interest is there.
SCENERY = _listed(
    """a tree, leaves, tree branches, a bush, grass, a field, plants, an empty road, an empty street, a pavement,
    road markings, asphalt, gravel, the ground, a shadow, sunlight, a reflection, a light, darkness, the sky, clouds,
    water, rain, snow, fog, a wall, a building, a window, a roof, a door, a fence, a pole, a floor, an empty room,
    furniture, a curtain, a flag, a sign, rocks, a spider web, a blur, a texture, noise, an empty car park"""
)
# Common things are `nothing` too, unless they are taught. Otherwise a cow would be the nearest thing to "deer".
# The first phrase of each kind is the general one.
OTHER_KINDS = (_PERSON, _VEHICLE, _ANIMAL, ("an insect",), ("an object",))

# The phrases of a class share a weight of 1, so a class does not win by having more of them.
SCENERY_WEIGHT = 0.08
OTHER_THING_WEIGHT = 0.03
# Cosine similarities between texts. A built-in phrase is dropped if it means the same as one of the user's.
SAME_MEANING = 0.945
CLOSE_MEANING = 0.91  # for the one phrase that is nearest, as "a dog" is to "hund"


@dataclass(frozen=True)
class Described:
    """A class, with the phrases that the user gave for it, if any."""

    name: str
    phrases: tuple[str, ...] = ()

    @property
    def own_words(self) -> tuple[str, ...]:
        word = " ".join(self.name.lower().replace("_", " ").replace("-", " ").split())
        return tuple(phrase.lower() for phrase in self.phrases) or (
            word,
            f"{'an' if word[:1] in 'aeiou' else 'a'} {word}",
        )

    @property
    def comes_and_goes(self) -> bool:
        """Whether it is known to be a thing that is often absent, such as a fox, and not a state, such as "open"."""
        word = Described(self.name).own_words
        return word[0] in PHRASES_OF or word[1] in (*_PERSON, *_VEHICLE, *_ANIMAL)

    @property
    def is_nothing(self) -> bool:
        return label_key(self.name) == NOTHING


def parse_classes(arguments: Sequence[str]) -> list[Described]:
    """Each argument is a word, or `name=phrase,phrase`."""
    classes: dict[str, Described] = {}
    for argument in arguments:
        name, has_phrases, phrases = normalize("NFC", argument).partition("=")
        described = Described(" ".join(name.split()), _listed(phrases))
        check_name(described.name)
        if "," in name:
            raise UsageError(f'"{argument}": put spaces between classes, or write name=phrase,phrase for one class')
        if has_phrases and not described.phrases:
            raise UsageError(f'"{argument}" has no phrase after the =; write name=phrase,phrase')
        if classes.setdefault(label_key(described.name), described) is not described:
            raise UsageError(f'the class "{described.name}" is given twice')
    return [Described(NOTHING, each.phrases) if each.is_nothing else each for each in classes.values()]


def check_name(name: str) -> None:
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise UsageError(
            f"{name!r} cannot name a class: use 1 to {LONGEST_NAME} printable characters. "
            "For a longer description, write name=phrase"
        )
    if label_key(name) == UNKNOWN:
        raise UsageError(f'"{name}" is what a gateway says when it has no answer; give the class another name')


def check_different(classes: Sequence[Described]) -> None:
    """Two classes with the same phrases would share every answer equally, and neither would ever be sure."""
    by_meaning: dict[frozenset[str], Described] = {}
    for each in classes:
        phrases = each.own_words if each.phrases else PHRASES_OF.get(each.own_words[0], each.own_words)
        if (first := by_meaning.setdefault(frozenset(phrases), each)) is not each:
            raise UsageError(
                f'"{first.name}" and "{each.name}" look the same to the model. Use one name for both, '
                f'or say how they differ, as "{each.name}=phrase,phrase"'
            )


def phrases_for(classes: Sequence[Described], model: ImageTextModel) -> Phrases:
    """The weighted phrases of each class, as the cloud model's head needs them."""
    things = [each for each in classes if not each.is_nothing]
    built_in = {each: () if each.phrases else PHRASES_OF.get(each.own_words[0], ()) for each in things}
    own = {each: each.own_words for each in classes if each.phrases or not built_in.get(each, True)}
    background = (NOTHING, *SCENERY, *chain(*OTHER_KINDS)) if len(things) < len(classes) else ()
    texts = list(dict.fromkeys(chain(background, *own.values(), *built_in.values())))
    vectors = dict(zip(texts, _vectors(texts, model), strict=True))

    weights: dict[Described, dict[str, float]] = {}
    for each in classes:
        # With "animal" and "dog", the phrase "a dog" is taken from "animal".
        taken = _meant_by([phrase for other in own if other != each for phrase in own[other]], vectors)
        general, *specific = built_in.get(each) or ("",)
        kept = own.get(each) or ([general, *(phrase for phrase in specific if phrase not in taken)] if general else [])
        weights[each] = {phrase: 1 / len(kept) for phrase in kept}
    for each in set(classes) - set(things):
        words = [phrase for thing in things for phrase in own.get(thing, ())]
        weights[each] = _background(words, set(chain(*built_in.values())), vectors) | weights[each]
    rows = [pair for each in classes for pair in weights[each].items()]
    return Phrases(
        matrix(model.scale * np.stack([vectors[phrase] for phrase, _ in rows])),
        matrix(np.array([math.log(weight) for _, weight in rows])),
        tuple(len(weights[each]) for each in classes),
    )


def _background(words: Sequence[str], built_in: set[str], vectors: Mapping[str, Floats]) -> dict[str, float]:
    """The weighted phrases of `nothing`, less those that the user's `words` or the classes' `built_in` phrases mean."""
    weights = dict.fromkeys(SCENERY, SCENERY_WEIGHT) | dict.fromkeys(chain(*OTHER_KINDS), OTHER_THING_WEIGHT)
    dropped = built_in | _meant_by(words, vectors)
    for word in words:
        similarity, nearest = max((vectors[phrase] @ vectors[word], phrase) for phrase in weights)
        if similarity > CLOSE_MEANING:
            dropped |= set(next((kind for kind in OTHER_KINDS if kind[0] == nearest), [nearest]))
    return {NOTHING: SCENERY_WEIGHT} | {phrase: weight for phrase, weight in weights.items() if phrase not in dropped}


def _meant_by(words: Sequence[str], vectors: Mapping[str, Floats]) -> set[str]:
    return {phrase for phrase, vector in vectors.items() if any(vector @ vectors[w] > SAME_MEANING for w in words)}


def _vectors(phrases: Sequence[str], model: ImageTextModel) -> Floats:
    """For each phrase, the mean over the templates."""
    rows = model.embed([template.format(phrase) for phrase in phrases for template in TEMPLATES])
    return unit_rows(rows.reshape(len(phrases), len(TEMPLATES), -1).mean(axis=1))
