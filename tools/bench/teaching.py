"""Taught bundles, with the real models: accuracy from examples, unfamiliar pictures, the worker's speed and memory."""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import psutil

from cloud_worker.models import Model
from gateway.model.bundle import open_bundle
from gateway.model.condensed import unpack
from gateway.model.matrix import unit_rows
from gateway.mqtt.requests import new_token, pack_request
from gateway.settings.runtime import RuntimeSettings, cores
from offramp.commands.teach import CLOUD_MODEL
from offramp.data.example import Example
from offramp.kinds.image.data import read_images
from rig.pictures import saved, scene
from rig.site import offramp, temporary_site, wait_for

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
WORDS = ("person", "vehicle", "animal", "bicycle", "boat")


@click.group(help=__doc__)
def main() -> None: ...


def run(*words: object) -> str:
    done = offramp(*words)
    if done.returncode:
        raise click.ClickException(done.stderr)
    return str(done.stdout)


def copied(examples: Sequence[Example], folder: Path) -> Path:
    for example in examples:
        (folder / str(example.label)).mkdir(parents=True, exist_ok=True)
        shutil.copy(example.file, folder / str(example.label))
    return folder


@main.command()
@click.argument("data", type=FOLDER)
@click.option("--each", default=20, help="Examples of each class.")
@click.option("--run", "run_length", default=10, help="So many pictures in a row are all examples or all tests.")
@click.option("--test-every", default=3, help="Every Nth run is for testing.")
@click.option("--offset", default=0, help="The first run that is for testing.")
@click.option("--seed", "seeds", multiple=True, type=int, default=[0])
@click.option("--other", "others", multiple=True, type=FOLDER, help="Pictures from another source.")
def examples(
    data: Path, each: int, run_length: int, test_every: int, offset: int, seeds: Sequence[int], others: Sequence[Path]
) -> None:
    """Teach from a draw of DATA's pictures, and evaluate on runs that no example came from."""
    found = read_images(data)
    tests = [example for at, example in enumerate(found) if at // run_length % test_every == offset]
    pool = [example for at, example in enumerate(found) if at // run_length % test_every != offset]
    for seed in seeds:
        drawn = [pool[at] for at in np.random.default_rng(seed).permutation(len(pool))]
        chosen = [e for label in {e.label for e in pool} for e in [e for e in drawn if e.label == label][:each]]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            bundle, cloud = folder / "x.bundle", folder / "x-cloud.bundle"
            print(run("teach", "--examples", copied(chosen, folder / "examples"), "-o", bundle))
            print(run("evaluate", bundle, copied(tests, folder / "tests"), "--cloud", cloud))
            for other in others:
                files = [example.file for example in read_images(other)]
                lines = run("classify", bundle, *files[:: 1 + len(files) // 200]).splitlines()
                unfamiliar = sum(json.loads(line).get("unfamiliar", False) for line in lines)
                print(f"{other.name}: {unfamiliar} of {len(lines)} unfamiliar", flush=True)


@main.command()
@click.argument("cloud", type=click.Path(exists=True, path_type=Path))
@click.argument("pictures", type=FOLDER)
@click.option("--count", default=64)
def speed(cloud: Path, pictures: Path, count: int) -> None:
    """A real worker, through a broker, against transformers at its best batch size on the same cores."""
    files = [example.file for example in read_images(pictures)]
    files = files[:: max(1, len(files) // count)][:count]
    topic = f"offramp/cloud/{open_bundle(cloud).manifest.name}/request/bench"
    with temporary_site() as site:
        broker = site.broker()
        probe = site.probe(broker)
        worker = psutil.Process(site.worker(broker, [cloud.resolve()]).child.pid)
        probe.online("w", "worker")
        began_s, cpu_s = time.perf_counter(), sum(worker.cpu_times()[:2])
        for at, file in enumerate(files):  # eight at a time, as a gateway keeps a few requests open
            probe.send(topic, pack_request(new_token(), file.read_bytes()))
            wait_for(lambda at=at: len(probe.on("offramp/gateway/bench/reply")) > at - 8)
        wait_for(lambda: len(probe.on("offramp/gateway/bench/reply")) == len(files))
        ours = len(files) / (time.perf_counter() - began_s)
        our_ms = 1000 * (sum(worker.cpu_times()[:2]) - cpu_s) / len(files)
    source, rates, their_ms = Source(), [], []
    for batch in (1, 8):
        source.embed(files[:batch], batch)
        began_s, cpu_s = time.perf_counter(), time.process_time()
        source.embed(files[: count // 2], batch)
        rates.append(count // 2 / (time.perf_counter() - began_s))
        their_ms.append(1000 * (time.process_time() - cpu_s) / (count // 2))
    print(f"CPU time for each: the worker {our_ms:.0f} ms, transformers {min(their_ms):.0f} ms")
    print(
        f"On {cores()} cores: the worker {ours:.1f} a second, transformers {max(rates):.1f}: {ours / max(rates):.2f}x"
    )


@main.command()
@click.argument("cloud", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=FOLDER)
@click.option("--every", default=1, help="Use every Nth picture.")
def fidelity(cloud: Path, data: Path, every: int) -> None:
    """The accuracy of a worker's bundle from words, and of the same phrases on the source model's embeddings."""
    bundle, found = open_bundle(cloud), read_images(data)[::every]
    assert bundle.head is not None
    labels, worker = bundle.manifest.labels, Model(bundle, RuntimeSettings())
    replies = (worker.answer([b""], [example.data()])[0] for example in found)
    ours = np.array([unpack(reply.scores, len(labels)).argmax() for reply in replies])
    theirs = bundle.head.logits([Source().embed([example.file for example in found], 8)]).argmax(axis=1)
    truth = [labels.index(example.label) if example.label in labels else -1 for example in found]
    print(f"{len(found)} pictures: the worker {(ours == truth).mean():.1%}, the source {(theirs == truth).mean():.1%}")
    print(f"They give the same answer on {(ours == theirs).mean():.1%}.")


@main.command()
def memory() -> None:
    """Resident memory with one bundle, and with many that have the same network and other words."""
    with temporary_site() as site:
        broker = site.broker()
        probe = site.probe(broker)
        for word in WORDS:
            run("teach", word, "-o", site.folder / f"{word}.bundle")
        for count in (1, 5):
            worker = site.worker(broker, [f"{word}-cloud.bundle" for word in WORDS[:count]], f"w{count}")
            probe.online(f"w{count}", "worker")
            print(f"A worker with {count}: {psutil.Process(worker.child.pid).memory_info().rss / 1e6:.0f} MB")
        for count in (1, 50):
            table = '[pipelines.p{0}]\ntopics = "in/{1}"\nbundle = "{2}.bundle"\noffload = false\n'
            tables = "".join(table.format(at, count, WORDS[at % 5]) for at in range(count))
            gateway = site.gateway(broker, tables, id := f"g{count}")
            probe.online(id)
            for _ in range(4):
                probe.send(f"in/{count}", saved(scene()))
            wait_for(lambda id=id, count=count: len(probe.results(gateway=id)) == 4 * count)
            print(f"A gateway with {count}: {psutil.Process(gateway.child.pid).memory_info().rss / 1e6:.0f} MB")


class Source:
    """The cloud model in its own library."""

    def __init__(self) -> None:
        from transformers import AutoImageProcessor, AutoModel

        self._model = AutoModel.from_pretrained(CLOUD_MODEL).eval()
        self._processor = AutoImageProcessor.from_pretrained(CLOUD_MODEL)

    def embed(self, files: Sequence[Path], batch: int) -> np.ndarray:
        import torch
        from PIL import Image

        rows = []
        for start in range(0, len(files), batch):
            images = [Image.open(file).convert("RGB") for file in files[start : start + batch]]
            with torch.inference_mode():
                rows.append(
                    self._model.get_image_features(**self._processor(images, return_tensors="pt")).pooler_output
                )
        return unit_rows(torch.cat(rows).numpy())


if __name__ == "__main__":
    main()
