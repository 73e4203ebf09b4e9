"""The largest frames give the right pixels, within a bound on memory that all threads share."""

import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from gateway.errors import BrokenInput
from gateway.inputs.image import png
from gateway.inputs.image.spec import ImageInput
from gateway.process.memory import SHARED_BYTES, reserved
from rig.large_frames import peak_mb_with
from rig.pictures import gap, opened, saved, scene

SPEC = ImageInput(64, 64)


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def raw_png(width, height, depth, colour_type, rows=b"", interlaced=False):
    header = png.chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))
    stream = zlib.compress(rows)
    body = b"".join(png.chunk(b"IDAT", stream[at : at + 100]) for at in range(0, len(stream), 100))
    return b"\x89PNG\r\n\x1a\n" + header + body + png.chunk(b"IEND", b"")


def test_a_gateway_stays_under_410_mb_with_several_large_frames_at_once(site):
    large, uhd = Image.new("RGB", (6000, 4000), "grey"), Image.new("RGB", (3840, 2160), "grey")
    frames = [saved(large, "PNG", compress_level=1, exif=turned(6)), saved(large, progressive=True)]
    frames += [saved(uhd, "WEBP", method=0), saved(uhd, "PNG", compress_level=1)]
    assert peak_mb_with(site, frames * 2, "region = [0.01, 0, 1, 1]") < 410


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_a_png_read_in_bands_has_the_pixels_of_the_whole(depth, colour_type, channels):
    rows = np.random.default_rng(0).integers(0, 256, (50, 1 + 31 * channels * depth // 8), np.uint8)
    rows[:, 0] %= 5  # each row has any of the five filters
    data = raw_png(31, 50, depth, colour_type, rows.tobytes())
    assert gap(np.vstack([band.convert("RGB") for band in png.bands(data, 7)]), opened(data).convert("RGB")) == 0


@pytest.mark.parametrize(("mode", "orientation"), [("RGB", 6), ("RGB", 3), ("L", 7)])
def test_a_large_frame_shows_its_upright_region_and_nothing_outside_it(mode, orientation):
    inside, whole = (
        scene(300, 200).convert(mode).point(lambda value: value // 2),
        Image.new(mode, (4003, 2501), "white"),
    )
    whole.paste(inside.resize((3000, 2000), Image.Resampling.NEAREST), (1003, 0))
    undo = {6: Image.Transpose.ROTATE_90, 3: Image.Transpose.ROTATE_180, 7: Image.Transpose.TRANSVERSE}[orientation]
    data = saved(whole.transpose(undo), "PNG", compress_level=1, exif=turned(orientation))
    pixels = ImageInput(64, 64, region=(1003 / 4003, 0, 1, 2000 / 2501)).decode(data)
    assert gap(pixels, SPEC.decode(saved(inside, "PNG"))) < 1
    assert pixels.max() < 135


def claiming(data, marker, width, height):
    at = data.index(marker) + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (raw_png(6000, 5000, 8, 2, interlaced=True), "interlaced PNG image is 6000x5000; its limit is 26,000,000"),
        (raw_png(8000, 8000, 16, 0), "its limit is 52,000,000 pixels"),
        (raw_png(8000, 8000, 8, 2, bytes(10**6)), "cut off or damaged: its last rows are missing"),
        (claiming(saved(scene(), progressive=True), b"\xff\xc2", 8000, 6000), "its limit is 40,000,000 pixels"),
        (saved(Image.new("L", (4000, 3300)), "WEBP", method=0), "WEBP image is 4000x3300; its limit is 13,000,000"),
        (saved(scene(), "WEBP") + bytes(8_000_000), "bytes; its limit is 8,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_frame_past_the_limit_of_its_format_is_refused_with_that_limit(data, cause):
    with pytest.raises(BrokenInput, match=cause):
        SPEC.decode(data)


def test_a_large_frame_waits_for_memory_and_an_ordinary_one_does_not():
    large, decoded = saved(Image.new("RGB", (3000, 2000)), "BMP"), []
    waiting = threading.Thread(target=lambda: decoded.append(SPEC.decode(large)))
    with reserved(SHARED_BYTES):
        waiting.start()
        assert SPEC.decode(saved(scene(1920, 1080))).shape == (64, 64, 3)
        assert not decoded
    waiting.join()
    assert decoded
