"""Camera frames through Mosquitto: Offramp against a plain script, with the same model and the same frames.

Usage: python -m bench.frames PHOTOS SMALL.bundle [--size 640x480 --size 1920x1080]

The plain script is paho, Pillow and ONNX Runtime, one frame at a time. With `--accuracy`, PHOTOS needs labels, and
Offramp's decoding is compared with that script's, which gives torchvision's pixels.
"""

import io
import json
import multiprocessing
import queue
import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import paho.mqtt.client as mqtt
import psutil
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image, ImageOps

from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Tensor
from gateway.model.bundle import open_bundle
from gateway.model.ladder import log, softmax
from gateway.model.runner import Runner
from gateway.settings.runtime import RuntimeSettings, cores
from offramp.calibration.scoring import label_indices
from offramp.kinds.image.data import read_images
from rig.site import temporary_site

IN_FLIGHT = 8
PACED_FRAMES, PACED_RATE = 45, 15
PATIENCE_S = 60
PIPELINE = """
[pipelines.camera]
topics = ["frames"]
bundle = {bundle}
offload = false
"""


def plain_pixels(data: bytes, spec: ImageInput) -> Tensor:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    wide, high = (int(spec.width / spec.crop_share) * side // min(image.size) for side in image.size)
    left, top = round((wide - spec.width) / 2), round((high - spec.height) / 2)
    pixels = np.asarray(image.resize((wide, high), Image.Resampling.BICUBIC))
    return pixels[top : top + spec.height, left : left + spec.width]


def connected(port: int, topic: str) -> mqtt.Client:
    client = mqtt.Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
    client.subscribe(topic, qos=1)
    return client


def plain_script(port: int, bundle: Path) -> None:
    runner = Runner(open_bundle(bundle), RuntimeSettings(model_threads=cores()))

    def answer(client: mqtt.Client, _: object, message: mqtt.MQTTMessage) -> None:
        assert isinstance(runner.input, ImageInput)
        logits, _ = runner.run(0, plain_pixels(bytes(message.payload), runner.input)[None])
        client.publish("offramp/gateway/plain/result/camera", json.dumps({"class": int(logits.argmax())}), qos=1)

    client = connected(port, "frames")
    client.on_message = answer
    client.loop_forever()


@contextmanager
def contender(name: str, bundle: Path) -> Iterator[tuple[int, psutil.Process]]:
    """A fresh broker's port, and the process that answers on it."""
    with temporary_site() as site:
        broker = site.broker()
        if name == "offramp":
            gateway = site.gateway(broker, PIPELINE.format(bundle=json.dumps(str(bundle.resolve()))))
            yield broker.port, psutil.Process(gateway.child.pid)
            return
        script = multiprocessing.get_context("spawn").Process(target=plain_script, args=(broker.port, bundle))
        script.start()
        try:
            yield broker.port, psutil.Process(script.pid)
        finally:
            script.terminate()


def measure(name: str, bundle: Path, frames: Sequence[bytes]) -> tuple[float, float, float]:
    """Frames a second, CPU ms a frame at a camera's pace, and MB resident."""
    results: queue.SimpleQueue[None] = queue.SimpleQueue()

    def send(some: Sequence[bytes], in_flight: int, interval_s: float = 0) -> None:
        start_s = time.perf_counter()
        for count, frame in enumerate(some):
            time.sleep(max(0, start_s + count * interval_s - time.perf_counter()))
            client.publish("frames", frame, qos=1)
            if count + 1 >= in_flight:
                results.get(timeout=PATIENCE_S)
        for _ in range(in_flight - 1):
            results.get(timeout=PATIENCE_S)

    with contender(name, bundle) as (port, process):
        client = connected(port, "offramp/gateway/+/result/#")
        client.on_message = lambda *_: results.put(None)
        client.loop_start()
        for _ in range(PATIENCE_S):  # until it has subscribed
            with suppress(queue.Empty):
                client.publish("frames", frames[0], qos=1)
                results.get(timeout=1)
                break
        send(frames[: 2 * IN_FLIGHT], IN_FLIGHT)
        cpu_s = sum(process.cpu_times()[:2])
        send(frames[:PACED_FRAMES], 1, 1 / PACED_RATE)
        cpu_s, start_s = sum(process.cpu_times()[:2]) - cpu_s, time.perf_counter()
        send(frames, IN_FLIGHT)
        rate = len(frames) / (time.perf_counter() - start_s)
        client.disconnect()
        return rate, 1000 * cpu_s / PACED_FRAMES, process.memory_info().rss / 2**20


def camera_frames(photos: Path, width: int, height: int, count: int) -> list[bytes]:
    """Tiled from photos, so that a large frame has a real one's detail."""
    grid = max(1, width // 640)
    size = (width // grid, height // grid)
    tiles = [ImageOps.fit(Image.open(example.file).convert("RGB"), size) for example in read_images(photos)[:50]]
    frames = []
    for first in range(len(tiles)):
        frame, file = Image.new("RGB", (width, height)), io.BytesIO()
        for at in range(grid * grid):
            frame.paste(tiles[(first + at) % len(tiles)], (at % grid * size[0], at // grid * size[1]))
        frame.save(file, "JPEG", quality=75)
        frames.append(file.getvalue())
    return list(islice(cycle(frames), count))


def compare_accuracy(photos: Path, bundle: Path) -> None:
    runner, examples = Runner(open_bundle(bundle)), read_images(photos)
    spec, truth = runner.input, label_indices(examples, runner.manifest.labels)
    assert isinstance(spec, ImageInput) and truth is not None
    plain = np.concatenate([runner.run(0, plain_pixels(example.data(), spec)[None])[0] for example in examples])
    ours = np.concatenate([runner.logits([example.data()])[0] for example in examples])
    for name, logits in (("plain", plain), ("offramp", ours)):
        nll = -log(softmax(logits))[np.arange(len(truth)), truth].mean()
        print(f"{name:8} top-1 {np.mean(logits.argmax(axis=1) == truth):.1%}, NLL {nll:.4f}")
    print(f"the same answer for {np.mean(plain.argmax(axis=1) == ours.argmax(axis=1)):.1%} of {len(truth):,} photos")


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.option("--size", "sizes", multiple=True, default=["640x480", "1280x720", "1920x1080"])
@click.option("--frames", "count", type=click.IntRange(PACED_FRAMES), default=400)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--accuracy", is_flag=True)
def main(photos: Path, bundle: Path, sizes: Sequence[str], count: int, rounds: int, accuracy: bool) -> None:
    if accuracy:
        compare_accuracy(photos, bundle)
        return
    for size in sizes:
        width, height = map(int, size.split("x"))
        frames = camera_frames(photos, width, height, count)
        runs = [{name: measure(name, bundle, frames) for name in ("plain", "offramp")} for _ in range(rounds)]
        for name in runs[0]:
            rate, cpu_ms, rss_mb = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
            print(f"{size:10}{name:8}{rate:5.0f} frames/s {cpu_ms:5.1f} CPU ms a frame at 15/s {rss_mb:4.0f} MB")


if __name__ == "__main__":
    main()
