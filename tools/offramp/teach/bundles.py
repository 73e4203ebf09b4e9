"""Makes the gateway's bundle and the worker's, from words, from examples, or from both."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from gateway.errors import UsageError
from gateway.inputs.sample import Copy
from gateway.learn.risk import losses, signs_of
from gateway.model.bundle import Bundle
from gateway.model.familiar import Familiar
from gateway.model.head import Head
from gateway.model.ladder import softmax
from gateway.model.manifest import TAUGHT_FORMAT, CloudModel, CloudRung, LocalRung, Manifest, Taught
from gateway.model.matrix import matrix
from offramp.calibration.familiar import fit_familiar
from offramp.data.spelling import label_key
from offramp.teach.networks import EmbeddingNetwork, ImageTextModel, backbone
from offramp.teach.pictures import MOST_IN_ALL, TURNED_VIEWS, Embedded, ExamplePicture, embed
from offramp.teach.regression import HeadFit, Labelled, best_fit, fit
from offramp.teach.words import NOTHING, Described, check_different, check_name, phrases_for

# The gateway's networks, each with the side of its input. The larger sees small subjects and small defects.
SMALL = "mobilenetv3_small_100.lamb_in1k", 224
LARGE = "mobilenetv3_large_100.ra_in1k", 384
FEWEST_EXAMPLES = 5  # of each class, for a model that rests on its examples
MOST_CLASSES = 200
LARGEST_CROP = 224  # pixels on the longer side

# What the cloud is sent. A head that was fitted to examples is sensitive to compression, and words are not.
WORDS_COPY = Copy("webp", 85, enlarge=False)
EXAMPLES_COPY = Copy("jpeg", 92, enlarge=False)

# The small network costs an eighth as much, but a few examples can favour it by chance. So it is chosen only if its
# loss in cross-validation is close to zero, or clearly the lower.
NEGLIGIBLE_LOSS = 0.02
CLEARLY_LOWER = 0.7
TURNED_LOSS_SHARE = 0.92  # turned copies must lower the loss by more than chance would, unless it is tiny either way
PHRASE_WEIGHTS = (0.0, 0.3, 0.6, 1.0)
# A correction changes the answers for pictures within about this squared distance, which are those of the same thing.
CORRECTION_REACH = 0.08
CORRECTION_RIDGE = 0.1
CLOUD_MARGIN = 2.0  # an image-text model puts other sources much farther away, so its limit can be wider


@dataclass(frozen=True)
class TeachRequest:
    """What the user asked for."""

    name: str
    classes: Sequence[Described]
    pictures: Sequence[ExamplePicture]
    cloud_model: str
    network: str | None
    tolerance: float


@dataclass(frozen=True)
class Pair:
    """The two bundles, with the fits that say what to expect of them."""

    gateway: Bundle
    cloud: Bundle
    gateway_network: EmbeddingNetwork
    data: Labelled | None = None
    gateway_fit: HeadFit | None = None
    cloud_fit: HeadFit | None = None


def teach(request: TeachRequest) -> Pair:
    """Examples decide, if there are enough of every class. Otherwise the words do, and examples only correct them."""
    classes = _all_classes(request)
    index = {label_key(each.name): at for at, each in enumerate(classes)}
    labels = [index[label_key(picture.label)] for picture in request.pictures]
    groups = np.unique([str(picture.group) for picture in request.pictures], return_inverse=True)[1]
    data, counts = Labelled(np.array(labels, np.intp), groups, len(classes)), Counter(labels)
    scarce = [each for at, each in enumerate(classes) if counts[at] < FEWEST_EXAMPLES]
    if not request.classes and scarce:
        raise UsageError(
            f'"{scarce[0].name}" has too few examples: each class needs at least '
            f"{FEWEST_EXAMPLES}; add more, or give the classes as words too"
        )
    model = ImageTextModel(request.cloud_model)
    lacks_examples = not all(each.is_nothing for each in scarce) or len(classes) - len(scarce) < 2
    # Examples that never show the empty scene would give it one of their own classes, and be sure of that.
    lacks_examples |= bool(scarce) and any(each.comes_and_goes for each in classes)
    if request.classes and (lacks_examples or _are_crops(request.pictures)):
        return _from_words(request, classes, model, data)
    return _from_examples(request, classes, model, data, needs_words=bool(scarce))


def _all_classes(request: TeachRequest) -> list[Described]:
    classes = {label_key(each.name): each for each in request.classes}
    for picture in request.pictures:
        check_name(picture.label)
        classes.setdefault(label_key(picture.label), Described(picture.label))
    if request.classes or NOTHING in classes:
        classes[NOTHING] = replace(classes.pop(NOTHING, Described(NOTHING)), name=NOTHING)
    if len(classes) < 2:
        raise UsageError(f'there is only one class, "{next(iter(classes))}"; give another, as a word or as examples')
    if len(classes) > MOST_CLASSES:
        raise UsageError(f"there are {len(classes)} classes, and the limit is {MOST_CLASSES}; use `offramp train`")
    return list(classes.values())


def _are_crops(pictures: Sequence[ExamplePicture]) -> bool:
    return statistics.median(picture.longer_side for picture in pictures) <= LARGEST_CROP


def _from_words(request: TeachRequest, classes: list[Described], model: ImageTextModel, data: Labelled) -> Pair:
    check_different(classes)
    network = backbone(request.network or SMALL[0], SMALL[1])
    phrases, corrections = phrases_for(classes, model), None
    if request.pictures:
        rows = embed(model.network, request.pictures).embeddings
        corrections = fit([rows], [CORRECTION_REACH**-0.5], data, CORRECTION_RIDGE, phrases.logits(rows), 1.0)
    head = Head(classes=len(classes), phrases=phrases, examples=corrections.examples if corrections else None)
    cloud = _bundle(request, classes, [model.network], head, Taught(from_words=True))
    gateway = _bundle(request, classes, [network], Head(classes=len(classes)), Taught(True, request.tolerance))
    return Pair(_asking(gateway, cloud, WORDS_COPY), cloud, network, data, cloud_fit=corrections)


def _from_examples(
    request: TeachRequest, classes: list[Described], model: ImageTextModel, data: Labelled, needs_words: bool
) -> Pair:
    sources = [(request.network or name, size) for name, size in (SMALL, LARGE)]
    small, large = (embed(backbone(*source), request.pictures) for source in sources)
    small_fit, large_fit = (best_fit([each.embeddings], data) for each in (small, large))
    small_is_enough = small_fit.loss <= max(NEGLIGIBLE_LOSS, CLEARLY_LOWER * large_fit.loss)
    local, local_fit = (small, small_fit) if small_is_enough else (large, large_fit)
    local_fit = _with_turned_views(local_fit, local, request.pictures, data)

    phrases, image_text = phrases_for(classes, model), embed(model.network, request.pictures)
    phrase_logits, weights = phrases.logits(image_text.embeddings), PHRASE_WEIGHTS[needs_words:]
    choices = [[local, image_text], [image_text]]
    fits = [best_fit([each.embeddings for each in rungs], data, phrase_logits, weights) for rungs in choices]
    # Both networks together are nearly always better, so the same rule guards against chance here.
    rungs, cloud_fit = (choices[1], fits[1]) if fits[1].loss < CLEARLY_LOWER * fits[0].loss else (choices[0], fits[0])

    groups = data.groups.tolist()
    head = Head(
        classes=len(classes), phrases=phrases, phrase_weight=cloud_fit.phrase_weight, examples=cloud_fit.examples
    )
    known = None if needs_words else fit_familiar(image_text.signatures, data.labels, groups, CLOUD_MARGIN)
    networks, familiar = [each.network for each in rungs], (None,) * (len(rungs) - 1) + (known,)
    cloud = _bundle(request, classes, networks, head, Taught(False), familiar, 1 / cloud_fit.sharpness)

    lost = losses(local_fit.logits.argmax(axis=1), softmax(np.float32(cloud_fit.sharpness) * cloud_fit.logits))
    track_record = matrix(np.column_stack([signs_of(local_fit.logits, local_fit.variances), lost]))
    head = Head(classes=len(classes), examples=local_fit.examples, track_record=track_record)
    is_better = cloud_fit.loss < local_fit.loss - NEGLIGIBLE_LOSS or cloud_fit.right.sum() > local_fit.right.sum() + 1
    taught = Taught(False, request.tolerance if is_better or needs_words else 1.0)
    gateway = _bundle(
        request, classes, [local.network], head, taught, (fit_familiar(local.signatures, data.labels, groups),)
    )
    return Pair(_asking(gateway, cloud, EXAMPLES_COPY), cloud, local.network, data, local_fit, cloud_fit)


def _with_turned_views(plain: HeadFit, local: Embedded, pictures: Sequence[ExamplePicture], data: Labelled) -> HeadFit:
    """Turned and mirrored copies are more examples of a part that may lie any way round. They mislead about a scene."""
    views = 1 + len(TURNED_VIEWS)
    if views * len(pictures) > MOST_IN_ALL:
        return plain
    rows = np.concatenate([local.embeddings, embed(local.network, pictures, TURNED_VIEWS).embeddings])
    turned = best_fit([rows], replace(data, views=views))
    return turned if turned.loss < TURNED_LOSS_SHARE * plain.loss + NEGLIGIBLE_LOSS / 2 else plain


def _bundle(
    request: TeachRequest,
    classes: list[Described],
    networks: Sequence[EmbeddingNetwork],
    head: Head,
    taught: Taught,
    familiar: tuple[Familiar | None, ...] = (),
    temperature: float = 1.0,
) -> Bundle:
    manifest = Manifest(
        format=TAUGHT_FORMAT,
        name=f"{request.name}-cloud" if head.phrases else request.name,
        labels=tuple(each.name for each in classes),
        rungs=tuple(LocalRung(input=network.input, temperature=temperature) for network in networks),
        taught=taught,
    )
    trained_on = b"".join(picture.fingerprint for picture in request.pictures)
    return Bundle(manifest, tuple(network.graph for network in networks), trained_on, head, familiar)


def _asking(gateway: Bundle, cloud: Bundle, copy: Copy) -> Bundle:
    """The gateway's bundle, with the worker's as its top rung."""
    top = CloudRung(temperature=cloud.manifest.rungs[-1].temperature, copy=copy)
    model = CloudModel(cloud.manifest.name, cloud.hash, cloud.manifest.input, (top,))
    return replace(gateway, manifest=msgspec.structs.replace(gateway.manifest, cloud=model))
