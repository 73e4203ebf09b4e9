"""Send a gateway a million samples, and watch its memory, file handles, threads and state folder."""

import argparse
import asyncio
from itertools import cycle
from typing import Any

import psutil

from gateway.mqtt.client import MAX_MESSAGE_BYTES, Client, Receiver
from gateway.mqtt.connection import Delivery, Identity
from gateway.process.alarms import Alarms
from gateway.process.lifetime import until
from gateway.process.logs import configure_logs
from gateway.settings.broker import BrokerSettings
from rig.models import DOOR, GREY, METER, frame, meter_bundle, save_door_bundles
from rig.site import temporary_site

SURE, UNSURE = b'{"x": 1, "y": 0, "z": 0}', b'{"x": 1, "y": 1, "z": 1}'
# Of each hundred: ten frames and ninety readings, of which five go to the cloud and two are refused.
MIX = [
    *[("cameras/{}/frame", payload) for payload in [frame("red")] * 7 + [GREY] * 2 + [b"no frame"]],
    *[("meters/{}", payload) for payload in [SURE] * 86 + [UNSURE] * 3 + [b'{"x": 1, "y": "?", "z": 0}']],
]
DEVICES = 997
UNANSWERED = 1000
CUT_EVERY = 25_000  # samples, so that reconnecting would show a leak too
LOOKS = 10


async def started(broker: Any, client_id: str, receiver: Receiver | None = None) -> Client:
    """The gateway's own client, which costs a load generator far less than paho's threads."""
    settings = BrokerSettings(url=broker.url, max_packet_bytes=MAX_MESSAGE_BYTES)
    client = Client(client_id, settings, Identity(client_id), Alarms(), receiver)
    client.start()
    await until(lambda: client.connected, 30)
    return client


class Finals:
    def __init__(self) -> None:
        self.count = 0

    def receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            delivery.ack()
            self.count += b'"final":false' not in delivery.payload


async def soak(site: Any, samples: int) -> None:
    save_door_bundles(site.folder)
    for name in ("meter", "large-meter"):
        meter_bundle(name).save(site.folder / f"{name}.bundle")
    broker = site.recommended_broker()
    uplink = site.link(broker)
    worker = site.worker(broker, ["large.bundle", "large-meter.bundle"])
    gateway = site.gateway(broker, f'[uplink]\nurl = "{uplink.url}"\n{DOOR}{METER}')
    await asyncio.to_thread(site.probe(broker, "offramp/gateway/gw/status").online)
    sender = await started(broker, "sender")
    finals = Finals()
    outcomes = ["offramp/gateway/gw/result/+", "offramp/gateway/gw/error/+"]
    await started(broker, "listener", Receiver(outcomes, finals.receive))
    print("samples finals  gateway_MB handles threads  worker_MB handles  state_MB")
    for sent, (topic, payload) in zip(range(1, samples + 1), cycle(MIX), strict=False):
        sender.publish(topic.format(sent % DEVICES), payload)
        look = sent % (samples // LOOKS) == 0
        if sent % 100 == 0 or look:
            await until(lambda: finals.count >= sent - (0 if look else UNANSWERED), 120)  # noqa: B023
        if look:
            ours, its = psutil.Process(gateway.child.pid), psutil.Process(worker.child.pid)
            state_bytes = sum(path.stat().st_size for path in (site.folder / "state-gw").rglob("*") if path.is_file())
            print(
                f"{sent:7} {finals.count:7} {ours.memory_info().rss / 1e6:10.1f} {ours.num_fds():7}",
                f"{ours.num_threads():7} {its.memory_info().rss / 1e6:10.1f} {its.num_fds():7}",
                f"{state_bytes / 1e6:9.2f}",
                flush=True,
            )
        if sent % CUT_EVERY == CUT_EVERY // 2:
            uplink.cut()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    configure_logs("error", "text")
    with temporary_site() as site:
        asyncio.run(soak(site, parser.parse_args().samples))


if __name__ == "__main__":
    main()
