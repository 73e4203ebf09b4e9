"""What a bundle says about its model: the rungs of the ladder, and the plans for climbing it."""

import hashlib
from collections.abc import Sequence
from typing import Literal

import msgspec

from gateway.inputs.kinds import Input
from gateway.inputs.sample import Copy
from gateway.settings.pipeline import Measure

FORMAT = 1
TAUGHT_FORMAT = 2  # its graphs give embeddings and no logits, so a reader of format 1 could not run it

# Confidence lies in [0, 1], and a sample leaves when its confidence is above the threshold.
ALWAYS_LEAVE = -1.0
NEVER_LEAVE = 1.0
DRIFT_MEASURE: Measure = "entropy"  # a darkened frame moves it more than it moves the margin

Guess = Literal["normalisation", "channel order", "fit"]


class Rung(msgspec.Struct, frozen=True, kw_only=True):
    temperature: float = 1.0
    blend: float = 0.0  # this rung's probabilities are multiplied by the previous rung's, to this power
    # The graph limits its own confidence by rules, for cases that calibration data lacks, such as another unit of a
    # device. Calibration never makes it surer, and never rounds it to int8.
    has_rules: bool = False


class LocalRung(Rung, frozen=True, kw_only=True):
    """One ONNX graph, with one input and a free batch axis.

    Its outputs are `logits` and, where the next rung continues the same network, `features`. It may also give a
    `signature`, for the test of unfamiliar samples. In a taught bundle it gives an `embedding` in place of `logits`.
    """

    input: Input | None = None  # None: it takes the previous rung's `features`
    cost_ms: float = 0.0  # the measured time for one sample
    guessed: tuple[Guess, ...] = ()  # what `import` did not know about its input, until calibration has tried it


class CloudRung(Rung, frozen=True, kw_only=True):
    copy: Copy | None = None  # None: the original


class CloudModel(msgspec.Struct, frozen=True):
    """The worker's model, as it was at calibration."""

    name: str
    hash: str
    input: Input
    rungs: tuple[CloudRung, ...] = (CloudRung(),)  # the last is the original, except in a taught bundle


class Plan(msgspec.Struct, frozen=True):
    """A threshold for each rung, local then cloud, and what calibration found that it gives and costs.

    The top rung's is ALWAYS_LEAVE. A cloud rung with NEVER_LEAVE is skipped: nothing is sent for it.
    """

    thresholds: tuple[float, ...]
    accuracy: float  # or agreement with the top rung, where the data had no labels
    offload_share: float
    compute_ms: float  # means over all samples seen
    sent_bytes: float
    balanced_accuracy: float | None = None  # the mean recall, where a few classes dominated the data
    exit_shares: tuple[float, ...] = ()  # of all samples, those that leave at each rung
    agreement: float | None = None  # with the cloud, of the samples that leave at a local rung: what audits should see


class Calibration(msgspec.Struct, frozen=True):
    plans: tuple[Plan, ...]  # those that no other beats, the most accurate first
    normal: int  # the index of the normal plan
    samples: int
    labelled: bool = True
    measure: Measure = "margin"
    tolerance: float = 0.0  # the loss of accuracy that was allowed, as a fraction
    guarantee: float | None = None  # the probability with which the normal plan keeps the tolerance
    # The first rung's DRIFT_MEASURE at 5%, 10% ... 95% of the samples. Every sample runs that rung, under any plan.
    confidence_quantiles: tuple[float, ...] = ()

    @property
    def most_local(self) -> Plan:
        """The most accurate of the plans that offload least."""
        return min(self.plans, key=lambda plan: (plan.offload_share, -plan.accuracy))


class Taught(msgspec.Struct, frozen=True):
    """What `offramp teach` says of a bundle. Its rungs all run, and one head answers from their embeddings."""

    from_words: bool  # it names things, and so should be shown crops; otherwise it knows views like its examples
    # The accuracy that a gateway may give up against the cloud, as a fraction. At 1, the cloud is no better than the
    # gateway, and is asked only about unfamiliar samples.
    tolerance: float = 0.0

    @property
    def cloud_is_better(self) -> bool:
        return self.tolerance < 1


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    labels: tuple[str, ...]
    rungs: tuple[LocalRung, ...]
    cloud: CloudModel | None = None
    calibration: Calibration | None = None
    taught: Taught | None = None

    @property
    def input(self) -> Input:
        assert self.rungs[0].input is not None
        return self.rungs[0].input

    @property
    def cloud_rungs(self) -> tuple[CloudRung, ...]:
        return self.cloud.rungs if self.cloud else (CloudRung(),)


def labels_hash(labels: Sequence[str]) -> str:
    """Two models can answer for each other only if this is the same."""
    return hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:16]


def ladder_names(manifest: Manifest) -> list[str]:
    """A name for each rung, local then cloud."""
    local, cloud = len(manifest.rungs), manifest.cloud_rungs
    names = [f"Gateway, exit {at + 1}" for at in range(local)] if local > 1 else ["On the gateway"]
    if len(cloud) == 1:
        return [*names, "Cloud"]
    copies = ["Cloud, small copy", "Cloud, larger copy"]
    return names + [copies[min(at, 1)] if rung.copy else "Cloud, original" for at, rung in enumerate(cloud)]
