"""Make class folders for timing `offramp train`, from ImageNet photos with a labels.csv of class indices.

The classes are broad and unbalanced. Four photos in five go to train/, each as a burst of slightly different frames;
the rest go to test/ as they are.
"""

import shutil
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageEnhance

from offramp.kinds.image.data import read_images

BURST = 5
SHAKE = 0.05  # the most that a frame loses from each edge
CLASSES = {
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "dog": range(151, 269),
    "other animal": range(398),
    "thing": range(398, 924),
    "food or nature": range(924, 1000),
}


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(photos: Path, folder: Path) -> None:
    random = np.random.default_rng(0)
    for number, example in enumerate(read_images(photos)):
        label = next(name for name, indices in CLASSES.items() if int(example.label or "") in indices)
        place = folder / ("train" if number % 5 else "test") / label
        place.mkdir(parents=True, exist_ok=True)
        if not number % 5:
            shutil.copyfile(example.file, place / example.file.name)
            continue
        photo = Image.open(example.file).convert("RGB")
        for _ in range(BURST):
            left, top, right, bottom = random.uniform(0, SHAKE, 4) * np.tile(photo.size, 2)
            frame = photo.crop((left, top, photo.width - right, photo.height - bottom))
            frame = ImageEnhance.Brightness(frame).enhance(random.uniform(0.9, 1.1))
            frame.save(place / f"{number:04}x{random.bytes(3).hex()}.jpg", quality=85)


if __name__ == "__main__":
    main()
