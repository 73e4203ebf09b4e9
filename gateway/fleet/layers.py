"""The gateway's own file with the pushed layers over it, and the record that brings them back after a restart."""

import asyncio
import copy
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from gateway.errors import OfframpError
from gateway.fleet.push import Push, bundle_tables, canary, targets_of
from gateway.fleet.record import Pushes, Record, in_order, keeping_bundles, started
from gateway.fleet.store import Store
from gateway.process.logs import log
from gateway.process.state import StateFolder
from gateway.settings.daemon import GatewaySettings
from gateway.settings.load import environment, overlaid, read_toml, validated

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # the boot's time would move when a Pi's clock is set

Built = TypeVar("Built")


class Layers:
    def __init__(self, config: Path, settings: GatewaySettings, state: StateFolder) -> None:
        self.config, self.at_start, self._state = config, settings, state
        self.targets = targets_of(settings.id, settings.fleet.groups)
        self.canary = canary(settings.id)
        self.local = self.read_local()
        self.store = Store(settings.state_dir / "bundles")
        self.set_aside: Pushes = {}  # layers on which the gateway could not start
        self._saving = threading.Lock()  # a write goes on even if the task that waits for it is cancelled
        found = state.read("fleet", Record) or Record()
        self.boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.record = started(found, self.boot)
        if self.record != found:
            state.write("fleet", self.record)  # before any model loads, since that may be what crashes

    @property
    def version(self) -> int:
        return max((push.version for push in in_order(self.record.layers, self.targets)), default=0)

    def read_local(self) -> dict[str, Any]:
        return overlaid(read_toml(self.config), environment(GatewaySettings))

    def settings(self, layers: Pushes, local: Mapping[str, Any] | None = None) -> GatewaySettings:
        """Raises `UsageError`."""
        tables = self.local if local is None else local
        for push in in_order(layers, self.targets):
            pushed = copy.deepcopy(push.tables)
            for _, pipeline in bundle_tables(pushed):
                pipeline["bundle"] = self.store.path(pipeline["bundle"])
            tables = overlaid(tables, pushed)
        return validated(GatewaySettings, tables, self.config.absolute().parent)

    def start_on(self, build: Callable[[GatewaySettings], Built]) -> Built:
        """Build on the layers in force, or else on the local file alone: a gateway that is up can still be mended."""
        if not in_order(self.record.layers, self.targets):
            return build(self.at_start)
        try:
            return build(self.settings(self.record.layers))
        except OfframpError as error:
            log.error("cannot start on the pushed settings; trying them again one by one", problem=str(error))
        self.store.drop_damaged(self.store.whole)
        self.set_aside = self.record.layers
        self.record = replace(self.record, layers={}, trial=None)
        return build(self.at_start)

    async def save(self, record: Record, pending: Iterable[Push]) -> bool:
        """Whether the disk took it. Bundles that it no longer needs are then deleted."""
        fallback = record.trial.fallback if record.trial else {}
        in_use = [*in_order(record.layers, self.targets), *in_order(fallback, self.targets), *pending]
        self.record = keeping_bundles(record, in_use)
        return await asyncio.to_thread(self._write)

    def _write(self) -> bool:
        with self._saving:
            record = self.record
            if saved := self._state.write("fleet", record):
                self.store.keep_only(record.bundles)
        return saved
