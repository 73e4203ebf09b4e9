import asyncio
import copy
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from gateway.errors import OfframpError
from gateway.fleet.push import Push, bundle_tables, canary, targets_of
from gateway.fleet.record import FleetRecord, Pushes, in_order, keeping_bundles, started, without_layers
from gateway.fleet.report import OWN_FILE
from gateway.fleet.store import BundleStore
from gateway.process.logs import log
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings
from gateway.settings.exposure import SOURCES, Exposure, excess, excesses, exposure_of, restricted
from gateway.settings.load import environment, overlaid, read_toml, validated

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # the boot's time would move when a Pi's clock is set

Built = TypeVar("Built")


class Layers:
    """Builds the settings in force from the gateway's own file and its pushed layers, and saves the fleet record."""

    def __init__(self, config: Path, settings: GatewaySettings, state: StateFolder) -> None:
        self.config, self.at_start, self._state = config, settings, state
        self.targets = targets_of(settings.id, settings.fleet.groups)
        self.canary = canary(settings.id)
        self.local = self.read_local()
        self.store = BundleStore(settings.state_dir / "bundles")
        self.set_aside: Pushes = {}  # layers on which the gateway could not start
        self.start_problem = ""
        self._saving = threading.Lock()  # a write goes on even if the task that waits for it is cancelled
        found = state.read("fleet", FleetRecord) or FleetRecord(limits_unknown=state.was_damaged("fleet"))
        self.boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.record = started(found, self.boot)
        if self.record != found:
            state.write("fleet", self.record)  # before any model loads, since that may be what crashes

    @property
    def version(self) -> int:
        return max((push.version for push in in_order(self.record.layers, self.targets)), default=0)

    def read_local(self) -> dict[str, Any]:
        return overlaid(read_toml(self.config), environment(GatewaySettings))

    def settings(self, record: FleetRecord, local: Mapping[str, Any] | None = None) -> GatewaySettings:
        """Raises `UsageError`."""
        tables = self._tables(record, self.local if local is None else local)
        return validated(GatewaySettings, tables, self.config.absolute().parent)

    def held_limits(self) -> list[str]:
        """The settings that are stricter than the layers in force say, such as "door.offload"."""
        if not (self.record.held or self.record.limits_unknown):
            return []
        plain, actual = (self._tables(each, self.local) for each in (FleetRecord(self.record.layers), self.record))
        return [f"{name}.{key}" for name, key in excesses(exposure_of(plain), exposure_of(actual))]

    def exposures(self) -> dict[str, Exposure]:
        """What the gateway's own file and each target's layer let leave the site."""
        found = {OWN_FILE: exposure_of(self.local)}
        for push in (*in_order(self.record.layers, self.targets), *self.record.held.values()):
            found[push.layer] = overlaid(found.get(push.layer, {}), exposure_of(push.tables))
        return found

    def start_on(self, build: Callable[[GatewaySettings], Built]) -> Built:
        """Build on the layers in force, or else on the local file within their limits, so that a push can mend it."""
        try:
            return build(self.settings(self.record))
        except OfframpError as error:
            if not (in_order(self.record.layers, self.targets) or self.record.held):
                raise
            self.start_problem = str(error).replace(f"{self.store.folder}/", "")
            log.error("cannot start on the pushed settings; trying them again one by one", problem=str(error))
        self.store.drop_damaged(self.store.whole)
        self.set_aside, self.record = self.record.layers, without_layers(self.record, self.targets)
        try:
            return build(self.settings(self.record))
        except OfframpError:  # a limit does not suit the file's own bundle, such as a region on a sensor's
            self.record = replace(self.record, held={}, limits_unknown=True)
            return build(self.settings(self.record))

    async def save(self, record: FleetRecord, pending: Iterable[Push]) -> bool:
        """Whether the disk took it. Bundles that it no longer needs are then deleted."""
        fallback = record.probation.fallback if record.probation else {}
        in_use = [*in_order(record.layers, self.targets), *in_order(fallback, self.targets), *pending]
        self.record = keeping_bundles(record, in_use)
        return await asyncio.to_thread(self._write)

    def _tables(self, record: FleetRecord, local: Mapping[str, Any]) -> dict[str, Any]:
        """A push that is held takes its layer's place in the order, but can only make the settings stricter."""
        pushes = {push.layer: push for push in in_order(record.layers, self.targets)}
        tables, named = dict(local), set(exposure_of(local))
        for target in self.targets:
            below = exposure_of(tables)
            if target in pushes:
                pushed = copy.deepcopy(pushes[target].tables)
                for _, pipeline in bundle_tables(pushed):
                    pipeline["bundle"] = self.store.path(pipeline["bundle"])
                tables, named = overlaid(tables, pushed), named | set(exposure_of(pushed))
            if target in record.held:
                allowed = overlaid(below, exposure_of(record.held[target].tables))
                tables = restricted(overlaid({"pipelines": dict.fromkeys(allowed, {})}, tables), allowed)  # noqa: RUF024
        # A held limit waits for a higher layer to define its pipeline, and does not define one itself.
        tables["pipelines"] = {name: table for name, table in tables.get("pipelines", {}).items() if name in named}
        return restricted(tables, {}) if record.limits_unknown or self._has_stray_limit(record, named) else tables

    def _has_stray_limit(self, record: FleetRecord, pipelines: set[str]) -> bool:
        """Whether a held limit names a pipeline that has left the file. Any other could be that one, renamed."""
        pushes = [record.held[target] for target in self.targets if target in record.held]
        tables = [each for push in pushes for each in exposure_of(push.tables).items()]
        with_bundle = {name for push in pushes for name, _ in bundle_tables(push.tables)}
        known = pipelines | {name for name, table in tables if name in with_bundle and SOURCES.intersection(table)}
        return any(name not in known and excess({}, table) for name, table in tables)

    def _write(self) -> bool:
        with self._saving:
            record = self.record
            if saved := self._state.write("fleet", record):
                self.store.keep_only(record.bundles)
        return saved
