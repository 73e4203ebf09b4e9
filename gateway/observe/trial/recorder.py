"""Notes each result on the event loop, and hands the notes to a thread a few times a second."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gateway.inputs.sample import Sample
from gateway.model.classifier import Running
from gateway.model.decision import Announcement, Audit, Completion, Decision, Listener, Refused
from gateway.observe.status import GatewayStatus, TrialStatus
from gateway.observe.trial.entries import Announced, ModelInForce, PlanInForce, StatusReading
from gateway.observe.trial.store import Store
from gateway.observe.trial.writer import Note, Noted, RecordWriter, Setup
from gateway.process.alarms import Alarms
from gateway.process.lifetime import failure, spawn, wait
from gateway.settings.observe import TrialSettings

WRITE_EVERY_S = 0.25
READ_EVERY_S = 60  # and within a second of any change that matters
SAMPLES_WITHIN_S = 1.0  # in each write; a slow disk costs samples before it costs decisions
MOST_NOTES = 50_000
MOST_NOTED_BYTES = 32_000_000
SMALL_BYTES = 8000  # holding such a sample for a moment costs less than letting go of it


class Recorder(Listener):
    """Records a field trial. It never holds a sample up: what the disk cannot take is counted as missed."""

    def __init__(
        self,
        settings: TrialSettings,
        gateway: str,
        state_dir: Path,
        pipelines: Mapping[str, Running],
        status: Callable[[], GatewayStatus],
        alarms: Alarms,
    ) -> None:
        self._labels = () if isinstance(settings.samples, str) else settings.samples
        self._pipelines, self._status, self._alarms = pipelines, status, alarms
        self._store = Store(settings.folder or state_dir / "trial", settings.max_bytes)
        self._writer = RecordWriter(self._store, gateway, settings.samples)
        self._thread = ThreadPoolExecutor(1, "trial")
        self._setups: dict[str, tuple[tuple[object, ...], Setup]] = {}
        self._notes: list[Note] = []
        self._noted_bytes = 0
        self._missed = self._missed_samples = 0
        self._stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        self._task = spawn(self._keep_writing())

    async def stop(self) -> None:
        self._stopping.set_result(None)
        await self._task

    def status(self) -> TrialStatus:
        return TrialStatus(self._store.size_bytes, self._missed, self._missed_samples)

    def on_decision(self, decision: Decision) -> None:
        self._note(self._setup(decision.pipeline), decision, decision.sample.size_bytes)

    def on_completion(self, completion: Completion) -> None:
        self._note(self._setup(completion.pipeline), completion, 0)

    def on_audit(self, audit: Audit) -> None:
        setup = self._setup(audit.decision.pipeline)
        if setup and setup.model.model == audit.decision.result.model:
            self._note(setup, audit, audit.decision.sample.size_bytes)

    def on_refusal(self, refused: Refused) -> None:
        self._note(None, refused, 0)

    def on_event(self, announcement: Announcement) -> None:
        self._note(None, Announced(round(time.monotonic(), 3), announcement.pipeline, announcement.event), 0)

    def _note(self, setup: Setup | None, noted: Noted, size_bytes: int) -> None:
        if len(self._notes) >= MOST_NOTES:
            self._missed += 1
            return
        if isinstance(noted, Decision):
            unwanted = size_bytes > SMALL_BYTES and not self._writer.may_keep(noted)
            if unwanted or self._noted_bytes > MOST_NOTED_BYTES:
                noted = replace(noted, sample=Sample(b""))
            else:
                self._noted_bytes += size_bytes
        self._notes.append((time.monotonic(), setup, noted, size_bytes))

    def _setup(self, name: str) -> Setup | None:
        known = self._setups.get(name)
        if pipeline := self._pipelines.get(name):
            runner, settings, rule = pipeline.classifier.runner, pipeline.classifier.settings, pipeline.rule
            grounds = runner.model, settings, rule  # a tuple compares by identity first, so this is quick
            if not known or known[0] != grounds:
                cloud = pipeline.classifier.route.model if pipeline.classifier.route else None
                model = ModelInForce(name, runner.model, runner.manifest, settings.sample_region, settings.floor, cloud)
                known = self._setups[name] = (
                    grounds,
                    Setup(model, PlanInForce(name, rule.name, rule.thresholds, rule.measure)),
                )
        return known[1] if known else None

    async def _keep_writing(self) -> None:
        looked_s = read_s = float("-inf")
        headline = None
        while True:
            last = await wait(self._stopping, WRITE_EVERY_S)
            if last or time.monotonic() - looked_s >= 1:
                self._alarms.set("trial labels", _unknown_label(self._labels, self._pipelines))
                looked_s, status = time.monotonic(), self._status()
                if last or looked_s - read_s >= READ_EVERY_S or _headline(status) != headline:
                    read_s, headline = looked_s, _headline(status)
                    reading = StatusReading(
                        read_s, time.time(), status.as_json(), stopping=last and not failure.is_set()
                    )
                    self._notes.append((read_s, None, reading, 0))
            if self._notes:
                await self._write()
            if last:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._store.close)
                return

    async def _write(self) -> None:
        notes, self._notes, self._noted_bytes = self._notes, [], 0
        loop, problem = asyncio.get_running_loop(), None
        try:
            until_s = time.monotonic() + SAMPLES_WITHIN_S
            left_out = await loop.run_in_executor(self._thread, self._writer.write, notes, until_s)
            self._missed_samples += left_out
        except OSError as error:
            self._missed += len(notes)
            problem = f"cannot write to {self._store.folder}: {error.strerror}"
        self._alarms.set("trial", problem)


def _headline(status: GatewayStatus) -> object:
    return status.headline(), status.battery and status.battery.percent // 2, status.link.quality, status.outbox // 100


def _unknown_label(labels: Sequence[str], pipelines: Mapping[str, Running]) -> str | None:
    """It must not stop the gateway from starting: a push can change the labels, and cannot change `[trial]`."""
    for label in labels if pipelines else ():
        if not any(label in each.classifier.runner.manifest.labels for each in pipelines.values()):
            return f'trial.samples: "{label}" is not a label of any pipeline\'s bundle, so no such sample is kept'
    return None
