"""Nothing but the picture and its orientation leaves the gateway."""

import base64
import struct

import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from gateway.inputs.image.png import chunk
from gateway.inputs.image.spec import ImageInput
from rig.models import DOOR
from rig.pictures import gap, opened, saved, scene
from rig.site import wait_for

SECRET = b"private"
PICTURE, OTHER = scene(96, 64), scene(96, 64, seed=1)
SPEC = ImageInput(48, 48)
ANIMATED = {"save_all": True, "append_images": [OTHER]}


def metadata(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, SECRET.decode()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: SECRET.decode()}
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", SECRET.decode())
    text.add_text("Packed", SECRET.decode(), zip=True)
    text.add(b"prVt", SECRET, after_idat=True)
    return {"exif": exif.tobytes(), "comment": SECRET, "xmp": SECRET, "icc_profile": SECRET, "pnginfo": text}


def assert_bare(data):
    image = opened(data)
    image.load()
    assert SECRET not in data
    assert getattr(image, "n_frames", 1) == 1
    assert set(image.getexif()) <= {ExifTags.Base.Orientation}
    assert not {"icc_profile", "xmp", "comment", "Packed"} & {name for name, value in image.info.items() if value}


def upright(data):
    return ImageOps.exif_transpose(opened(data)).convert("RGB")


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True, "restart_marker_rows": 1}),
        ("RGB", "JPEG", {"keep_rgb": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", ANIMATED),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {"transparency": 3}),
        ("RGB", "PNG", ANIMATED),
        ("RGB", "WEBP", {}),
        ("RGBA", "WEBP", {"lossless": True}),
        ("RGB", "WEBP", ANIMATED),
        ("RGB", "AVIF", {"speed": 10}),
        ("RGBA", "AVIF", {"speed": 10, "subsampling": "4:4:4"}),
        ("P", "GIF", {"transparency": 3}),
        ("RGB", "GIF", ANIMATED),
        ("RGB", "BMP", {}),
        ("P", "BMP", {}),
        ("1", "BMP", {}),
    ],
)
def test_an_original_loses_its_metadata_and_keeps_its_exact_pixels(mode, format, options, orientation):
    picture = PICTURE.convert(mode)
    if mode == "RGBA":
        picture.putalpha(OTHER.convert("L"))
    data = saved(picture, format, **metadata(orientation), **options)
    sent = SPEC.original(data if format == "AVIF" else data + SECRET, 10**6)
    assert_bare(sent)
    assert opened(sent).format == format.replace("MPO", "JPEG")
    assert gap(upright(sent), upright(data)) == 0


@pytest.mark.parametrize(("format", "options"), [("TIFF", metadata(6)), ("AVIF", metadata(1) | ANIMATED)])
def test_a_file_that_cannot_be_rebuilt_is_encoded_again_upright(format, options):
    data = saved(PICTURE, format, **options)
    sent = SPEC.original(data, 10**6)
    assert_bare(sent)
    assert gap(opened(sent), upright(data)) < 8


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, 2 + len(content)) + content


def test_a_jpeg_loses_its_thumbnail_and_all_that_lies_between_its_segments_and_scans():
    bare = saved(PICTURE, progressive=True)
    thumbnail = segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\7\1" + SECRET * 3)
    unknown = b"".join(segment(marker, SECRET + b"\xff\xd9") for marker in (*range(0xE0, 0xF0), 0xFE))
    last_scan = bare.rindex(b"\xff\xda")
    data = bare[:2] + thumbnail + unknown + SECRET + bare[20:last_scan] + unknown + bare[last_scan:] + saved(OTHER)
    assert SPEC.original(data, 10**6) == bare


def test_a_png_whose_exif_follows_its_pixels_is_upright_here_and_in_the_cloud():
    bare = saved(PICTURE, "PNG")
    data = bare[:-12] + chunk(b"eXIf", metadata(6)["exif"][6:]) + bare[-12:]
    sent, turned = SPEC.original(data, 10**6), PICTURE.transpose(Image.Transpose.ROTATE_270)
    assert_bare(sent)
    assert gap(upright(sent), turned) == gap(SPEC.decode(data), SPEC.decode(saved(turned, "PNG"))) == 0


def test_a_bmp_loses_the_profile_that_its_header_points_to():
    rows, masks = PICTURE.tobytes("raw", "BGRX", 0, -1), (0xFF0000, 0xFF00, 0xFF, 0)
    header = struct.pack("<IiiHHI20x4I4s52xII4x", 124, 96, 64, 1, 32, 3, *masks, b"DEBM", 124, len(SECRET))
    start = 14 + len(header) + len(SECRET)
    sent = SPEC.original(struct.pack("<2sI4xI", b"BM", start + len(rows), start) + header + SECRET + rows, 10**6)
    assert_bare(sent)
    assert gap(opened(sent), PICTURE) == 0


def test_a_picture_that_fits_only_without_its_metadata_is_not_encoded_again():
    bare = saved(PICTURE)
    assert SPEC.original(saved(PICTURE, icc_profile=bytes(100_000)), len(bare)) == bare


def test_no_request_audit_or_forwarded_sample_holds_metadata(site, broker, probe, bundles):
    site.worker(broker, [site.folder / "large.bundle"])
    site.gateway(broker, DOOR.replace("audit = 0", 'audit = 1\nforward = ["red"]\nforward_sample = true'))
    probe.online(), probe.online("w", "worker")
    unsure, sure = (Image.new("RGB", (64, 48), colour) for colour in ((130, 128, 128), "red"))
    probe.send("cameras/a/frame", saved(unsure, **metadata(1)), id="unsure")
    assert probe.result(id="unsure", final=True)["decided_by"] == "cloud"
    probe.send("cameras/a/frame", saved(sure, **metadata(1)))
    for picture in (unsure, sure):  # the request, and then the audit
        wait_for(lambda picture=picture: any(message.payload.endswith(saved(picture)) for message in probe.on("#")))
    forwarded = wait_for(lambda: probe.json_on("offramp/gateway/gw/forward/#"))[0]
    assert base64.b64decode(forwarded["sample"]) == saved(sure)
    assert not any(SECRET in message.payload for message in probe.on("#"))


@pytest.mark.parametrize(
    "stray",
    [
        b"\1",
        SECRET,
        SECRET * 500,
        b"\xff\0" * 40 + b"\xff" * 40,
        SECRET + segment(0xDB, b"\2" + SECRET.ljust(64)),
        b"\xff\xd0" + SECRET * 9,
    ],
    ids=["one byte", "a few", "many", "filling", "like a table", "after a restart marker"],
)
@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("L", {}), ("CMYK", {}), ("RGB", {"progressive": True}), ("RGB", {"restart_marker_blocks": 5})],
)
def test_a_jpeg_loses_the_bytes_between_its_picture_and_its_end_marker(mode, options, stray):
    clean = SPEC.original(saved(PICTURE.convert(mode), **options), 10**6)
    assert SPEC.original(clean[:-2] + stray + clean[-2:], 10**6) == clean


def test_a_jpeg_with_no_end_marker_loses_a_trailer_that_holds_another_picture():
    bare = saved(PICTURE)
    assert SPEC.original(bare[:-2] + SECRET + saved(OTHER)[2:], 10**6) == bare


@pytest.mark.parametrize(
    ("options", "marker"), [({"restart_marker_rows": 1}, b"\xff\xd1"), ({"progressive": True}, b"\xff\xc4")]
)
def test_a_jpeg_with_stray_bytes_inside_its_picture_is_encoded_again(options, marker):
    before, _, after = (bare := saved(PICTURE, **options)).rpartition(marker)
    sent = SPEC.original(before + SECRET * 3 + marker + after, 10**6)
    assert_bare(sent)
    assert gap(opened(sent), opened(bare)) < 8


def test_the_harmless_faults_of_webcams_do_not_have_a_jpeg_encoded_again():
    bare = saved(PICTURE)
    assert SPEC.original(short := bare[:-3] + bare[-2:], 10**6) == short
    assert SPEC.original(bare.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"), 10**6) == bare  # in the scan's header
