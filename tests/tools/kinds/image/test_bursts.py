from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from offramp.data.example import Example
from offramp.kinds.image.bursts import bursts
from offramp.train.split import hold_out


def scenes(count, seed=0):
    """Frames of broad blotches, as unlike each other as photos are."""
    return np.random.default_rng(seed).integers(30, 220, (count, 8, 8, 3)).repeat(4, 1).repeat(4, 2)


def named(names):
    return [Example(Path(name), "ab"[at % 2]) for at, name in enumerate(names)]


def test_near_duplicates_share_a_group_whatever_their_names():
    random = np.random.default_rng(1)
    copies = [np.roll(scenes(60), shift, 2) + light for shift, light in ((0, 0), (1, 15), (0, -20))]
    frames = (np.concatenate(copies) + random.integers(-8, 8, (180, 32, 32, 3))).astype(np.uint8)
    groups = bursts(named(f"{at}.png" for at in range(180)), frames)
    assert groups[:60] == groups[60:120] == groups[120:]
    assert len(set(groups)) == 60


def test_a_fixed_camera_is_not_one_great_burst():
    frames = scenes(1) + np.random.default_rng(1).integers(-3, 3, (200, 32, 32, 3))
    frames[::2, :8, :8] = 255
    examples = named(f"{at}.png" for at in range(200))
    held = hold_out(bursts(examples, frames.astype(np.uint8)), np.arange(200) % 2, np.zeros(200, bool), 0.2)
    assert 20 <= held.sum() <= 70


@pytest.mark.parametrize(
    "pattern", ["door-17000{:03}0{}.123-abc.png", "IMG_20260105_0{:03}0{}.png", "2026-01-05T0{:03}0{}.png"]
)
def test_frames_named_seconds_apart_share_a_group(pattern):
    names = [pattern.format(minute, second) for minute in range(20) for second in range(3)]
    groups = bursts(named(names), scenes(60).astype(np.uint8))
    assert groups[::3] == groups[1::3] == groups[2::3]
    assert len(set(groups)) == 20


def test_frames_taken_seconds_apart_share_a_group_unless_data_says_otherwise(tmp_path):
    for at in range(40):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:01:05 08:{at // 2:02}:0{at % 2}"
        Image.new("RGB", (8, 8)).save(tmp_path / f"{at}.jpg", exif=exif)
    examples = named(tmp_path / f"{at}.jpg" for at in range(40))
    examples[-1] = Example(examples[-1].file, "b", group="north")
    groups = bursts(examples, scenes(40).astype(np.uint8))
    assert groups[:38:2] == groups[1:38:2]
    assert (len(set(groups)), groups[-1]) == (21, "north")
