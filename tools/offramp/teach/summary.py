"""What `teach` tells the user to expect."""

from collections.abc import Iterator

import numpy as np

from gateway.observe.agreement import interval
from offramp.teach.bundles import FEWEST_EXAMPLES, Pair
from offramp.teach.regression import HeadFit, Labelled
from offramp.teach.words import NOTHING

WEAK_RECALL = 0.75
FEW_GROUPS = 3


def summary_lines(pair: Pair) -> Iterator[str]:
    manifest, network, data = pair.gateway.manifest, pair.gateway_network, pair.data
    assert manifest.taught is not None
    yield f"Classes: {', '.join(manifest.labels)}."
    yield f"The gateway runs {network.name} at {network.input.width} pixels."
    if pair.gateway_fit is None:
        yield "It starts by asking the cloud about everything, learns from the answers, and then asks less."
    if data is None or pair.cloud_fit is None:
        return
    yield ""
    yield f"Accuracy on the {len(data.labels)} examples, each tested with its burst left out (95% interval):"
    if pair.gateway_fit:
        yield f"  the gateway alone  {_accuracy(pair.gateway_fit, data)}"
    yield f"  the cloud model    {_accuracy(pair.cloud_fit, data)}"
    if pair.gateway_fit is None:
        yield "The words decide, and the examples correct them for pictures that look like those examples."
        yield f'For the examples to decide, give {FEWEST_EXAMPLES} or more whole frames of each class, "{NOTHING}" too.'
        return
    if not manifest.taught.cloud_is_better:
        yield "The cloud model is no better here, so the gateway will ask it only about unfamiliar pictures."
    else:
        points = 100 * manifest.taught.tolerance
        yield f"The gateway will ask when it is unsure, and aims to lose at most {points:g}% against the cloud model."
    if NOTHING not in (manifest.labels[at] for at in data.labels):
        yield (
            f'No example is of "{NOTHING}", so an empty scene will get one of the other classes. '
            f'If the camera can see one, put pictures of it in a folder named "{NOTHING}".'
        )
    for at, label in enumerate(manifest.labels):
        own = data.labels == at
        if own.any() and (recall := pair.cloud_fit.right[own].mean()) < WEAK_RECALL:
            few_bursts = len(np.unique(data.groups[own])) <= FEW_GROUPS
            advice = "its examples are much alike, so add some from other times" if few_bursts else "add examples of it"
            yield f'"{label}" is recognised only {recall:.0%} of the time; {advice}.'


def _accuracy(fit: HeadFit, data: Labelled) -> str:
    """The pictures of a burst are right or wrong together, so the interval counts bursts."""
    bursts, share = len(np.unique(data.groups)), float(fit.right.mean())
    low, high = interval(round(share * bursts), bursts)
    return f"{share:.0%} ({low:.0%} to {high:.0%})"
