"""A hub with a large fleet: the time of its pages, its memory, and what it loses through kills.

The broker and the hub are real, on the files of `offramp cloud init`. Each simulated gateway has its own login and TLS
connection. The first alerts and samples are written straight into the hub's folder; all later ones cross the broker.
"""

import argparse
import asyncio
import json
import random
import re
import resource
import ssl
import time
from collections import Counter
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

import aiomqtt
from PIL import Image

from bench.scale import cpu_s
from gateway.inputs.image.encoding import encode
from offramp.cloud.logins import Logins
from offramp.hub.alerts import decode_alert, store_alert
from offramp.hub.database import open_to_read, open_to_write
from offramp.hub.samples import decode_sample, store_sample
from rig.hub import Cloud, Phone, alert, sample, status
from rig.site import temporary_site, wait_for
from rig.web import chromium

LABELS, CAMERAS, PASSWORD = ("person", "vehicle", "animal"), ("gate", "yard", "barn"), "for-the-benchmark"
STATUS_EVERY_S = 900
PAGES = (
    *("/", "/?skip=1900", "/?find=camera", "/alerts", "/alerts?gateway=gw-7", "/alerts?label=animal&camera=barn"),
    *("/alerts?label=person&camera=none", "/alerts?older=500", "/review", "/review?gateway=none"),
)


def picture() -> bytes:
    """About 10 kB."""
    return encode(Image.effect_noise((64, 36), 60).resize((320, 180), Image.Resampling.BICUBIC), "jpeg", 60)


def random_alert(id: object, gateway: str, jpeg: bytes, at_s: float | None = None) -> tuple[str, str]:
    topic, payload = alert(id, gateway, random.choice(LABELS), random.choice(CAMERAS), at_s, jpeg)
    return topic, payload


def random_status(id: str) -> tuple[str, str]:
    pipeline = {"model": "yard@3fa9c2d1", "plan": "normal", "cameras": dict.fromkeys(CAMERAS, 0)}
    budget = {"bytes": 200_000_000, "spent_bytes": random.randrange(200_000_000), "period": "day"}
    alarms = {"camera barn": "it sends only black frames; check its lens"} if random.random() < 0.05 else {}
    battery = {"percent": random.randrange(10, 101), "plugged": False}
    topic, payload = status(id, pipelines={"yard": pipeline}, budget=budget, battery=battery, alarms=alarms)
    return topic, payload


def fill(folder: Path, ids: list[str], count: int, jpeg: bytes) -> None:
    """Alerts over the last 20 days, and a tenth as many samples."""
    folder.mkdir()
    with closing(open_to_write(folder)) as db, db:
        now_s = time.time()
        for n in range(count):
            gateway, at_s = ids[n % len(ids)], now_s - 20 * 86400 * (1 - n / count)
            _, payload = random_alert(f"old-{n}", gateway, jpeg, at_s)
            store_alert(db, gateway, "yard", decode_alert(payload.encode()), at_s + 1)
            if n % 10 == 0:
                store_sample(db, gateway, decode_sample(sample(jpeg, confidence=random.random())[1]), at_s)


def peak_mb(hub: Any) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{hub.process.child.pid}/status").read_text())[0]) * 1024 / 1e6


def time_pages(hub: Any) -> dict[str, Any]:
    """The slowest of ten tries: from the server, and until a browser has the page with its first pictures."""
    slowest_s = dict.fromkeys(PAGES, 0.0)
    for path in PAGES * 10:
        began_s = time.perf_counter()
        hub.html(path)
        slowest_s[path] = max(slowest_s[path], time.perf_counter() - began_s)
    loaded_ms: dict[str, int] = {}
    with chromium() as browser:
        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {hub.token}"})
        page.goto(f"{hub.url}healthz")  # the browser's own start is not counted
        for path in ("", "alerts", "review") * 3:
            page.goto(hub.url + path)
            took_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
            loaded_ms[f"/{path}"] = max(loaded_ms.get(f"/{path}", 0), round(took_ms))
    return {"served_ms": {path: round(1000 * each) for path, each in slowest_s.items()}, "in_a_browser_ms": loaded_ms}


def exercise(hub: Any, gateways: int, kills: int) -> dict[str, Any]:
    wait_for(lambda: hub.metrics()["offramp_hub_peers", "true", "gateway"] == gateways)
    before_s = cpu_s(hub.process)
    time.sleep(5)
    figures = {"share_of_a_core": round((cpu_s(hub.process) - before_s) / 5, 2), **time_pages(hub)}
    peaks_mb = []
    for _ in range(kills):
        peaks_mb.append(peak_mb(hub))
        hub.process.kill()
        hub.restart()
        time.sleep(random.uniform(0, 0.6))
    return figures | {"peak_mb": round(max([*peaks_mb, peak_mb(hub)])), "kills": kills}


async def run_fleet(cloud: Any, hub: Any, ids: list[str], per_s: float, kills: int, jpeg: bytes) -> dict[str, Any]:
    context = ssl.create_default_context(cafile=cloud.folder / "ca.crt")
    async with AsyncExitStack() as stack:
        clients = {}
        for id in ids:
            client = aiomqtt.Client("127.0.0.1", cloud.port, username=id, password=PASSWORD, tls_context=context)
            clients[id] = await stack.enter_async_context(client)
            await client.publish(*random_status(id), qos=1, retain=True)
        exercising = asyncio.ensure_future(asyncio.to_thread(exercise, hub, len(ids), kills))
        began_s, sent = time.monotonic(), 0
        while not exercising.done():
            await asyncio.sleep(began_s + sent / per_s - time.monotonic())
            id = random.choice(ids)
            await clients[id].publish(*random_alert(f"new-{sent}", id, jpeg), qos=1)
            if random.random() < len(ids) / STATUS_EVERY_S / per_s:
                await clients[id].publish(*random_status(id), qos=1, retain=True)
            sent += 1
        return exercising.result() | {"sent": sent, "sent_per_s": round(sent / (time.monotonic() - began_s), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=2000)
    parser.add_argument("--alerts", type=int, default=100_000)
    parser.add_argument("--per-s", type=float, default=50)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ids, jpeg = [f"gw-{n}" for n in range(options.gateways)], picture()
    with temporary_site() as site:
        cloud, phone = Cloud(site, "--keep-samples", 30), Phone(site)
        logins = Logins(cloud.folder)
        for id in ids:
            logins.add(id, PASSWORD)
        logins.tell_broker()
        fill(cloud.folder / "hub", ids, options.alerts, jpeg)
        hub = cloud.hub(phone.table())
        figures = asyncio.run(run_fleet(cloud, hub, ids, options.per_s, options.kills, jpeg))
        with closing(open_to_read(cloud.folder / "hub")) as db:
            last = f"new-{figures['sent'] - 1}"
            wait_for(lambda: db.execute("SELECT 1 FROM alerts WHERE id = ?", (last,)).fetchall())
            stored = Counter(id for (id,) in db.execute("SELECT id FROM alerts JOIN pictures ON alert = number"))
        figures |= {"lost": options.alerts + figures["sent"] - len(stored), "doubled": stored.total() - len(stored)}
        print(json.dumps(figures | {"picture_bytes": len(jpeg), "notifications": len(phone.messages)}, indent=1))


if __name__ == "__main__":
    main()
