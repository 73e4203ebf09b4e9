"""For each kind of input: a tiny model, generated DATA and messages, and what a plain script does with them."""

import base64
import csv
import io
import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import dpkt
import msgspec
import numpy as np
from PIL import Image, ImageChops

from bench.frames import plain_pixels
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import Bundle
from gateway.model.manifest import LocalRung
from gateway.model.runner import Runner
from offramp.kinds import read_data
from rig.models import COLOURS, colour_bundle, meter_bundle
from rig.packets import CAMERA, CLOUD, PLUG, capture, connection, port_bundle
from rig.pictures import saved, scene
from rig.recordings import PITCHES_HZ, recording

WINDOW = 32
CHANNELS = ("acc_x", "acc_y", "acc_z")
FILES = 10  # of recordings, and of each device's captures
FLOWS_IN_A_MESSAGE = 100

Messages = list[tuple[str, bytes]]  # with their topics


def renamed(bundle: Bundle, name: str) -> Bundle:
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, name=name))


class Kind(ABC):
    name: str
    unit: str
    plain_name: str
    train_options: tuple[str, ...]
    settings = ""  # of its pipeline

    def described(self, count: int) -> str:
        return f"{count:,} {self.unit}"

    @abstractmethod
    def bundle(self) -> Bundle: ...

    @abstractmethod
    def write_data(self, folder: Path, count: int) -> None:
        """DATA with about this many samples."""

    @abstractmethod
    def messages(self, count: int) -> Messages:
        """They hold exactly this many samples."""

    @abstractmethod
    def plain_on_messages(self, runner: Runner, payloads: Sequence[bytes]) -> None: ...

    def plain_on_data(self, runner: Runner, folder: Path) -> None:
        self.plain_on_messages(runner, [file.read_bytes() for file in folder.glob("*/*")])

    def samples(self, count: int) -> list[bytes]:
        """As a gateway would send them to a worker."""
        folder = data_folder(self, count)
        return [example.data() for example in read_data(folder, self.bundle().manifest.input)]


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def scratch_folder() -> Path:
    """A new one, which lasts until the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=_scratch().name))


@cache
def data_folder(kind: Kind, count: int) -> Path:
    folder = scratch_folder()
    kind.write_data(folder, count)
    return folder


@cache
def _grain(size: tuple[int, int]) -> Image.Image:
    """A sensor's noise, without which a frame is far smaller and quicker to decode than a real one."""
    return Image.fromarray(np.random.default_rng(0).integers(0, 24, size[::-1], np.uint8)).convert("RGB")


@dataclass(frozen=True)
class Frames(Kind):
    size: tuple[int, int] = (640, 480)
    format: str = "JPEG"  # or PNG, or base64 for a JPEG inside JSON
    cameras: int = 1

    name = unit = "frames"
    plain_name = "Pillow and the model"
    train_options = ("--input=image", "--network=tiny", "--size=32")

    def described(self, count: int) -> str:
        return f"{count:,} of {self.size[0]}x{self.size[1]}" + f", {self.cameras} cameras" * (self.cameras > 1)

    def bundle(self) -> Bundle:
        bundle: Bundle = colour_bundle(side=224)
        return bundle

    def frame(self, seed: int) -> bytes:
        tinted = Image.blend(scene(64, 48, seed), Image.new("RGB", (64, 48), COLOURS[seed % 3]), seed % 10 / 40)
        picture = ImageChops.add(tinted.resize(self.size, Image.Resampling.BILINEAR), _grain(self.size))
        data: bytes = saved(picture, "PNG", compress_level=1) if self.format == "PNG" else saved(picture, quality=75)
        return json.dumps({"image": base64.b64encode(data).decode()}).encode() if self.format == "base64" else data

    def write_data(self, folder: Path, count: int) -> None:
        for n in range(count):
            (folder / COLOURS[n % 3]).mkdir(exist_ok=True)
            (folder / COLOURS[n % 3] / f"{n}.jpg").write_bytes(self.frame(n))

    def messages(self, count: int) -> Messages:
        frame = self.frame(0)
        return [(f"in/{n % self.cameras}", frame) for n in range(count)]

    def plain_on_messages(self, runner: Runner, payloads: Sequence[bytes]) -> None:
        assert isinstance(runner.input, ImageInput)
        for payload in payloads:
            data = base64.b64decode(json.loads(payload)["image"]) if self.format == "base64" else payload
            runner.run(0, plain_pixels(data, runner.input)[None])


@dataclass(frozen=True)
class Sensors(Kind):
    sensors: int = 1
    whole: bool = True  # a message is a window, and not one reading

    name, unit = "sensors", "windows"
    plain_name = "parsing and the model"
    train_options = ("--input=sensor", f"--window={WINDOW}")
    settings = "gap_s = 600"  # a flood keeps no pace

    def described(self, count: int) -> str:
        if self.whole:
            return super().described(count)
        return f"{(count + self.sensors) * WINDOW // 2:,} readings" + f", {self.sensors:,} sensors" * (self.sensors > 1)

    def bundle(self) -> Bundle:
        meter: Bundle = meter_bundle(window=WINDOW)
        rungs = (LocalRung(input=SensorInput(CHANNELS, WINDOW)),)
        return replace(meter, manifest=msgspec.structs.replace(meter.manifest, labels=tuple(PITCHES_HZ), rungs=rungs))

    def write_data(self, folder: Path, count: int) -> None:
        rows = count * WINDOW // 2 // FILES // len(PITCHES_HZ)  # windows overlap by half
        for n in range(FILES):
            recording(folder / f"{n}.csv", n, rows, group=n)

    def messages(self, count: int) -> Messages:
        rows = np.random.default_rng(0).normal(size=(WINDOW, len(CHANNELS))).round(4).tolist()
        if self.whole:
            return [("in/0", json.dumps(rows).encode())] * count
        readings = [json.dumps(dict(zip(CHANNELS, row, strict=True))).encode() for row in rows]
        each = (count // self.sensors + 1) * WINDOW // 2
        return [(f"in/{sensor}", readings[n % WINDOW]) for n in range(each) for sensor in range(self.sensors)]

    def plain_on_messages(self, runner: Runner, payloads: Sequence[bytes]) -> None:
        if not self.whole:
            self._windows(runner, [list(json.loads(payload).values()) for payload in payloads])
            return
        for payload in payloads:
            runner.run(0, np.array(json.loads(payload), np.float32).T[None])

    def plain_on_data(self, runner: Runner, folder: Path) -> None:
        for file in folder.iterdir():
            rows = csv.DictReader(file.read_text().splitlines())
            self._windows(runner, [[float(row[name]) for name in CHANNELS] for row in rows])

    def _windows(self, runner: Runner, rows: Sequence[list[float]]) -> None:
        for first in range(0, len(rows) - WINDOW + 1, WINDOW // 2):
            runner.run(0, np.array(rows[first : first + WINDOW], np.float32).T[None])


@dataclass(frozen=True)
class Flows(Kind):
    name = unit = "flows"
    plain_name = "dpkt, parsing only"
    train_options = ("--input=flow",)

    def bundle(self) -> Bundle:
        bundle: Bundle = port_bundle()
        return bundle

    def _capture(self, label: str, first: int, count: int) -> bytes:
        device, port = {"plug": (PLUG, 443), "camera": (CAMERA, 554)}[label]
        frames, own_port = connection(device, CLOUD, (40000, port), label.encode() * 20), (40000).to_bytes(2, "big")
        ports = ((10_000 + n).to_bytes(2, "big") for n in range(first, first + count))
        data: bytes = capture([each.replace(own_port, port) for port in ports for each in frames], start_s=first)
        return data

    def write_data(self, folder: Path, count: int) -> None:
        (folder / "devices.csv").write_text(f"label,mac\nplug,{PLUG.mac}\ncamera,{CAMERA.mac}\n")
        each = count // FILES // 2
        for label in ("plug", "camera"):
            (folder / label).mkdir()
            for n in range(FILES):
                (folder / label / f"{n}.pcap").write_bytes(self._capture(label, n * each, each))

    def messages(self, count: int) -> Messages:
        firsts = range(0, count, FLOWS_IN_A_MESSAGE)
        return [*(("in/0", self._capture("plug", first, FLOWS_IN_A_MESSAGE)) for first in firsts), ("in/0", b"")]

    def plain_on_messages(self, runner: Runner, payloads: Sequence[bytes]) -> None:
        for payload in filter(None, payloads):
            for _, frame in dpkt.pcap.Reader(io.BytesIO(payload)):
                dpkt.ethernet.Ethernet(frame)
