"""Reads the user's examples, and runs the frozen networks on them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from gateway.errors import BadSample, OfframpError
from gateway.inputs.image.frame import Frame
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Tensor
from gateway.look.area import Area
from gateway.model.bundle import Bundle, fingerprint
from gateway.model.head import Head
from gateway.model.manifest import LocalRung, Manifest
from gateway.model.matrix import Floats
from gateway.model.runner import Outputs, Runner
from gateway.settings.image import Polygon, Region
from gateway.settings.runtime import cores
from offramp.calibration.progress import note, progress
from offramp.data.example import Example
from offramp.data.files import name_empty_classes
from offramp.data.spelling import one_spelling
from offramp.kinds.image.data import read_images
from offramp.teach.networks import EmbeddingNetwork
from offramp.video.data import seen_by_camera

MOST_OF_A_CLASS = 100
MOST_IN_ALL = 1000  # the head's time to learn grows with the cube of this
THUMBNAIL = ImageInput(32, 32)

Transform = Callable[[Tensor], Tensor]
TURNED_VIEWS: tuple[Transform, ...] = (np.rot90, partial(np.rot90, k=2), np.fliplr)


@dataclass(frozen=True)
class ExamplePicture:
    """An example that has been read and found usable."""

    example: Example
    label: str
    group: str | int  # shared by the pictures of one burst
    longer_side: int
    fingerprint: bytes
    region: Region | None  # the part that the model is shown


@dataclass(frozen=True)
class Embedded:
    """What one network gives for each picture."""

    network: EmbeddingNetwork
    embeddings: Floats
    signatures: Floats


def read_pictures(path: Path, region: Region | None, ignore: tuple[Polygon, ...]) -> list[ExamplePicture]:
    """Pictures that are damaged or have no class are named on stderr and left out."""
    from offramp.kinds.image.bursts import bursts

    found = one_spelling(read_images(path))
    if ignore:
        found, region = seen_by_camera(found, Area().within(region, ignore)), None
    by_label: dict[str, list[Example]] = defaultdict(list)
    for example in found:
        if example.label:
            by_label[example.label].append(example)
    if not by_label:
        raise OfframpError(f"{path}: its pictures have no classes; put them in a folder for each, as DIR/<class>/*.jpg")
    if unlabelled := sum(not example.label for example in found):
        note(f"Left out {unlabelled} pictures that have no class.")
    most = min(MOST_OF_A_CLASS, MOST_IN_ALL // len(by_label))
    pictures, thumbnails = [], []
    for label, examples in sorted(by_label.items()):
        if len(examples) > most:
            note(f'Using {most} of the {len(examples):,} examples of "{label}". For more, use `offramp train`.')
            examples = [examples[at * len(examples) // most] for at in range(most)]
        for example in examples:
            try:
                thumbnails.append(THUMBNAIL.in_region(region).decode(example.data()))
                data = example.stored()
                pictures.append(ExamplePicture(example, label, "", max(Frame(data).box), fingerprint(data), region))
            except (BadSample, OSError) as error:
                note(f"skipped {example.file}: {error}")
    if not pictures:
        raise OfframpError(f"{path}: none of its pictures can be read")
    name_empty_classes(path, (picture.example for picture in pictures))
    groups = bursts([picture.example for picture in pictures], np.stack(thumbnails))
    return [replace(picture, group=group) for picture, group in zip(pictures, groups, strict=True)]


def embed(
    network: EmbeddingNetwork, pictures: Sequence[ExamplePicture], views: Sequence[Transform] = (np.asarray,)
) -> Embedded:
    """Every picture in each view in turn. It uses the code of a gateway and a worker, so the numbers are the same."""
    manifest = Manifest(name=network.name, labels=("", ""), rungs=(LocalRung(input=network.input),))
    runner = Runner(Bundle(manifest, (network.graph,), head=Head(classes=2)))
    embeddings, signatures = [], []

    def run(view: Transform, picture: ExamplePicture) -> Outputs:
        pixels = network.input.in_region(picture.region).decode(picture.example.data())
        return runner.run_rung(0, np.array([view(pixels)]))

    jobs = list(product(views, pictures))
    with ThreadPoolExecutor(cores()) as pool, progress(f"Running {network.name}", len(jobs)) as advance:
        for outputs in pool.map(lambda job: run(*job), jobs):
            assert outputs.embedding is not None
            embeddings.append(outputs.embedding)
            signatures.append(outputs.signature)
            advance(1)
    return Embedded(network, np.concatenate(embeddings), np.concatenate(signatures))
