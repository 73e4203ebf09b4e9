"""The hub's folder as a trial's record, so that `trial report` and `trial export` work on it."""

import sqlite3
import time
from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from gateway.errors import OfframpError
from gateway.inputs.fields import timestamp
from gateway.model.manifest import LocalRung, Manifest
from gateway.mqtt.messages import Event
from gateway.observe.trial import entries
from offramp.hub import samples
from offramp.hub.database import FILE, open_to_read
from offramp.hub.fleet import SILENT, PeerStatus, ReportedPipeline, saved_peers
from offramp.hub.notices import one_line
from offramp.report.words import counted
from offramp.trial.record import PipelineRecord, RecordedAnswer, Run, Seen, Trial
from offramp.trial.truth import Truth

BY_A_PERSON = "person"
SHOWN_LABELS = 10
LONGEST_SHOWN_LABEL = 60
UNKNOWN_MODEL = "the gateway's model"


class HubSample(Seen, kw_only=True):
    """A sample whose bytes are read from the hub's database when they are needed."""

    db: sqlite3.Connection

    def data(self) -> bytes | None:
        return samples.data_of(self.db, int(self.id))


def is_a_hub(folder: Path) -> bool:
    return (folder / FILE).is_file()


def read_hub(folder: Path) -> tuple[Trial, Truth]:
    """A run for each gateway, and a stream for each cloud model that it asked and each pipeline that sent alerts.

    The truth is what people labelled.
    """
    db, trial, truth = open_to_read(folder), Trial(only_sent=True), Truth()
    statuses = _statuses(db)
    for gateway, history in statuses.items():
        readings = [entries.StatusReading(at_s, at_s, _as_recorded(status)) for at_s, status in history]
        trial.runs[gateway] = new_run(gateway, history[0][0], history[-1][0])
        trial.runs[gateway].readings = readings

    @cache
    def model_for(cloud_model: str, local_model: str) -> entries.ModelInForce:
        described, name = samples.model_of(db, cloud_model), cloud_model.rpartition("@")[0]
        manifest = Manifest(name=name, labels=described.labels, rungs=(LocalRung(input=described.input),))
        return entries.ModelInForce(name, local_model, manifest, None, 0, name)

    def run_at(gateway: str, at_s: float) -> Run:
        """The gateway's run, which is extended to this time."""
        run = trial.runs.get(gateway) or trial.runs.setdefault(gateway, new_run(gateway, at_s, at_s))
        run.first_s, run.last_s = min(run.first_s, at_s), max(run.last_s, at_s)
        return run

    def stream_of(gateway: str, name: str) -> PipelineRecord:
        return trial.streams.get((gateway, name)) or trial.streams.setdefault(
            (gateway, name), PipelineRecord(gateway, name)
        )

    for row in db.execute("SELECT * FROM alerts"):
        run_at(row["gateway"], row["received_s"])
        stream_of(row["gateway"], row["pipeline"]).events[row["id"]] = _event(row)
    for row in db.execute("SELECT * FROM samples ORDER BY number").fetchall():
        gateway, at_s = row["gateway"], row["received_s"]
        model = model_for(row["model"], _model_at(statuses.get(gateway, []), at_s))
        seen = _seen(db, row, run_at(gateway, at_s), model)
        stream_of(gateway, model.pipeline).samples.append(seen)
        if row["label"] is not None:
            truth.labels[id(seen)], truth.sources[id(seen)] = row["label"], BY_A_PERSON
    if not trial.runs:
        raise OfframpError(f"{folder}: the hub has not heard from any gateway yet")
    trial.streams = dict(sorted(trial.streams.items()))
    trial.notes += _notes(db, statuses.values())
    return trial, truth


def new_run(gateway: str, first_s: float, last_s: float) -> Run:
    header = entries.LogHeader(entries.FORMAT, gateway, gateway, "uncertain", first_s, first_s, first=False)
    return Run(header, [], first_s, last_s, offset_s=0)


def _statuses(db: sqlite3.Connection) -> dict[str, list[tuple[float, PeerStatus]]]:
    """By gateway, the oldest first."""
    statuses: dict[str, list[tuple[float, PeerStatus]]] = {}
    for gateway, at_s, status in db.execute("SELECT gateway, received_s, status FROM history ORDER BY number"):
        statuses.setdefault(gateway, []).append((at_s, msgspec.json.decode(status, type=PeerStatus)))
    for peer in saved_peers(db):
        if peer.role == "gateway" and peer.heard_s:
            statuses.setdefault(peer.id, []).append((max(peer.heard_s, peer.recorded_s), peer.status))
    return statuses


def _as_recorded(status: PeerStatus) -> dict[str, Any]:
    """The hub cannot tell a stopped gateway from a lost link, so either is an alarm, and not a run's end."""
    silence = {} if status.online else {SILENT: "it had stopped, or had lost its link"}
    return {**msgspec.to_builtins(status), "alarms": status.alarms | silence}


def _notes(db: sqlite3.Connection, histories: Collection[list[tuple[float, PeerStatus]]]) -> Iterator[str]:
    """What the hub knows beside its samples, and what it lacks."""
    classified, offloaded, errors = (
        sum(_total(history, count) for history in histories) for count in ("samples", "offloaded", "errors")
    )
    yield (
        f"By their statuses, the gateways classified at least {counted(classified, 'sample')}, left {offloaded:,} of "
        f"them to the cloud, and refused {errors:,} more."
    )
    if alerts := db.execute("SELECT label, count(*) FROM alerts GROUP BY 1 ORDER BY 2 DESC").fetchall():
        commonest = ", ".join(
            f"{count:,} {one_line(label, LONGEST_SHOWN_LABEL)}" for label, count in alerts[:SHOWN_LABELS]
        )
        yield f"They sent {counted(sum(count for _, count in alerts), 'alert')}: {commonest}."
    yield (
        "The hub lacks the samples that gateways answered alone, all latencies, restarts, events that were not alerts, "
        "and what is past its limits or came while it had no [review]. A gateway's own [trial] records those."
    )
    if db.execute("SELECT 1 FROM samples WHERE label IS NOT NULL").fetchone():
        yield "People check the hardest samples first, so accuracy here is likely to be lower than on a whole stream."
    if unknown := db.execute("SELECT count(*) FROM samples WHERE local_label IS NULL").fetchone()[0]:
        yield f"The gateway's answer is not known for {counted(unknown, 'sample')}, and counts as wrong; upgrade it."


def _total(history: list[tuple[float, PeerStatus]], count: str) -> int:
    """Of a count in each pipeline's status, which starts from zero again at a restart."""
    total, before = 0, dict[str, ReportedPipeline]()
    for _, status in history:
        for name, now in status.pipelines.items():
            goes_on = name in before and now.samples >= before[name].samples
            total += max(0, getattr(now, count) - (getattr(before[name], count) if goes_on else 0))
        before = status.pipelines
    return total


def _model_at(history: list[tuple[float, PeerStatus]], at_s: float) -> str:
    """A request does not name its pipeline, so this is known only where the gateway ran one model."""
    at = bisect_right(history, at_s, key=lambda each: each[0])
    models = {pipeline.model for pipeline in history[at - 1][1].pipelines.values()} if at else set()
    return models.pop() if len(models) == 1 else UNKNOWN_MODEL


def _event(alert: sqlite3.Row) -> Event:
    start_s, lasted_s = alert["at_s"], alert["lasted_s"]
    return Event(
        id=alert["id"],
        phase="start" if lasted_s is None else "end",
        gateway=alert["gateway"],
        source=alert["source"],
        label=alert["label"],
        confidence=alert["confidence"] or 0,
        decided_by=alert["decided_by"],
        start=timestamp(start_s),
        # An event cannot end after now. A gateway whose clock was set meanwhile may say that it did.
        end=None if lasted_s is None else timestamp(min(start_s + lasted_s, max(start_s, time.time()))),
        box=None,
    )


def _seen(db: sqlite3.Connection, row: sqlite3.Row, run: Run, model: entries.ModelInForce) -> HubSample:
    cloud, audit = RecordedAnswer(row["cloud_label"], row["cloud_confidence"], row["model"]), bool(row["audit"])
    return HubSample(
        db=db,
        run=run,
        at_s=row["received_s"],
        model=model,
        plan=entries.PlanInForce(model.pipeline, "", (), "top"),
        id=str(row["number"]),
        time=timestamp(row["received_s"]),
        topic="",
        device=None,
        size_bytes=row["sent_bytes"],
        exit=1,
        sure=audit,
        sureness=row["local_confidence"] or 0,
        local=RecordedAnswer(row["local_label"] or "", row["local_confidence"], model.model),
        local_s=None,
        offloaded=not audit,
        final=True,
        reason=None,
        cloud=None if audit else cloud,
        audit=cloud if audit else None,
        sent_bytes=row["sent_bytes"],
        kept=entries.KeptSample(model.pipeline, "", 0, 0, 0, 0),
    )
