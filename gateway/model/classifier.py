"""A pipeline's settings, checked against its bundle and made ready to run."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gateway.errors import UsageError
from gateway.inputs.intake import Intake
from gateway.inputs.sample import Reader
from gateway.inputs.source import Effort, Source
from gateway.inputs.spec import InputSpec, InventoryOptions
from gateway.model.bundle import open_bundle
from gateway.model.decide import Learnt
from gateway.model.decision import Decision
from gateway.model.ladder import Rule, fixed_rule, normal_rule
from gateway.model.manifest import Manifest
from gateway.model.route import Route, route_to
from gateway.model.runner import Runner
from gateway.mqtt.messages import UNKNOWN
from gateway.mqtt.topics import distinct_filters
from gateway.settings.broker import covers
from gateway.settings.image import LookMode, shared_region
from gateway.settings.load import errors_at
from gateway.settings.pipeline import KIND_SETTINGS, PipelineSettings
from gateway.settings.runtime import RuntimeSettings


@dataclass(frozen=True, eq=False)
class Classifier:
    """What one pipeline runs. A change of settings makes a new one."""

    settings: PipelineSettings
    reader: Reader
    runner: Runner
    rule: Rule  # the normal plan, or the fixed threshold
    route: Route | None  # None: nothing leaves the gateway
    forwarding: Route | None = None  # None: no result is forwarded, and no alert sent
    file_stamp: tuple[int, ...] = ()

    @cached_property
    def masks(self) -> frozenset[str]:
        return frozenset(self.settings.masks())

    @cached_property
    def inventory(self) -> InventoryOptions | None:
        return self.runner.input.inventory(self.settings)

    @cached_property
    def audit_share(self) -> float:
        """Unless it is set, a cloud model that is no better than the gateway's checks nothing."""
        taught = self.runner.manifest.taught
        is_useless = taught and not taught.cloud_is_better and "audit" not in self.settings.model_fields_set
        return 0.0 if is_useless else self.settings.audit

    @cached_property
    def look(self) -> LookMode:
        return look_of(self.settings, self.runner.manifest)

    @property
    def has_events(self) -> bool:
        settings = self.settings
        return bool(self.look != "frames" or settings.alert) if settings.events is None else settings.events

    def masks_of(self, source: str) -> frozenset[str]:
        """The masks that apply to one camera or topic."""
        return frozenset(mask for mask in self.masks if mask.startswith((":", f"{source}:")))

    def has_source(self, name: str) -> bool:
        """False for a camera or a camera's topic that has been removed from the settings."""
        if name in self.settings.camera_tables or not self.runner.input.has_pictures:
            return True
        return any(text.startswith("$") or covers(text, name) for text in self.settings.topics)  # $share/...

    def may_store(self, decision: Decision) -> bool:
        """Whether the decision's sample could go into the outbox."""
        if self.route and not decision.sure and decision.sample.may_ask:
            return True
        return self.settings.forward_sample and decision.result.label in self.settings.forward

    def is_stale(self) -> bool:
        """Whether the bundle's file has changed since it was loaded."""
        return _stamp(self.settings.bundle) != self.file_stamp


class Running(Protocol):
    """A running pipeline, as the parts below it see it."""

    classifier: Classifier
    rule: Rule  # the plan in force
    effort: Effort
    learnt: Learnt | None
    sources: Sequence[Source]
    intake: Intake


def load_classifier(
    name: str, settings: PipelineSettings, runtime: RuntimeSettings, same_model: Classifier | None = None
) -> Classifier:
    """Slow, unless it can share another's model. Raises `UsageError` with the key at fault."""
    if same_model:
        with errors_at(f"pipelines.{name}: "):
            runner, stamp = same_model.runner.seeing(settings.region, settings.looks), same_model.file_stamp
    else:
        with errors_at(f"pipelines.{name}.bundle: "):
            stamp, bundle = _stamp(settings.bundle), open_bundle(settings.bundle)
        with errors_at(f"pipelines.{name}: "):
            runner = Runner(bundle, runtime, settings.region, settings.looks)
    manifest = runner.manifest
    with errors_at(f"pipelines.{name}."):
        _check_keys(settings, runner.input)
        rule, route, forwarding = _rule(settings, manifest), _route(settings, manifest), _forwarding(settings, manifest)
        reader = runner.input.open_reader(settings.model_copy(update={"look": look_of(settings, manifest)}))
        if runner.input.open_source(settings) is None:
            _check_sources(settings)
        return Classifier(settings, reader, runner, rule, route, forwarding, stamp)


def look_of(settings: PipelineSettings, manifest: Manifest) -> LookMode:
    return settings.look or (default_look(manifest) if settings.cameras else "frames")


def default_look(manifest: Manifest) -> LookMode:
    """For a camera."""
    return "motion" if manifest.taught and manifest.taught.from_words else "changes"


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _rule(settings: PipelineSettings, manifest: Manifest) -> Rule:
    _check_labels("important", settings.important, manifest)
    fixed = settings.threshold
    if settings.scheme and (fixed is not None or not (manifest.calibration or manifest.taught)):
        raise UsageError("scheme picks one of a calibrated bundle's plans, so it needs those and no threshold")
    if settings.learn and not manifest.taught and (fixed is not None or _route(settings, manifest) is None):
        raise UsageError("learn needs a pipeline that offloads by a calibrated bundle's plans, with no threshold")
    rule = normal_rule(manifest) if fixed is None else fixed_rule(manifest, fixed, settings.measure)
    return replace(rule, important=tuple(n for n, label in enumerate(manifest.labels) if label in settings.important))


def _forwarding(settings: PipelineSettings, manifest: Manifest) -> Route | None:
    _check_labels("forward", settings.forward, manifest)
    _check_labels("alert", tuple(label for label in settings.alert if label != UNKNOWN), manifest)
    if settings.alert and settings.events is False:
        raise UsageError("alert needs events; remove `events = false`")
    if silent := set(settings.alert) & set(settings.background):
        raise UsageError(f'alert: "{min(silent)}" is in background, so it raises no event')
    if settings.forward_sample and not settings.forward:
        raise UsageError("forward_sample needs the labels to forward, in forward")
    if settings.forward_sample and manifest.input.private and not settings.offload:
        raise UsageError("forward_sample would send private samples, such as packets; it needs offload = true")
    return route_to("", manifest, settings) if settings.forward or settings.alert else None


def _check_keys(settings: PipelineSettings, spec: InputSpec) -> None:
    """A key of another kind of input would do nothing."""
    for kind in KIND_SETTINGS:
        foreign = kind.model_fields.keys() - spec.settings_type.model_fields.keys()
        if given := sorted(settings.model_fields_set & foreign):
            raise UsageError(f"{given[0]} is for {kind.samples_name}, and this bundle takes {spec.kind} input")


def _check_sources(settings: PipelineSettings) -> None:
    if not (settings.topics or settings.cameras):
        example = 'topics = ["cameras/+/frame"] or cameras = ["gate"]'
        raise UsageError(f"topics is missing; name what to classify, such as {example}")
    for name in settings.cameras:
        if name not in settings.camera_tables and not (name == "*" and settings.camera_tables):
            table = "cameras.NAME" if name == "*" else f"cameras.{name}"
            raise UsageError(f"cameras: there is no [{table}] table; add one with a url to the gateway's own file")
    for name, camera in settings.camera_tables.items():
        left, top, right, bottom = shared_region(settings.region, camera.region)
        if left >= right or top >= bottom:
            raise UsageError(f"region has nothing in common with cameras.{name}.region")
    distinct_filters(settings.topics)


def _route(settings: PipelineSettings, manifest: Manifest) -> Route | None:
    if settings.offload is False or (settings.offload is None and manifest.input.private):
        return None
    model = settings.cloud_model or (manifest.cloud.name if manifest.cloud else None)
    if model is None:
        if settings.offload:
            raise UsageError("offload needs a cloud model: set cloud_model, or run `offramp calibrate` with --cloud")
        return None
    if manifest.cloud is None and settings.threshold is None:
        raise UsageError("cloud_model needs a plan: set threshold, or run `offramp calibrate` with --cloud")
    return route_to(model, manifest, settings)


def _check_labels(key: str, labels: tuple[str, ...], manifest: Manifest) -> None:
    for label in labels:
        if label not in manifest.labels:
            close = difflib.get_close_matches(label, manifest.labels, n=1)
            advice = f'; did you mean "{close[0]}"?' if close else ""
            raise UsageError(f'{key}: "{label}" is not one of the bundle\'s labels{advice}')
