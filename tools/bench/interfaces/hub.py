"""The rows of the hub. `python -m bench.hub` has it under a whole fleet."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from bench.hub import picture, random_alert
from bench.interfaces.figure import TENFOLD_LIMIT, Figure, Row, Stopwatch, command, tenfold
from offramp.hub.database import open_to_read
from rig.hub import sample, start_hub
from rig.site import wait_for

GATEWAYS = 50


def rows() -> Iterator[Row]:
    yield Row("hub", _hub, tenfold(500))


def _hub(site: Any, count: int) -> list[Figure]:
    broker, jpeg = site.recommended_broker(), picture()
    hub, probe = start_hub(site, broker, "[review]"), site.probe(broker, "unused")
    messages = {
        "alerts": [random_alert(n, f"gw-{n % GATEWAYS}", jpeg) for n in range(count)],
        "samples": [sample(jpeg + bytes(n % 250), confidence=n / count) for n in range(count)],
    }
    figures = []
    with closing(open_to_read(site.folder / "hub")) as db:
        for table, page in (("alerts", "/alerts"), ("samples", "/review")):
            stopwatch = Stopwatch(hub.process)
            for topic, payload in messages[table]:
                probe.send(topic, payload)
            wait_for(lambda table=table: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] == count)
            figures.append(stopwatch.read(f"{count:,} {table}", TENFOLD_LIMIT, f", storing {table}"))
            began_s = time.perf_counter()
            hub.html(page)
            time_s = time.perf_counter() - began_s
            figures.append(replace(figures[-1], time_s=time_s, cpu_s=None, beside="limit: 0.5 s", stage=f", `{page}`"))
    hub.label(hub.sample(), "red")
    commands = {
        "export": ("hub", "export", "-c", "hub.toml", "--unchecked", "-o", "data"),
        "trial report": ("trial", "report", "hub"),
    }
    for name, words in commands.items():
        figure = command(site.folder, f"{count:,} samples", *words)
        figures.append(replace(figure, beside=TENFOLD_LIMIT, stage=f", {name}"))
    return figures
