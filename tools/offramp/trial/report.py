"""A trial, as one HTML page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gateway.model.manifest import ladder_names
from offramp.report.charts import ChartAxis, Series, chart, round_ticks, stacked_bars
from offramp.report.page import Html, Tile, card, finding, notes, page, remark, section, table, tiles
from offramp.report.words import counted, duration, percent, size
from offramp.trial.alternatives import other_budgets, other_plans
from offramp.trial.events import event_cards
from offramp.trial.findings import findings_of
from offramp.trial.history import History, histories
from offramp.trial.mistakes import mistake_cards
from offramp.trial.record import PipelineRecord, Seen, Trial
from offramp.trial.timeline import history_card, moment, period, timeline
from offramp.trial.totals import (
    Share,
    Totals,
    audit_agreement,
    cloud_latencies_s,
    local_latencies_s,
    share_of,
    totals_of,
)
from offramp.trial.truth import Truth

SHOWN_ROWS = 10
SHOWN_FINDINGS = 12
FEW_UNANSWERED = 0.02  # of the offloads: a running gateway always has some on their way
MOST_LATENCY_TICKS = 7


def report_of(trial: Trial, truth: Truth, totals: Totals) -> str:
    streams, (start_s, end_s), past = list(trial.streams.values()), period(trial), histories(trial)
    gateways = ", ".join(trial.gateways) if len(trial.gateways) <= 3 else f"{len(trial.gateways)} gateways"
    each = [totals_of([stream], truth) for stream in streams] if len(streams) > 1 else [totals] * len(streams)
    found = findings_of(trial, past, truth, totals)
    uptime = [] if trial.only_sent else [_uptime(list(past.values()))]
    return page(
        f"Field trial: {gateways}",
        f"From {moment(start_s)} to {moment(end_s)} UTC. Intervals are at 95%.",
        [finding(one.what, [one.advice], "bad" if one.fault else "unsure") for one in found[:SHOWN_FINDINGS]]
        or finding("The record shows no fault.", ["No setting needs to change."], "good"),
        [remark(f"--json lists all {len(found)} findings.")] if len(found) > SHOWN_FINDINGS else [],
        tiles([*_traffic(trial, totals, past), *uptime, *_quality(trial, totals)]),
        notes(list(caveats(trial, truth))),
        section(
            "Over time",
            "Bytes are the samples' own, audits included, without the headers of MQTT, TLS and TCP.",
            timeline(trial, list(past.values())),
            history_card(list(past.values())),
            [] if trial.only_sent else card("Totals", table(_total_rows(streams, each), 2), wide=True),
        ),
        (_pipeline(trial, past[one.gateway], one, its, truth) for one, its in zip(streams, each, strict=True)),
    )


def sent_in_a_day(trial: Trial, past: Mapping[str, History]) -> float:
    """By all gateways together."""
    streams = trial.streams.values()
    return sum(past[each.gateway].in_a_day(sum(seen.sent_bytes for seen in each.samples)) for each in streams)


def caveats(trial: Trial, truth: Truth) -> Iterator[str]:
    yield from (*trial.notes, *truth.notes)
    if trial.only_sent:
        yield "These figures cover only the samples that went to the cloud, as offloads or as audits."
    for gateway in trial.gateways:
        runs = trial.runs_of(gateway)
        last = [run.readings[-1].status for run in runs if run.readings]
        if not (runs[0].header.first or trial.only_sent):
            yield f"The record of {gateway} has lost its beginning, to stay under its cap."
        if missed := sum((status.get("trial") or {}).get("missed", 0) for status in last):
            yield f"The record of {gateway} lacks {missed:,} entries that its disk could not take."
    streams = trial.streams.values()
    if repeats := sum(stream.repeats for stream in streams):
        yield f"{repeats:,} samples were delivered again after a crash or a lost connection, and count once."
    if orphans := sum(stream.orphans for stream in streams):
        yield f"{orphans:,} final results are not counted, as the record lacks their samples' first answers."
    checked = {seen.sure for seen in trial.samples if truth.of(seen)} if truth.labels else set()
    if len(checked) == 1 and checked != {seen.sure for seen in trial.samples}:
        yield f"Only {'confident' if True in checked else 'uncertain'} samples have labels, so it is their accuracy."


def _traffic(trial: Trial, totals: Totals, past: Mapping[str, History]) -> Iterator[Tile]:
    if not trial.only_sent:
        yield Tile("Samples", f"{totals.samples:,}", f"and {totals.errors:,} refused", bad=not totals.samples)
        yield Tile("Offloaded", percent(totals.offloaded / (totals.samples or 1)), counted(totals.offloaded, "sample"))
    if totals.offloaded and not trial.only_sent:
        answered = totals.decided_by_cloud / totals.offloaded
        text = f"{totals.decided_by_cloud:,} of {counted(totals.offloaded, 'offload')}"
        yield Tile("Answered by the cloud", percent(answered), text, bad=answered < 1 - FEW_UNANSWERED)
    # Bytes are recorded with a sample's final result, so with none answered, "nothing sent" would look like a saving.
    if totals.decided_by_cloud or not (totals.offloaded or trial.only_sent):
        everything = "" if trial.only_sent else f"{size(totals.everything_bytes)} for sending all"
        yield Tile("Sent", size(totals.sent_bytes), everything)
        yield Tile("Sent a day", size(sent_in_a_day(trial, past)), "at this trial's rate")


def _uptime(past: Sequence[History]) -> Tile:
    down_s, crashes = sum(each.down_s for each in past), sum(each.crashes for each in past)
    restarts = counted(sum(len(each.outages) for each in past), "restart")
    text = f"{restarts}, {counted(crashes, 'crash', 'crashes')}" if crashes else restarts
    return Tile("Downtime", duration(down_s) if down_s else "none", text, bad=bool(crashes))


def _quality(trial: Trial, totals: Totals) -> Iterator[Tile]:
    if local := totals.local_ms:
        yield Tile("Local answer", _ms(local["p50"]), f"95% within {_ms(local['p95'])}")
    if cloud := totals.cloud_ms:
        yield Tile("Cloud answer", _ms(cloud["p50"]), f"the longest took {_ms(cloud['max'])}")
    if agreed := totals.audit_agreement:
        text = f"{percent(agreed.low)} to {percent(agreed.high)}, from {counted(agreed.of, 'audit')}"
        yield Tile("Cloud agrees with confident answers", percent(agreed.value), text)
    if right := totals.accuracy:
        models = (stream.samples[-1].model for stream in trial.streams.values() if stream.samples)
        classes = {label for model in models for label in model.manifest.labels}
        labelled = len(classes & {each.label for each in totals.recalls})
        name = "Accuracy" + (f", on {labelled:,} of {len(classes):,} classes" if labelled < len(classes) else "")
        yield Tile(name, percent(right.value), f"{percent(right.low)} to {percent(right.high)}")


def _total_rows(streams: Sequence[PipelineRecord], each: Sequence[Totals]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [
        ("gateway", "pipeline", "samples", "refused", "by the edge", "by the cloud", "waiting", "sent", "sending all")
    ]
    for stream, totals in zip(streams, each, strict=True):
        counts = totals.samples, totals.errors, totals.decided_by_edge, totals.decided_by_cloud, totals.waiting
        sizes = size(totals.sent_bytes), size(totals.everything_bytes)
        rows.append((stream.gateway, stream.pipeline, *(f"{count:,}" for count in counts), *sizes))
    return rows


def _pipeline(trial: Trial, history: History, stream: PipelineRecord, totals: Totals, truth: Truth) -> Html:
    samples, title = stream.samples, f"{stream.pipeline} on {stream.gateway}"
    if not samples and trial.only_sent:
        return section(title, "The events that it sent as alerts.", event_cards(stream.events.values()))
    if not samples:
        return section(title, "It classified no sample.", _errors(stream))
    kept_local = "".join(f" {count:,} ended early ({reason})." for reason, count in totals.reasons.items())
    labels = [(label, f"{count:,}", percent(count / totals.samples)) for label, count in totals.labels.items()]
    cards = [*event_cards(stream.events.values()), *mistake_cards(samples, totals, truth, len(trial.streams))]
    if len(rows := _shares(samples, totals)) > 1:
        cards.append(card("Agreement and accuracy", table(rows), wide=True))
    cards.append(card("Commonest results", table([("label", "samples", "share"), *labels[:SHOWN_ROWS]])))
    if totals.local_ms or totals.cloud_ms:
        cards.append(card("Latency", *_latency(samples, totals)))
    if not trial.only_sent:
        cards.append(card("Where samples left, under each plan", _ladder(samples), wide=True))
        cards += _alternatives(samples, truth, history.in_a_day(1))
    models = ", ".join(dict.fromkeys(seen.model.model for seen in samples))
    return section(title, f"{counted(totals.samples, 'sample')}, by {models}.{kept_local}", cards, _errors(stream))


def _errors(stream: PipelineRecord) -> Iterator[Html]:
    if errors := Counter(each.error.error for _, each in stream.refusals).most_common(SHOWN_ROWS):
        yield card("Commonest errors", table([("error", "samples"), *((e, f"{n:,}") for e, n in errors)]), wide=True)


def _ladder(samples: Sequence[Seen]) -> Html:
    manifest = max((seen.model.manifest for seen in samples), key=lambda manifest: len(manifest.rungs))
    local = len(manifest.rungs)
    left = Counter((seen.plan.name, local if seen.offloaded else seen.exit - 1) for seen in samples)
    plans = Counter(seen.plan.name for seen in samples)
    rows = [(name, [left[name, at] / count for at in range(local + 1)], f"{count:,}") for name, count in plans.items()]
    return stacked_bars([*ladder_names(manifest)[:local], "Offloaded"], rows)


def _latency(samples: Sequence[Seen], totals: Totals) -> Iterator[Html]:
    shares = np.linspace(0, 1, 101)
    kinds = (
        ("local answer", local_latencies_s(samples), totals.local_ms, "c0"),
        ("cloud answer", cloud_latencies_s(samples), totals.cloud_ms, "c1"),
    )
    series = []
    rows: list[Sequence[str]] = [("kind", "median", "95%", "99%", "longest")]
    for name, latencies_s, figures, colour in kinds:
        if figures:
            powers = np.log10(np.maximum(1000 * np.quantile(latencies_s, shares), 0.1))
            series.append(Series(name, list(zip(powers.tolist(), shares.tolist(), strict=True)), colour))
            rows.append((name, *map(_ms, figures.values())))
    ends = [point[0] for each in series for point in each.points]
    low, high = int(np.floor(min(ends))), int(np.floor(max(ends))) + 1
    step = 1 if high - low < MOST_LATENCY_TICKS else 2
    ticks = range(low, high + step, step)
    across = ChartAxis("since the sample arrived", lambda power: _ms(10.0**power), ticks)
    yield chart(across, ChartAxis("answered", ticks=round_ticks([0, 1])), series)
    yield table(rows)


def _shares(samples: Sequence[Seen], totals: Totals) -> Sequence[Sequence[str]]:
    shares: dict[str, Share | None] = {}
    models = dict.fromkeys(seen.model.model for seen in samples)
    for model in models:
        its, which = [seen for seen in samples if seen.model.model == model], f" ({model})" * (len(models) > 1)
        shares[f"The cloud agrees with a confident answer{which}"] = audit_agreement(its)
        shares[f"The cloud agrees with an uncertain one{which}"] = share_of(
            [seen.cloud.label == seen.local.label for seen in its if seen.cloud]
        )
    shares |= {"The result is right": totals.accuracy, "The gateway alone is right": totals.local_accuracy}
    return [("measure", "share", "interval", "samples")] + [
        (name, percent(each.value), f"{percent(each.low)} to {percent(each.high)}", f"{each.hits:,} of {each.of:,}")
        for name, each in shares.items()
        if each
    ]


def _alternatives(samples: Sequence[Seen], truth: Truth, to_a_day: float) -> Iterator[Html]:
    if not (samples[-1].model.cloud_model or samples[-1].model.manifest.cloud):
        return

    def between(ends: Sequence[str]) -> str:
        return " to ".join(dict.fromkeys(ends))

    # The plans' figures are for the last model's samples, and a day has all of them.
    last_share = sum(seen.model.model == samples[-1].model.model for seen in samples) / len(samples)
    rows: list[Sequence[str]] = [
        (
            plan.name,
            between([percent(share) for share in plan.offloaded]),
            between([size(count * to_a_day / last_share) for count in plan.sent_bytes]),
            f"{plan.corrections_lost:,}" if plan.exact else f"at least {plan.corrections_lost:,}",
            "" if plan.calibrated_accuracy is None else percent(plan.calibrated_accuracy),
        )
        for plan in other_plans(samples)
    ]
    if rows:
        heading = ("plan", "offloaded", "sent a day", "corrections lost", "at calibration" if rows[0][-1] else "")
        text = (
            "Replayed on the recorded confidences; a range is all that they can tell. A correction is an answer that "
            "the cloud overruled. What more offloads would have gained is not in the record."
        )
        yield card("Under other plans", table([heading, *rows]), remark(text), wide=True)
    rows = [
        (
            f"{budget.share:.0%}",
            size(budget.sent_bytes * to_a_day),
            percent(budget.offloaded),
            "cannot tell" if budget.corrections_lost is None else f"{budget.corrections_lost:,}",
            "" if budget.accuracy is None else percent(budget.accuracy),
        )
        for budget in other_budgets(samples, truth)
    ]
    if rows:
        heading = ("of what was sent", "a day", "offloaded", "corrections lost", "accuracy" if rows[-1][-1] else "")
        text = "With the least sure samples sent first. A day is 24 hours at this trial's rate, downtime included."
        yield card("Under other budgets", table([heading, *rows]), remark(text), wide=True)


def _ms(milliseconds: float) -> str:
    return duration(milliseconds / 1000)
