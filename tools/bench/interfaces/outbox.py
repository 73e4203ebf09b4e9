"""The rows of the outbox: an outage fills it, the gateway starts again on it, and a worker drains it."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bench.interfaces.daemons import PATIENCE_S, pipeline
from bench.interfaces.figure import Figure, Row, Stopwatch, duration, tenfold
from bench.interfaces.kinds import Messages
from rig.models import meter_bundle
from rig.site import patched, wait_for

BURST = 10  # samples in a message

# Runs in the gateway, and prints each time that its event loop was late for a timer.
TELLS_ITS_STALLS = """
import asyncio, time, gateway.daemon as daemon
def look(due_s):
    if (late_s := time.monotonic() - due_s) > 0.002:
        print(f"stall {late_s:.4f}", flush=True)
    asyncio.get_running_loop().call_later(0.005, look, time.monotonic() + 0.005)
start = daemon.Gateway.start
daemon.Gateway.start = lambda self: look(time.monotonic()) or start(self)
"""


def rows() -> Iterator[Row]:
    yield Row("outbox", _outage, tenfold(10_000))


def bursts(count: int) -> Messages:
    """Readings of which `meter_bundle` is unsure."""
    return [("in/0", json.dumps([[1, 1, 1]] * BURST).encode())] * (count // BURST)


def _outage(site: Any, count: int) -> list[Figure]:
    broker, input = site.recommended_broker(), f"{count:,} rows"
    probe = site.probe(broker, "offramp/+/+/status")
    tables = pipeline(site, meter_bundle()) + 'threshold = 0.5\ncloud_model = "meter"'
    gateway = site.gateway(broker, tables, launcher=patched(TELLS_ITS_STALLS))
    probe.online()

    def until_it_holds(rows: int, stage: str) -> Figure:
        wait_for(lambda: probe.status().get("outbox") == rows, PATIENCE_S)
        figure = stopwatch.read(input, stage=stage)
        stall_s = max(map(float, re.findall(r"stall (\S+)", gateway.output())), default=0)
        return replace(figure, beside=f"the loop's worst stall: {duration(stall_s)}")

    stopwatch = Stopwatch(gateway)
    for message in bursts(count):
        probe.send(*message)
    filled = until_it_holds(count, ", filling")
    gateway.stop()
    wait_for(lambda: not probe.status()["online"])
    gateway.log.write_text("")

    site.worker(broker, ["model.bundle"])
    probe.online("w", "worker")
    gateway.start()
    stopwatch = Stopwatch(gateway)
    probe.online()
    ready = stopwatch.read(input, "limit: 1.5 s", ", ready")
    stopwatch = Stopwatch(gateway)
    drained = until_it_holds(0, ", draining")
    wait_for(lambda: probe.status("w", "worker")["answered"] >= count)
    return [filled, ready, drained]
