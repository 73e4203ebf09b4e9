"""The rows of the gateway and the worker, through Mosquitto at QoS 1. Input comes as fast as it can be sent."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench.interfaces.figure import Figure, Row, Stopwatch, duration, tenfold
from bench.interfaces.kinds import Flows, Frames, Kind, Messages, Sensors, renamed
from bench.soak import started
from gateway.model.bundle import Bundle
from gateway.model.runner import Runner
from gateway.mqtt.client import Receiver
from gateway.mqtt.connection import Delivery
from gateway.mqtt.requests import new_token, pack_request, unpack_reply
from gateway.process.lifetime import until
from gateway.process.logs import configure_logs
from rig.site import wait_for

PATIENCE_S = 600
UNCONFIRMED = 200  # of the sender's messages
OPEN_REQUESTS = 64
ROUND_TRIPS = 40
QQVGA, VGA, FULL_HD, UHD = (160, 120), (640, 480), (1920, 1080), (3840, 2160)


def rows(model: Bundle) -> Iterator[Row]:
    yield Row("gateway ready", partial(_ready, model), (1, 10))
    yield Row("offload path", partial(_offload_path, model), (VGA, FULL_HD))
    floods: dict[str, tuple[tuple[Kind, int], tuple[Kind, int]]] = {
        "frames": ((Frames(), 60), (Frames(), 600)),
        "frames, JPEG": ((Frames(QQVGA), 20), (Frames(UHD), 20)),
        "frames, PNG": ((Frames(QQVGA, "PNG"), 8), (Frames(UHD, "PNG"), 8)),
        "frames, base64": ((Frames(QQVGA, "base64"), 20), (Frames(UHD, "base64"), 20)),
        "frames, cameras": ((Frames(), 320), (Frames(cameras=32), 320)),
        "sensors": ((Sensors(), 1000), (Sensors(), 10_000)),
        "sensors, readings": ((Sensors(1, whole=False), 3999), (Sensors(2000, whole=False), 2000)),
        "flows": ((Flows(), 2000), (Flows(), 20_000)),
    }
    yield from (Row(f"gateway {name}", _gateway, sizes) for name, sizes in floods.items())
    for kind, count in ((Frames(), 60), (Sensors(), 2000), (Flows(), 2000)):
        yield Row(f"worker {kind.name}", partial(_worker, kind), tenfold(count))


def pipeline(site: Any, bundle: Bundle, name: str = "model", topic: str = "in/+") -> str:
    bundle.save(site.folder / f"{name}.bundle")
    return f'[pipelines.{name}]\ntopics = "{topic}"\nbundle = "{name}.bundle"\n'


def flood(site: Any, tables: str, messages: Messages, results: int) -> tuple[Any, Figure]:
    """Start a gateway, and time it from the first message to the last result."""
    broker = site.recommended_broker()
    gateway = site.gateway(broker, tables)
    site.probe(broker, "offramp/gateway/gw/status").online()
    return gateway, exchange(broker, gateway, messages, "offramp/gateway/gw/result/+", results)[0]


def exchange(
    broker: Any, daemon: Any, messages: Messages, topic: str, count: int, most_open: int | None = None
) -> tuple[Figure, list[bytes]]:
    """Send the messages, and wait for `count` answers on `topic`."""

    async def run() -> Figure:
        heard = asyncio.Event()

        def receive(deliveries: list[Delivery]) -> None:
            heard.set()
            for delivery in deliveries:
                delivery.ack()
                answers.append(delivery.payload)

        sender = await started(broker, "sender")
        listener = await started(broker, "listener", Receiver([topic], receive))
        stopwatch = Stopwatch(daemon)
        for sent, message in enumerate(messages, 1):
            receipt = sender.publish(*message)
            if sent % UNCONFIRMED == 0:
                await receipt
            while most_open and sent - len(answers) >= most_open:
                heard.clear()
                await asyncio.wait_for(heard.wait(), PATIENCE_S)
        await until(lambda: len(answers) >= count, PATIENCE_S)
        figure = stopwatch.read("")
        await asyncio.gather(sender.stop(), listener.stop())
        return figure

    answers: list[bytes] = []
    configure_logs("error", "text")
    figure = asyncio.run(run())
    assert len(answers) == count, f"{len(answers)} answers of {count}"
    return figure, answers


def _ready(model: Bundle, site: Any, pipelines: int) -> list[Figure]:
    broker, tables = site.broker(), "".join(pipeline(site, model, f"p{n}", f"in/{n}") for n in range(pipelines))
    probe = site.probe(broker)
    stopwatch = Stopwatch(site.gateway(broker, tables))
    probe.online()
    return [stopwatch.read(f"{pipelines} pipeline" + "s" * (pipelines > 1), "limit: 1.5 s")]


def _gateway(site: Any, load: tuple[Kind, int]) -> list[Figure]:
    kind, count = load
    messages = kind.messages(count)
    _, figure = flood(site, pipeline(site, kind.bundle()) + kind.settings, messages, count)
    plain = partial(kind.plain_on_messages, Runner(kind.bundle()), [payload for _, payload in messages])
    return [replace(figure, input=kind.described(count)).against(kind.plain_name, plain)]


def _serving(site: Any, broker: Any, model: Bundle) -> Any:
    renamed(model, "cloud").save(site.folder / "cloud.bundle")
    worker = site.worker(broker, ["cloud.bundle"])
    site.probe(broker, "offramp/worker/w/status").online("w", "worker")
    return worker


def _worker(kind: Kind, site: Any, count: int) -> list[Figure]:
    broker, samples, runner = site.recommended_broker(), kind.samples(count), Runner(kind.bundle())
    requests = [("offramp/cloud/cloud/request/gw", pack_request(new_token(), sample)) for sample in samples]
    worker = _serving(site, broker, kind.bundle())
    figure, replies = exchange(broker, worker, requests, "offramp/gateway/gw/reply", len(requests), OPEN_REQUESTS)
    assert all((reply := unpack_reply(each)) and reply.scores for each in replies)
    figure = replace(figure, input=kind.described(count))
    return [figure.against("decoding and the model", lambda: [runner.logits([sample]) for sample in samples])]


def _offload_path(model: Bundle, site: Any, size: tuple[int, int]) -> list[Figure]:
    """A frame's time to the cloud's answer, less its time to a local one and less the cloud model's own; medians."""
    broker, frame, runner = site.recommended_broker(), Frames(size).frame(0), Runner(model)
    _serving(site, broker, model)
    local, offloading = (pipeline(site, model, name, name) + "threshold = 1.0\n" for name in ("local", "offloading"))
    stopwatch = Stopwatch(site.gateway(broker, f'{local}{offloading}cloud_model = "cloud"'))
    site.probe(broker, "offramp/gateway/gw/status").online()
    probe = site.probe(broker, "offramp/gateway/gw/result/+")

    def answer_s(topic: str, mark: bytes) -> float:
        probe.messages.clear()
        sent_s = time.monotonic()
        probe.send(topic, frame)
        return float(wait_for(lambda: [each for each in probe.messages if mark in each.payload])[0].timestamp - sent_s)

    def own_s() -> float:
        began_s = time.monotonic()
        runner.logits([frame])
        return time.monotonic() - began_s

    trips = [(answer_s("offloading", b'"cloud"'), answer_s("local", b'"edge"'), own_s()) for _ in range(ROUND_TRIPS)]
    cloud_s, local_s, model_s = map(statistics.median, zip(*trips, strict=True))
    figure = stopwatch.read(f"{size[0]}x{size[1]}", f"limit: 5 ms over the model's {duration(model_s)}")
    return [replace(figure, time_s=cloud_s - local_s - model_s, cpu_s=None)]
