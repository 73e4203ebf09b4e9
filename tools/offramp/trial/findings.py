"""What happened in a trial, in plain words, and which setting to change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from offramp.report.words import counted, duration, listed, percent
from offramp.trial.history import History
from offramp.trial.record import PipelineRecord, Seen, Trial
from offramp.trial.totals import Totals, totals_of
from offramp.trial.truth import Truth

LONG_WAIT_S = 10
SHOWN_ALARMS = 3
MANY_REFUSED = 0.05
MOSTLY_OFFLOADED = 0.7
RARELY_OVERRULED = 0.02
LOW_AGREEMENT = 0.9  # for a model whose calibration does not say what audits should see
LOW_RECALL = 0.5
FEWEST_SAMPLES = 20  # for advice about the model

RETRAIN = "run `offramp trial export`, and train or calibrate on what it writes"
# For each `reason` of a result: what kept the sample from the cloud, and what to do.
REASONS = {
    "budget": ("the data budget had no room", "Raise `uplink.budget`, or send less with a `region` or a `scheme`."),
    "link": ("the link was poor", 'Improve the link, or send less with a `region` or `scheme = "balanced"`.'),
    "outbox_full": ("the outbox was full", "Raise `outbox.max_bytes` and `outbox.max_samples`."),
    "too_old": ("they waited too long", "Raise `outbox.max_age_s`, if late answers are still of use."),
    "outbox_failed": ("the disk failed", "Check the disk that holds `state_dir`."),
    "too_large": ("they were too large", "Raise `uplink.max_packet_bytes`, and the broker's limit."),
    "uplink_refused": ("the broker refused them", "Check the broker's access rules and its limit on size."),
    "other_labels": (
        "the worker's model has other labels",
        "Set `cloud_model` to the model that was calibrated against.",
    ),
    "worker_failed": ("the worker failed on them", "Read the worker's log."),
    "no_answer": ("no answer came in time", "Raise `uplink.timeout_s`, or add a worker."),
}


@dataclass(frozen=True)
class TrialFinding:
    what: str
    advice: str
    fault: bool = True  # otherwise the gateway worked, and this could be better


def findings_of(trial: Trial, histories: Mapping[str, History], truth: Truth, totals: Totals) -> list[TrialFinding]:
    """Faults first. Gateways that run a pipeline of one name are taken together, since they share its settings."""
    by_pipeline: dict[str, list[PipelineRecord]] = {}
    for stream in trial.streams.values():
        by_pipeline.setdefault(stream.pipeline, []).append(stream)
    is_blind = not (totals.samples or trial.only_sent)
    found = [TrialFinding("No sample was classified.", "Check each pipeline's input.")] if is_blind else []
    for name, streams in by_pipeline.items():
        its = totals_of(streams, truth) if len(by_pipeline) > 1 else totals
        samples = [seen for stream in streams for seen in stream.samples]
        each = [*_silent_cloud(streams, len(histories) > 1), *_waits(streams, its, histories), *_lost(streams, its)]
        each += _model_advice(samples, its, truth, trial.only_sent) if its.samples >= FEWEST_SAMPLES else ()
        found += (TrialFinding(f"{name}: {one.what}", one.advice, one.fault) for one in each)
    found += [*_outages(list(histories.values())), *_shed(trial), *_alarms(list(histories.values()))]
    return sorted(found, key=lambda finding: not finding.fault)


def _silent_cloud(streams: Sequence[PipelineRecord], name_gateways: bool) -> Iterator[TrialFinding]:
    offloads = {stream.gateway: [seen for seen in stream.samples if seen.offloaded] for stream in streams}
    silent = {name: sent for name, sent in offloads.items() if sent and not any(seen.cloud for seen in sent)}
    if silent:
        model = next(iter(silent.values()))[-1].model.cloud_model
        where = f" on {listed(list(silent))}" if name_gateways else ""
        yield TrialFinding(
            f"no worker ever answered{where}. {counted(sum(map(len, silent.values())), 'uncertain sample')} got only "
            "the gateway's own answer.",
            f'Start a worker that serves "{model}", and check `uplink.url`. `offramp check -c FILE` tries both.',
        )


def _waits(
    streams: Sequence[PipelineRecord], totals: Totals, histories: Mapping[str, History]
) -> Iterator[TrialFinding]:
    advice = "Check that the worker and the uplink stay up. A second worker covers for the first."
    stuck = sum(
        not seen.final and histories[stream.gateway].runs[-1].end_s - seen.epoch_s > LONG_WAIT_S
        for stream in streams
        for seen in stream.samples
    )
    if stuck and totals.decided_by_cloud:
        yield TrialFinding(f"{counted(stuck, 'sample')} had no final result when the record ends.", advice)
    if totals.cloud_ms and (longest_s := totals.cloud_ms["max"] / 1000) > LONG_WAIT_S:
        most = max(histories[stream.gateway].most_waiting for stream in streams)
        queue = f", and up to {counted(most, 'sample')} waited at once" if most else ""
        yield TrialFinding(f"the cloud's answers were up to {duration(longest_s)} late{queue}.", advice, fault=False)


def _lost(streams: Sequence[PipelineRecord], totals: Totals) -> Iterator[TrialFinding]:
    """Samples that got no answer, or not the cloud's."""
    for reason, count in totals.reasons.items():
        if reason in REASONS:
            why, advice = REASONS[reason]
            what = f"{counted(count, 'uncertain sample')} did not get the cloud's full answer, because {why}."
            yield TrialFinding(what, advice, fault=reason not in ("budget", "link"))
    if totals.errors:
        errors = Counter(each.error.error for stream in streams for _, each in stream.refusals)
        share = totals.errors / (totals.errors + totals.samples)
        yield TrialFinding(
            f"it refused {counted(totals.errors, 'message')}, or {percent(share)} of its input.",
            f"Mend the sender, or check `topics` and `field`. The commonest error: {errors.most_common(1)[0][0]}",
            fault=share >= MANY_REFUSED,
        )


def _model_advice(samples: Sequence[Seen], totals: Totals, truth: Truth, only_sent: bool) -> Iterator[TrialFinding]:
    calibration = samples[-1].model.manifest.calibration
    can_offload = bool(samples[-1].model.cloud_model)
    more_careful = (
        f'Set `scheme = "accurate"`, or {RETRAIN}.' if calibration and can_offload else f"To improve it, {RETRAIN}."
    )
    expected = (calibration and calibration.plans[calibration.normal].agreement) or LOW_AGREEMENT
    if (audits := totals.audit_agreement) and audits.high < expected:
        what = f"the cloud agrees with only {percent(audits.value)} of the confident answers"
        yield TrialFinding(f"{what}, where {percent(expected)} or more is expected.", more_careful)
    if weak := [each.label for each in totals.recalls if each.result.high < LOW_RECALL]:
        advice = "Add examples and train again. Meanwhile, naming a class in `important` sends more of it to the cloud."
        yield TrialFinding(
            f"most samples of {listed(weak)} got a wrong result.", advice if can_offload else more_careful
        )
    if wrong := [seen for seen in samples if truth.labels and truth.of(seen) not in (None, seen.label)]:
        by_cloud = sum(seen.cloud is not None for seen in wrong)
        better_cloud = "The cloud model needs more examples of these classes; the gateway's settings cannot help."
        yield TrialFinding(
            f"of the labelled samples, {len(wrong):,} got a wrong result: {len(wrong) - by_cloud:,} from the gateway, "
            f"and {by_cloud:,} from the cloud.",
            better_cloud if 2 * by_cloud > len(wrong) else more_careful,
            fault=False,
        )
    if not only_sent and totals.offloaded > MOSTLY_OFFLOADED * totals.samples:
        what = f"the gateway was unsure of {percent(totals.offloaded / totals.samples)} of the samples."
        yield TrialFinding(what, f"Its model does not know this site well. To send less, {RETRAIN}.", fault=False)
    elif calibration and (agreed := totals.offload_agreement) and agreed.low > 1 - RARELY_OVERRULED:
        what = (
            f"the cloud changed only {agreed.of - agreed.hits:,} of the {agreed.of:,} answers that it was asked about."
        )
        yield TrialFinding(what, 'Set `scheme = "balanced"` to send less.', fault=False)


def _outages(histories: Sequence[History]) -> Iterator[TrialFinding]:
    if down := [history for history in histories if history.outages]:
        who = listed([history.gateway for history in down]) if len(histories) > 1 else "The gateway"
        crashes, restarts = sum(each.crashes for each in down), sum(len(each.outages) for each in down)
        count = crashes or restarts
        how = ("crashed or lost power" if crashes else "restarted") + (" once" if count == 1 else f" {count:,} times")
        cause = "Find the cause in `journalctl -u offramp-gateway`, and check the power supply. " if crashes else ""
        yield TrialFinding(
            f"{who} {how}, with {duration(sum(each.down_s for each in down))} of downtime in all.",
            f"{cause}The broker keeps QoS 1 messages while a gateway is down; other input is lost.",
            fault=bool(crashes),
        )


def _shed(trial: Trial) -> Iterator[TrialFinding]:
    last = (run.readings[-1].status for run in trial.runs.values() if run.readings)
    if shed := sum(each.get("shed", 0) for status in last for each in status["pipelines"].values()):
        yield TrialFinding(
            f"{counted(shed, 'message')} came too fast and got no answer. The figures here leave them out.",
            'Send fewer, or use a smaller model or `scheme = "balanced"`. For bursts, raise `queue_bytes`.',
        )


def _alarms(histories: Sequence[History]) -> Iterator[TrialFinding]:
    """Those that were still on at the end, and then those that lasted longest."""
    periods = [(history.gateway, alarm) for history in histories for alarm in history.alarms]
    lasted_s: dict[str, float] = {}
    for _, alarm in periods:
        lasted_s[alarm.name] = lasted_s.get(alarm.name, 0) + alarm.end_s - alarm.start_s
    still_on = {alarm.name for _, alarm in periods if not alarm.cleared}
    names = sorted(lasted_s, key=lambda name: (name not in still_on, -lasted_s[name]))
    for name in [name for name in names if name in still_on or lasted_s[name] > LONG_WAIT_S][:SHOWN_ALARMS]:
        its = {gateway: alarm for gateway, alarm in periods if alarm.name == name}
        where = f" at {listed(list(its))}" if len(histories) > 1 else ""
        end = ", and had not cleared when the record ends" if name in still_on else ""
        what = f'The alarm "{name}" was on for {duration(lasted_s[name])}{where}{end}.'
        yield TrialFinding(what, f"It said: {next(reversed(its.values())).problem}", fault=name in still_on)
