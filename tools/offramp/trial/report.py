"""A trial, as one HTML page."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gateway.observe.watched import ladder_names
from offramp.report.charts import Axis, Series, chart, round_ticks, stacked_bars
from offramp.report.page import Html, Tile, card, notes, page, section, table, tag, tiles
from offramp.report.words import percent, size
from offramp.trial.alternatives import other_budgets, other_plans
from offramp.trial.record import Seen, Stream, Trial
from offramp.trial.timeline import moment, period, timeline
from offramp.trial.totals import Share, Totals, audit_agreement, share_of, totals_of
from offramp.trial.truth import Truth

SHOWN_ROWS = 10
DAY_S = 86400


def report_of(trial: Trial, truth: Truth, totals: Totals) -> str:
    streams, (start_s, end_s) = list(trial.streams.values()), period(trial)
    gateways = ", ".join(trial.gateways) if len(trial.gateways) <= 3 else f"{len(trial.gateways)} gateways"
    each = [totals_of([stream], truth) for stream in streams] if len(streams) > 1 else [totals] * len(streams)
    return page(
        f"Field trial: {gateways}",
        f"From {moment(start_s)} to {moment(end_s)} UTC. Intervals are at 95%.",
        tiles(Tile(*each) for each in _headlines(totals)),
        notes(list(caveats(trial, truth))),
        section(
            "Over time",
            "Bytes are the samples' own, audits included, without the headers of MQTT, TLS and TCP.",
            timeline(trial),
            [card("Totals", table(_total_rows(streams, each), 2), wide=True)],
        ),
        (_pipeline(trial, stream, its, truth) for stream, its in zip(streams, each, strict=True)),
    )


def caveats(trial: Trial, truth: Truth) -> Iterator[str]:
    yield from (*trial.notes, *truth.notes)
    for gateway in trial.gateways:
        runs = trial.runs_of(gateway)
        last = [run.readings[-1].status for run in runs if run.readings]
        if not runs[0].header.first:
            yield f"The record of {gateway} has lost its beginning, to stay under its cap."
        if missed := sum(status["trial"]["missed"] for status in last):
            yield f"The record of {gateway} lacks {missed:,} entries that its disk could not take."
        if shed := sum(each["shed"] for status in last for each in status["pipelines"].values()):
            yield f"{gateway} shed {shed:,} QoS 0 messages for lack of time; they are not counted here."
    streams = trial.streams.values()
    if repeats := sum(stream.repeats for stream in streams):
        yield f"{repeats:,} samples were delivered again after a crash or a lost connection, and count once."
    if orphans := sum(stream.orphans for stream in streams):
        yield f"{orphans:,} final results are not counted, as the record lacks their samples' first answers."
    checked = {seen.sure for seen in trial.samples if truth.of(seen)} if truth.labels else set()
    if len(checked) == 1 and checked != {seen.sure for seen in trial.samples}:
        yield f"Only {'confident' if True in checked else 'uncertain'} samples have labels, so it is their accuracy."


def _headlines(totals: Totals) -> Iterator[tuple[str, str, str]]:
    yield "Samples", f"{totals.samples:,}", f"and {totals.errors:,} refused"
    yield "Offloaded", percent(totals.offloaded / (totals.samples or 1)), f"{totals.offloaded:,} samples"
    yield "Sent", size(totals.sent_bytes), f"{size(totals.everything_bytes)} for sending all"
    if totals.local_ms:
        yield "Local answer", _ms(totals.local_ms["p50"]), f"95% within {_ms(totals.local_ms['p95'])}"
    if agreement := totals.audit_agreement:
        yield "Audits agree", percent(agreement.value), f"{percent(agreement.low)} to {percent(agreement.high)}"
    if right := totals.accuracy:
        yield "Accuracy", percent(right.value), f"{percent(right.low)} to {percent(right.high)}"


def _total_rows(streams: Sequence[Stream], each: Sequence[Totals]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [
        ("gateway", "pipeline", "samples", "refused", "by the edge", "by the cloud", "waiting", "sent", "sending all")
    ]
    for stream, totals in zip(streams, each, strict=True):
        counts = totals.samples, totals.errors, totals.decided_by_edge, totals.decided_by_cloud, totals.waiting
        sizes = size(totals.sent_bytes), size(totals.everything_bytes)
        rows.append((stream.gateway, stream.pipeline, *(f"{count:,}" for count in counts), *sizes))
    return rows


def _pipeline(trial: Trial, stream: Stream, totals: Totals, truth: Truth) -> Html:
    samples, title = stream.samples, f"{stream.pipeline} on {stream.gateway}"
    if not samples:
        return section(title, "It classified no sample.", _errors(stream))
    kept_local = "".join(f" {count:,} ended early ({reason})." for reason, count in totals.reasons.items())
    labels = [(label, f"{count:,}", percent(count / totals.samples)) for label, count in totals.labels.items()]
    cards = [
        card("Where samples left, under each plan", _ladder(samples), wide=True),
        card("Commonest results", table([("label", "samples", "share"), *labels[:SHOWN_ROWS]])),
        card("Latency", *_latency(samples, totals)),
        *(
            [card("Agreement and accuracy", table(rows), wide=True)]
            if len(rows := _shares(samples, totals)) > 1
            else []
        ),
        *_alternatives(samples, truth, DAY_S / max(trial.running_s(stream.gateway), 1)),
        *_errors(stream),
    ]
    models = ", ".join(dict.fromkeys(seen.model.model for seen in samples))
    return section(title, f"{totals.samples:,} samples, by {models}.{kept_local}", cards)


def _errors(stream: Stream) -> Iterator[Html]:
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
        ("local answer", [seen.local_s for seen in samples], totals.local_ms, "c0"),
        ("cloud answer", [seen.cloud_s for seen in samples if seen.cloud_s is not None], totals.cloud_ms, "c1"),
    )
    series = []
    rows: list[Sequence[str]] = [("", "median", "95%", "99%", "longest")]
    for name, latencies_s, figures, colour in kinds:
        if figures:
            powers = np.log10(np.maximum(1000 * np.quantile(latencies_s, shares), 0.1))
            series.append(Series(name, list(zip(powers.tolist(), shares.tolist(), strict=True)), colour))
            rows.append((name, *map(_ms, figures.values())))
    ends = [point[0] for each in series for point in each.points]
    ticks = range(int(np.floor(min(ends))), int(np.floor(max(ends))) + 2)
    across = Axis("since the sample arrived", lambda power: _ms(10.0**power), ticks)
    yield chart(across, Axis("answered", ticks=round_ticks([0, 1])), series)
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
    return [("", "share", "interval", "samples")] + [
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
            f"{plan.corrections_lost:,}",
            "" if plan.calibrated_accuracy is None else percent(plan.calibrated_accuracy),
        )
        for plan in other_plans(samples)
    ]
    if rows:
        heading = ("plan", "offloaded", "sent a day", "corrections lost", "at calibration" if rows[0][-1] else "")
        remark = (
            "Replayed on the recorded confidences; a range is all that they can tell. A correction is an answer that "
            "the cloud overruled. What more offloads would have gained is not in the record."
        )
        yield card("Under other plans", table([heading, *rows]), tag("p", tag("small", remark)), wide=True)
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
        remark = "With the least sure samples sent first. A day is 24 hours of running, at this trial's rate."
        yield card("Under other budgets", table([heading, *rows]), tag("p", tag("small", remark)), wide=True)


def _ms(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.3g} ms"
    return f"{milliseconds / 1000:.3g} s" if milliseconds < 99_950 else f"{milliseconds / 1000:,.0f} s"
