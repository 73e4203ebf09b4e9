"""What some of a trial's samples come to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.observe.agreement import interval
from offramp.trial.record import PipelineRecord, Seen
from offramp.trial.truth import Truth


@dataclass(frozen=True)
class Share:
    """With its 95% interval."""

    hits: int
    of: int
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class TrialRecall:
    """Of the labelled samples of one class, the share that got the right answer."""

    label: str
    result: Share
    local: Share  # by the gateway alone


@dataclass(frozen=True)
class Totals:
    samples: int
    errors: int
    events: int
    offloaded: int
    decided_by_edge: int
    decided_by_cloud: int
    waiting: int  # for a final result, when the record ends
    late: int
    reasons: dict[str, int]
    labels: dict[str, int]  # of the final results
    sent_bytes: int  # audits included
    everything_bytes: int  # had every sample been sent as it came
    local_ms: dict[str, float] | None
    cloud_ms: dict[str, float] | None
    audit_agreement: Share | None  # of confident samples
    offload_agreement: Share | None  # of the local answers to those that the cloud decided
    accuracy: Share | None
    local_accuracy: Share | None
    recalls: list[TrialRecall]  # the lowest first


def totals_of(streams: Sequence[PipelineRecord], truth: Truth) -> Totals:
    samples = [seen for stream in streams for seen in stream.samples]
    by_cloud = [seen.cloud.label == seen.local.label for seen in samples if seen.cloud]
    waiting = sum(not seen.final for seen in samples)
    return Totals(
        samples=len(samples),
        errors=sum(len(stream.refusals) for stream in streams),
        events=sum(len(stream.events) for stream in streams),
        offloaded=sum(seen.offloaded for seen in samples),
        decided_by_edge=len(samples) - len(by_cloud) - waiting,
        decided_by_cloud=len(by_cloud),
        waiting=waiting,
        late=sum(seen.late for seen in samples),
        reasons=dict(Counter(seen.reason for seen in samples if seen.reason).most_common()),
        labels=dict(Counter(seen.label for seen in samples if seen.final).most_common()),
        sent_bytes=sum(seen.sent_bytes for seen in samples),
        everything_bytes=sum(seen.size_bytes for seen in samples),
        local_ms=_percentiles(local_latencies_s(samples)),
        cloud_ms=_percentiles(cloud_latencies_s(samples)),
        audit_agreement=audit_agreement(samples),
        offload_agreement=share_of(by_cloud),
        accuracy=accuracy(samples, [seen.label for seen in samples], truth),
        local_accuracy=accuracy(samples, [seen.local.label for seen in samples], truth),
        recalls=_recalls(samples, truth),
    )


def local_latencies_s(samples: Sequence[Seen]) -> list[float]:
    return [seen.local_s for seen in samples if seen.local_s is not None]


def cloud_latencies_s(samples: Sequence[Seen]) -> list[float]:
    return [wait_s for seen in samples if seen.cloud and (wait_s := seen.cloud_wait_s) is not None]


def share_of(outcomes: Sequence[bool]) -> Share | None:
    hits, count = sum(outcomes), len(outcomes)
    return Share(hits, count, hits / count, *interval(hits, count)) if count else None


def audit_agreement(samples: Sequence[Seen]) -> Share | None:
    return share_of([seen.audit.label == seen.local.label for seen in samples if seen.audit])


def accuracy(samples: Sequence[Seen], answers: Sequence[str], truth: Truth) -> Share | None:
    weights = _weights(samples, truth)
    pairs = zip(samples, answers, strict=True) if weights else ()
    labelled = [(answer == label, weights[_kind(seen)]) for seen, answer in pairs if (label := truth.of(seen))]
    return _weighted_share(labelled) if labelled else None


def _recalls(samples: Sequence[Seen], truth: Truth) -> list[TrialRecall]:
    weights = _weights(samples, truth)
    by_class: dict[str, list[Seen]] = {}
    for seen in samples if weights else ():
        if label := truth.of(seen):
            by_class.setdefault(label, []).append(seen)
    recalls = (
        TrialRecall(
            label,
            _weighted_share([(seen.label == label, weights[_kind(seen)]) for seen in its]),
            _weighted_share([(seen.local.label == label, weights[_kind(seen)]) for seen in its]),
        )
        for label, its in by_class.items()
    )
    return sorted(recalls, key=lambda each: (each.result.value, -each.result.of))


def _weights(samples: Sequence[Seen], truth: Truth) -> dict[tuple[str, str, bool], float]:
    """People label the uncertain samples first, so the sure and the unsure each count as often as they occurred."""
    if not truth.labels:
        return {}
    occurred, checked = Counter(map(_kind, samples)), Counter(_kind(seen) for seen in samples if truth.of(seen))
    return {kind: occurred[kind] / count for kind, count in checked.items()}


def _weighted_share(outcomes: Sequence[tuple[bool, float]]) -> Share:
    right, weights = np.transpose(outcomes)
    value, worth = float(np.average(right, weights=weights)), round(weights.sum() ** 2 / (weights**2).sum())
    low, high = interval(round(value * worth), worth)
    return Share(int(right.sum()), len(right), value, min(low, value), max(high, value))


def _kind(seen: Seen) -> tuple[str, str, bool]:
    return seen.run.header.gateway, seen.model.pipeline, seen.sure


def _percentiles(latencies_s: Sequence[float]) -> dict[str, float] | None:
    if not latencies_s:
        return None
    values = np.percentile(latencies_s, (50, 95, 99, 100)) * 1000
    return dict(zip(("p50", "p95", "p99", "max"), values.round(2).tolist(), strict=True))
