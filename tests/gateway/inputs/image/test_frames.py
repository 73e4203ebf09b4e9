"""A frame's bytes become a model's pixels, and copies for the cloud."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import ExifTags, Image, ImageOps

from gateway.errors import BadSample
from gateway.inputs.image import jpeg
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Copy
from rig.pictures import gap, opened, saved, scene

CROP = ImageInput(224, 224, fit="crop", crop_share=0.875)
WHOLE_IF_WIDE = replace(CROP, whole_if_wide=True)
SQUASH = ImageInput(96, 64)
LETTERBOX = ImageInput(96, 96, fit="letterbox")
SMALL = scene(48, 36)


def exif(orientation=1):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation], tags[ExifTags.Base.Artist] = orientation, "private"
    return tags


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (256, 256), (180, 140), (1280, 720)])
def test_a_crop_has_the_pixels_that_torchvision_gives(size):
    image = scene(*size)
    wide, high = (int(256 * side / min(size)) for side in size)
    left, top = round((wide - 224) / 2), round((high - 224) / 2)
    wanted = image.resize((wide, high), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
    assert gap(CROP.decode(saved(image, "BMP")), wanted) < 0.75


@pytest.mark.parametrize("size", [(640, 480), (1283, 721), (1920, 1080)])
def test_a_jpeg_decoded_at_a_reduced_scale_shows_the_same_view(size):
    data = saved(scene(*size))
    assert gap(CROP.decode(data), CROP.decode(saved(opened(data), "BMP"))) < 1.5


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 1, "restart_marker_rows": 1}, {"exif": exif(6), "progressive": True}]
)
@pytest.mark.parametrize("size", [(64, 9), (500, 375), (641, 483), (1920, 1080)])
def test_both_jpeg_decoders_give_the_same_pixels(size, options, monkeypatch):
    data = saved(scene(*size), **options)
    specs = (CROP, SQUASH, ImageInput(40, 40, 1, region=(0.1, 0.1, 0.6, 0.5)))
    assert jpeg.decode(data, jpeg.read_header(data), "RGB", shrunk=1) is not None
    quick = [spec.decode(data) for spec in specs]
    monkeypatch.setattr(jpeg, "decode", lambda *_: None)
    assert [gap(spec.decode(data), pixels) for spec, pixels in zip(specs, quick, strict=True)] == [0, 0, 0]


def test_a_jpeg_with_stray_bytes_as_some_webcams_send_is_read():
    data = saved(scene())
    scan = data.index(b"\xff\xda")
    odd = data[:scan] + b"stray" + data[scan:-2] + bytes(30) + data[-2:] + bytes(100)
    assert gap(SQUASH.decode(odd), SQUASH.decode(data)) == 0


@pytest.mark.parametrize("missing", [1, 3])
def test_a_jpeg_that_lacks_only_its_last_bits_is_read(missing):
    data = saved(scene())
    assert gap(SQUASH.decode(data[: -2 - missing] + data[-2:]), SQUASH.decode(data)) < 1


def test_a_cut_off_jpeg_that_runs_into_the_next_frame_is_refused():
    data = saved(scene())
    with pytest.raises(BadSample, match="cut off or damaged"):
        SQUASH.decode(data[: len(data) // 2] + data)


def test_a_phones_photo_in_webp_is_read_upright():
    photo = scene().resize((4032, 3024), Image.Resampling.NEAREST)
    as_webp, as_jpeg = saved(photo, "WEBP", method=0, exif=exif(6)), saved(photo, exif=exif(6))
    assert gap(SQUASH.decode(as_webp), SQUASH.decode(as_jpeg)) < 3


def test_an_image_of_the_models_size_is_passed_as_it_is():
    assert gap(ImageInput(48, 36, 1).decode(saved(SMALL.convert("L"), "PNG"))[..., 0], SMALL.convert("L")) == 0


def test_squash_and_letterbox_keep_the_edges_that_a_crop_drops():
    wide = Image.new("RGB", (320, 180), "blue")
    wide.paste("red", (0, 0, 40, 180))
    assert CROP.decode(saved(wide, "PNG"))[..., 0].max() == 0
    assert SQUASH.decode(saved(wide, "PNG"))[32, 0].tolist() == [255, 0, 0]
    column = LETTERBOX.decode(saved(wide, "PNG"))[:, 0]
    assert column.tolist() == [[114] * 3] * 21 + [[255, 0, 0]] * 54 + [[114] * 3] * 21


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [scene(20, 20, 1)]}),
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {"transparency": 0}),
        ("1", "PNG", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGBA", "WEBP", {}),
        ("RGB", "AVIF", {}),
        ("P", "GIF", {}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("RGBA", "TIFF", {"compression": "tiff_lzw"}),
        ("L", "TIFF", {}),
    ],
)
def test_each_usual_form_gives_the_pictures_colours(mode, format, options):
    image = scene(192, 128).convert(mode)
    assert gap(SQUASH.decode(saved(image, format, **options)), SQUASH.decode(saved(image.convert("RGB"), "BMP"))) < 5


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    image = Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))
    assert (SQUASH.decode(saved(image, "PNG")) == 100).all()


@pytest.mark.parametrize(("dtype", "format"), [("<u2", "PNG"), ("<u2", "TIFF"), (">u2", "TIFF"), ("f4", "TIFF")])
def test_the_levels_of_a_thermal_frame_become_black_and_white(dtype, format):
    spec = ImageInput(4, 1, 1, levels=(8000, 8512))
    data = saved(Image.fromarray(np.array([[100, 8000, 8200, 9000]], dtype)), format)
    assert spec.decode(data).ravel().tolist() == [0, 0, 100, 255]
    assert gap(spec.decode(spec.original(data, 10**6)), spec.decode(data)) < 3


@pytest.mark.parametrize("interpolation", ["bilinear", "lanczos", "nearest"])
def test_a_frame_is_resized_with_the_bundles_filter(interpolation):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8))
    wanted = noise.resize((96, 64), Image.Resampling[interpolation.upper()])
    assert gap(replace(SQUASH, interpolation=interpolation).decode(saved(noise, "BMP")), wanted) < 0.6


@pytest.mark.parametrize(("size", "whole"), [((640, 360), True), ((360, 640), True), ((500, 333), False)])
def test_only_a_frame_longer_than_three_to_two_is_seen_whole(size, whole):
    data = saved(scene(*size))
    assert gap(WHOLE_IF_WIDE.decode(data), (ImageInput(224, 224) if whole else CROP).decode(data)) == 0


@pytest.mark.parametrize("orientation", range(9))
@pytest.mark.parametrize("format", ["JPEG", "WEBP", "PNG", "TIFF"])
def test_a_region_is_taken_from_the_upright_frame(orientation, format):
    data = saved(scene(403, 301), format, exif=exif(orientation))
    spec = ImageInput(64, 64, region=(0.5, 0.0, 1.0, 0.6))
    assert gap(spec.decode(data), spec.decode(saved(ImageOps.exif_transpose(opened(data)), "BMP"))) < 8


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_exif_and_bytes_after_the_end_do_not_spoil_a_frame():
    data = saved(SMALL, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f") + b"\0" * 100
    assert gap(SQUASH.decode(data), SQUASH.decode(saved(SMALL))) == 0


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0)
    data = saved(SMALL, "PNG")
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>", "not an image: it starts with '<html>'"),
        (saved(SMALL)[:-200], "JPEG image is cut off"),
        (saved(scene())[:-200], "JPEG image is cut off"),
        (saved(SMALL)[:50], "JPEG image is cut off"),
        (saved(scene())[:9000] + b"\xff\xd9", "JPEG image is cut off or damaged"),
        (saved(scene())[:9000] + saved(scene())[20_000:] + bytes(9), "JPEG image is cut off or damaged"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "the image is HEIC"),
        (saved(SMALL, progressive=True)[:-200], "JPEG image is cut off"),
        (saved(SMALL, "PNG")[:-200], "PNG image is cut off"),
        (saved(SMALL, "WEBP")[:-200], "WEBP image is cut off"),
        (claiming(30_000, 30_000), "30000x30000; the limit is 64,000,000 pixels"),
        (claiming(1, 1_000_000), "32,768 a side"),
        (saved(SMALL, progressive=True) + b"\xff\xda" * 300, "limit of 256 scans"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_with_its_cause(data, cause):
    with pytest.raises(BadSample, match=cause):
        CROP.decode(data)


ENCODED = [saved(SMALL, format, exif=exif(6)) for format in ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")]
ENCODED += [saved(scene(64, 16))] * 4


@given(st.sampled_from(ENCODED), st.integers(0, 700), st.binary(max_size=4))
def test_a_damaged_frame_is_refused_or_gives_pixels_that_the_worker_can_read_too(data, at, damage):
    damaged = data[:at] + damage + data[at + len(damage) :]
    try:
        assert SQUASH.decode(damaged).shape == (64, 96, 3)
    except BadSample:
        return
    assert SQUASH.decode(SQUASH.original(damaged, 10**6)).shape == (64, 96, 3)


@given(
    st.integers(1, 300), st.integers(1, 300), st.sampled_from([CROP, SQUASH, LETTERBOX, ImageInput(5, 9, 1, "crop")])
)
def test_a_frame_of_any_shape_fills_the_models_input(width, height, spec):
    pixels = spec.decode(saved(Image.new("RGB", (width, height), (114,) * 3)))
    assert pixels.shape == spec.blank().shape
    assert gap(pixels, 114) < 1


def test_an_original_that_fits_and_has_no_metadata_is_sent_untouched():
    data = saved(SMALL)
    assert CROP.original(data, len(data)) is data


def test_an_original_over_the_limit_is_made_to_fit_and_stays_upright():
    data = saved(scene(1600, 1200), exif=exif(6))
    sent = CROP.original(data, 40_000)
    assert 20_000 < len(sent) <= 40_000
    assert gap(CROP.decode(sent), CROP.decode(data)) < 4
    with pytest.raises(BadSample, match="cannot be made to fit"):
        CROP.original(data, 100)


@pytest.mark.parametrize("spec", [CROP, SQUASH, LETTERBOX])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_nothing_outside_the_region_is_seen_or_sent(spec, format):
    image = Image.new("L", (1000, 800), 255)
    image.paste(0, (203, 101, 803, 701))
    spec, data = replace(spec, region=(0.203, 0.12625, 0.803, 0.87625)), saved(image, format, quality=100)
    sent = [spec.original(data, 10**6), spec.original(data, 2000), spec.shrink(data, Copy("jpeg", 90))]
    assert max(np.max(pixels) for pixels in map(opened, sent)) < 20
    assert spec.decode(data)[:, 16:-16].max() < 20


@pytest.mark.parametrize(
    "spec",
    [
        CROP,
        SQUASH,
        LETTERBOX,
        ImageInput(64, 48, 1, "crop", 0.9),
        WHOLE_IF_WIDE,
        replace(WHOLE_IF_WIDE, height=112),
        replace(SQUASH, crop_share=0.9),
    ],
)
@pytest.mark.parametrize("copy", [Copy("jpeg", 95), Copy("webp", 95), Copy("avif", 90), Copy("jpeg", 95, 80)])
def test_a_worker_sees_in_the_small_copy_what_it_would_see_of_the_region(spec, copy):
    data = saved(scene(1000, 600))
    sender = replace(spec, region=(0.25, 0.25, 0.75, 0.75))
    assert gap(spec.decode(sender.shrink(data, copy)), sender.decode(data)) < 6
    assert gap(spec.decode(sender.original(data, 10**6)), sender.decode(data)) < 4


@pytest.mark.parametrize("format", ["jpeg", "webp", "avif"])
def test_what_is_re_encoded_carries_no_metadata(format):
    data = saved(SMALL, exif=exif(), comment="private", xmp=b"private", icc_profile=b"private")
    spec = ImageInput(48, 36, region=(0, 0, 1, 1))
    assert b"private" not in spec.shrink(data, Copy(format, 80)) + spec.original(data, 10**6)
