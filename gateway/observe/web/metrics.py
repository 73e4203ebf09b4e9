"""A status, as Prometheus metrics. A label takes its values from the settings or a fixed list, never from input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from gateway.mqtt.status import Status
from gateway.observe.web.latency import BOUNDS_S, Histogram


class Figure(NamedTuple):
    """One number in a status, by its dotted path; or with `by`, a table of numbers whose keys become that label."""

    name: str
    kind: Literal["counter", "gauge"]
    path: str
    help: str
    scale: float = 1
    by: str | None = None


GATEWAY = [
    Figure("config_version", "gauge", "config_version", "The version of the last push that was applied."),
    Figure("outbox_samples", "gauge", "outbox", "Samples that wait for the cloud."),
    Figure("outbox_bytes", "gauge", "outbox_bytes", "The size of the samples that wait for the cloud."),
    Figure("refused_by_broker", "counter", "refused_by_broker", "Results and errors that the broker refused."),
    Figure("forwarded", "counter", "forwarded", "Results forwarded over the uplink."),
    Figure("not_forwarded", "counter", "not_forwarded", "Results that were to be forwarded, and were dropped."),
    Figure("devices", "gauge", "devices", "Devices in the inventory."),
    Figure("battery_ratio", "gauge", "battery.percent", "The battery's charge.", 0.01),
    Figure("battery_plugged", "gauge", "battery.plugged", "1 on external power."),
    Figure("temperature_celsius", "gauge", "heat.celsius", "The board's temperature."),
    Figure("link_round_trip_seconds", "gauge", "link.round_trip_ms", "The uplink's round trip.", 0.001),
    Figure("link_bytes_per_second", "gauge", "link.kbit_per_s", "The uplink's measured speed.", 125),
    Figure("budget_bytes", "gauge", "budget.bytes", "The budget for each period."),
    Figure("budget_spent_bytes", "gauge", "budget.spent_bytes", "Spent in this period."),
    Figure("budget_rationing", "gauge", "budget.rationing", "1 while the budget keeps uncertain samples local."),
    Figure("trial_bytes", "gauge", "trial.bytes", "The size of the trial's record."),
    Figure("trial_missed", "counter", "trial.missed", "Entries that the trial's record lacks."),
]
PIPELINE = [
    Figure("samples", "counter", "samples", "Samples classified."),
    Figure("errors", "counter", "errors", "Samples refused."),
    Figure("shed", "counter", "shed", "QoS 0 messages dropped for lack of time."),
    Figure("offloaded", "counter", "offloaded", "Samples that were left to the cloud."),
    Figure("sent_bytes", "counter", "sent_bytes", "Bytes of samples sent to the cloud, apart from audits."),
    Figure("results", "counter", "rungs", "Final results, by the rung that gave them, from 1.", by="rung"),
    Figure("kept_local", "counter", "reasons", "Uncertain samples that did not climb further.", by="reason"),
    Figure("floor_holds", "gauge", "floor_holds", "0 when accuracy is expected to be below the floor."),
    Figure("audits", "counter", "audits.count", "Confident samples that the cloud checked, under this model."),
    Figure("audits_agreed", "counter", "audits.agreed", "Those to which the cloud gave the same label."),
    Figure("agreement_ratio", "gauge", "audits.agreement", "Confident samples' agreement with the cloud."),
    Figure("agreement_low_ratio", "gauge", "audits.low", "The lower end of its 95% interval."),
    Figure("agreement_high_ratio", "gauge", "audits.high", "The upper end of its 95% interval."),
    Figure("drift", "gauge", "drift", "1 while a drift alarm stands.", by="kind"),
    Figure("site_learnt", "gauge", "learning.adopted", "1 while what was learnt of the site is in use."),
    Figure("silent_sensors", "gauge", "sensors.silent_count", "Sensors that have stopped sending."),
]
WORKER = [
    Figure("worker_answered", "counter", "answered", "Requests answered with scores."),
    Figure("worker_failed", "counter", "failed", "Requests answered with an error."),
    Figure("worker_turned_away", "counter", "turned_away", "Requests told to come back later."),
    Figure("worker_waiting", "gauge", "load.waiting", "Requests that wait for a lane."),
    Figure("worker_wait_seconds", "gauge", "load.wait_s", "How long a request that came now would wait."),
]


def gateway_metrics(status: Status, latencies: Mapping[tuple[str, str], Histogram]) -> Iterator[Metric]:
    pipelines = status["pipelines"]
    yield from _of_any_daemon(status)
    yield from _families(GATEWAY, (), {(): status})
    yield from _families(PIPELINE, ("pipeline",), {(name,): each for name, each in pipelines.items()})
    yield _flags("link", "The uplink's quality.", ("quality",), [(status["link"]["quality"],)])
    in_force = [(name, each["model"], each["plan"]) for name, each in pipelines.items()]
    yield _flags("pipeline_info", "The model and plan in force.", ("pipeline", "model", "plan"), in_force)
    latency = HistogramMetricFamily(
        "offramp_latency_seconds", "From a sample's arrival to its answer.", labels=("pipeline", "decided_by")
    )
    for labels, histogram in latencies.items():
        if labels[0] in pipelines:
            buckets = zip(map(floatToGoString, (*BOUNDS_S, "inf")), accumulate(histogram.counts), strict=True)
            latency.add_metric(labels, list(buckets), histogram.total_s)
    yield latency


def worker_metrics(status: Status) -> Iterator[Metric]:
    yield from _of_any_daemon(status)
    yield from _families(WORKER, (), {(): status})
    yield _flags("worker_model_info", "The models that it serves.", ("model", "hash"), status["models"].items())


def _of_any_daemon(status: Status) -> Iterator[Metric]:
    yield _flags("info", "The daemon's name and version.", ("id", "version"), [(status["id"], status["version"])])
    yield _flags("alarm", "What is wrong now; the status says more.", ("name",), [(name,) for name in status["alarms"]])


def _flags(name: str, help: str, labels: Sequence[str], rows: Iterable[Sequence[str]]) -> Metric:
    family = GaugeMetricFamily(f"offramp_{name}", help, labels=labels)
    for row in rows:
        family.add_metric(row, 1)
    return family


def _families(
    figures: Iterable[Figure], labels: tuple[str, ...], statuses: Mapping[tuple[str, ...], Status]
) -> Iterator[Metric]:
    for figure in figures:
        kind = CounterMetricFamily if figure.kind == "counter" else GaugeMetricFamily
        family = kind(f"offramp_{figure.name}", figure.help, labels=(*labels, figure.by) if figure.by else labels)
        for values, status in statuses.items():
            found: Any = status
            for key in figure.path.split("."):
                found = None if found is None else found.get(key)
            if found is not None and figure.by:
                for key, number in found.items():
                    family.add_metric((*values, str(key)), number * figure.scale)
            elif found is not None:
                family.add_metric(values, round(found * figure.scale, 6))
        yield family
