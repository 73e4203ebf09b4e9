"""Unpack Fashion-MNIST's IDX files into class folders, as `offramp train` reads them."""

import gzip
import zipfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
SAMPLE_IMAGES = 500


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--sample", type=click.Path(path_type=Path), help="Also zip the first test images, for the demo.")
def main(source: Path, folder: Path, sample: Path | None) -> None:
    for part, stem in (("train", "train"), ("test", "t10k")):
        images = _idx(source / f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = _idx(source / f"{stem}-labels-idx1-ubyte.gz", 8)
        names = [f"{CLASSES[label]}/{number:05}.png" for number, label in enumerate(labels)]
        for name in CLASSES:
            (folder / part / name).mkdir(parents=True, exist_ok=True)
        for name, image in zip(names, images, strict=True):
            Image.fromarray(image).save(folder / part / name)
    if sample:
        with zipfile.ZipFile(sample, "w") as archive:
            for name in names[:SAMPLE_IMAGES]:
                archive.writestr(zipfile.ZipInfo(name), (folder / "test" / name).read_bytes())


def _idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


if __name__ == "__main__":
    main()
