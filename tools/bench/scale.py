"""Many gateways, each with a backlog, reconnect at one instant to two workers.

The gateways are the real daemon, all in this process. The workers are real processes, whose tiny model is made to take
`--model-ms` for each sample, as a large one would, without taking the gateways' CPU.
"""

import argparse
import asyncio
import json
import resource
import time
from collections import Counter
from typing import Any

import psutil

from bench.soak import started
from gateway.daemon import Gateway
from gateway.model.decision import Completion, Decision, Listener
from gateway.process.lifetime import until
from gateway.process.logs import configure_logs
from gateway.settings.daemon import GatewaySettings
from gateway.settings.load import load_settings
from rig.models import DOOR, GREY, save_door_bundles
from rig.site import patched, slow_worker, temporary_site

PATIENCE_S = 900


def make_gateway(site: Any, id: str, local: Any, cloud: Any) -> Gateway:
    config = site.folder / f"{id}.toml"
    config.write_text(
        f'id = "{id}"\nstate_dir = "state-{id}"\n[log]\nlevel = "error"\n[runtime]\nlanes = 1\n'
        f'[broker]\nurl = "{local.url}"\n[uplink]\nurl = "{cloud.url}"\n{DOOR.replace("+", id)}'
    )
    return Gateway(load_settings(config, GatewaySettings), config)


def cpu_s(*processes: Any) -> float:
    return float(sum(sum(psutil.Process(each.child.pid).cpu_times()[:2]) for each in processes))


async def storm(site: Any, count: int, backlog: int, model_ms: float, default_broker: bool) -> dict[str, Any]:
    save_door_bundles(site.folder)
    local, cloud = site.recommended_broker(), site.broker() if default_broker else site.recommended_broker()
    launcher = patched(slow_worker(model_ms / 1000))
    workers = [site.worker(cloud, ["large.bundle"], f"w{n}", "[runtime]\nlanes = 1", launcher) for n in range(2)]
    probe = site.probe(cloud, "offramp/worker/+/status")
    await until(lambda: len(probe.messages) >= len(workers), PATIENCE_S)
    idle_bytes = psutil.Process(cloud.child.pid).memory_info().rss

    outcomes: Counter[str] = Counter()
    finished_s: dict[str | None, float] = {}

    class Finals(Listener):
        def on_decision(self, decision: Decision | Completion) -> None:
            if decision.result.final:
                outcomes[decision.result.reason or decision.result.decided_by] += 1
                finished_s[decision.result.gateway] = time.monotonic()

        def on_completion(self, completion: Completion) -> None:
            self.on_decision(completion)

    gateways = [make_gateway(site, f"gw-{n}", local, cloud) for n in range(count)]
    for gateway in gateways:
        gateway.results.listeners.append(Finals())
        await gateway.start()
    await until(lambda: all(g.uplink.connected and not g.observer.missing_connections() for g in gateways), PATIENCE_S)
    connected_bytes = psutil.Process(cloud.child.pid).memory_info().rss
    await asyncio.gather(*(gateway.uplink.stop() for gateway in gateways))
    sender = await started(local, "sender")
    await asyncio.gather(*(sender.publish(f"cameras/gw-{n}/frame", GREY) for n in list(range(count)) * backlog))
    await until(lambda: all(len(gateway.dispatcher.outbox.rows) == backlog for gateway in gateways), PATIENCE_S)

    began_s, before_s, samples = time.monotonic(), (cpu_s(cloud), cpu_s(*workers)), count * backlog
    for gateway in gateways:
        gateway.uplink.start()
    await until(lambda: outcomes.total() >= samples, PATIENCE_S)
    drained_s, broker_s, worker_s = time.monotonic() - began_s, cpu_s(cloud), cpu_s(*workers)
    await asyncio.sleep(1.5)  # for the workers' last status
    statuses = [probe.status(f"w{n}", "worker") for n in range(len(workers))]
    return {
        "samples": samples,
        "outcomes": dict(outcomes),
        "drained_s": round(drained_s, 1),
        "the_workers_need_s": samples * model_ms / 1000 / len(workers),
        "first_gateway_done_s": round(min(finished_s.values()) - began_s, 1),
        "answered": [status["answered"] for status in statuses],
        "turned_away": sum(status["turned_away"] for status in statuses),
        "worker_MB": [round(psutil.Process(each.child.pid).memory_info().rss / 1e6) for each in workers],
        "worker_cpu_ms_a_sample": round(1000 * (worker_s - before_s[1]) / samples, 3),
        "broker_cpu_ms_a_sample": round(1000 * (broker_s - before_s[0]) / samples, 3),
        "broker_kB_a_gateway": round((connected_bytes - idle_bytes) / 1000 / count, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=200)
    parser.add_argument("--backlog", type=int, default=50, help="samples in each outbox")
    parser.add_argument("--model-ms", type=float, default=10)
    parser.add_argument("--default-broker", action="store_true", help="Mosquitto's own settings, in the cloud")
    arguments = parser.parse_args()
    configure_logs("error", "text")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with temporary_site() as site:
        work = storm(site, arguments.gateways, arguments.backlog, arguments.model_ms, arguments.default_broker)
        print(json.dumps(asyncio.run(work), indent=1))


if __name__ == "__main__":
    main()
