"""A gateway's peak memory while four lanes and four encoders handle the largest frames of each format.

The frames are kept in FOLDER, since making them takes minutes. WORDS choose those whose names hold one of them.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import ExifTags, Image

from rig.large_frames import peak_mb_with
from rig.site import temporary_site

PROGRESSIVE = {"progressive": True, "quality": 90}
# The size, the mode, the share of the rows that are noise (which brings a file near its limit), and Pillow's options.
FRAMES: dict[str, tuple[tuple[int, int], str, float, dict[str, Any]]] = {
    "4k.png": ((3840, 2160), "RGB", 0.1, {"compress_level": 1}),
    "9mp.png": ((3000, 3000), "RGBA", 0.85, {"compress_level": 1}),
    "24mp.png": ((6000, 4000), "RGB", 0.42, {"compress_level": 1}),
    "64mp.png": ((8000, 8000), "RGBA", 0.11, {"compress_level": 1}),
    "52mp-16-bit.png": ((8000, 6500), "I;16", 0.28, {"compress_level": 1}),
    "64mp.jpg": ((8000, 8000), "RGB", 0.35, {"quality": 95}),
    "64mp-cmyk.jpg": ((8000, 8000), "CMYK", 0.09, {"quality": 95}),
    "40mp-progressive.jpg": ((8000, 5000), "RGB", 0.46, PROGRESSIVE),
    "20mp-progressive-444.jpg": ((5000, 4000), "RGB", 0.44, PROGRESSIVE | {"subsampling": 0}),
    "9mp.webp": ((4096, 2160), "RGB", 0.1, {"method": 0}),
    "9mp-lossless.webp": ((4096, 2160), "RGBA", 0.21, {"lossless": True, "method": 0, "quality": 0}),
    "13mp.webp": ((4160, 3120), "RGBA", 0.1, {"method": 0}),
    "13mp-lossless.webp": ((4160, 3120), "RGBA", 0.145, {"lossless": True, "method": 0, "quality": 0}),
    "13mp.avif": ((4160, 3120), "RGBA", 0.1, {"speed": 10, "subsampling": "4:4:4"}),
    "4k.tiff": ((3840, 2250), "RGBA", 0.85, {"compression": "tiff_adobe_deflate", "strip_size": 2**30}),
    "64mp.gif": ((8000, 8000), "L", 0.33, {}),
    "10mp.bmp": ((4000, 2600), "RGB", 0.1, {}),
}


def make(path: Path) -> None:
    (width, height), mode, noisy_share, options = FRAMES[path.name]
    image, rows = Image.new(mode, (width, height), "grey" if mode != "I;16" else 2**15), int(height * noisy_share)
    image.paste(Image.frombytes(mode, (width, rows), np.random.default_rng(0).bytes(4 * width * rows)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(path, exif=exif, **options)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("words", nargs=-1)
def main(folder: Path, words: tuple[str, ...]) -> None:
    folder.mkdir(exist_ok=True)
    click.echo("| frame | file, MB | peak MB | with a region |\n" + "| --- " * 4 + "|")
    for path in (folder / name for name in FRAMES if not words or any(word in name for word in words)):
        if not path.exists():
            make(path)
        cells = [path.name, f"{path.stat().st_size / 1e6:.1f}"]
        for settings in ("", "region = [0.01, 0.01, 1, 1]"):
            with temporary_site() as site:
                cells.append(f"{peak_mb_with(site, [path.read_bytes()] * 6, settings):.0f}")
        click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
