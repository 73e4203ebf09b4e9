"""How a model's images are prepared: read from its files where they say, and otherwise tried on the user's data."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from gateway.errors import OfframpError, UsageError
from gateway.model.bundle import open_bundle
from offramp.commands import calibrate
from rig.models import colour_bundle, frame
from rig.onnx_files import COLOUR, IMAGENET, NCHW, NHWC, POOL, imported, mean, model, scores, step
from rig.pictures import opened, saved

FREE = ["batch_size", "num_channels", "height", "width"]
YOLO = {"author": "Ultralytics", "task": "classify", "imgsz": "[32, 32]", "names": """{0: 'a', 1: "b's", 2: 'é'}"""}
NORMALISED = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def view_of(bundle):
    spec = bundle.manifest.input
    return spec.width, spec.fit, round(spec.crop_share, 3), spec.interpolation


def test_an_ultralytics_export_is_prepared_and_named_as_its_metadata_says(tmp_path):
    bundle = imported(tmp_path, model(["batch", 3, "height", "width"], *POOL, opset=22, metadata=YOLO))
    assert scores(bundle) == pytest.approx(COLOUR / 255, abs=1e-3)
    assert (view_of(bundle), bundle.manifest.labels) == ((32, "crop", 1, "bilinear"), ("a", "b's", "é"))
    assert bundle.manifest.input.whole_if_wide and not bundle.manifest.rungs[0].guessed
    assert bundle.manifest.format == 2  # a reader of format 1 would crop wide frames, and use another filter
    assert imported(tmp_path, model(NCHW, *POOL), "--fit", "crop").manifest.format == 1
    with pytest.raises(UsageError, match="Ultralytics detect model"):
        imported(tmp_path, model(NCHW, *POOL, metadata=YOLO | {"task": "detect"}))


def test_options_come_before_what_the_model_says(tmp_path):
    options = ("--scale", 1, "--fit", "crop", "--labels", "x,y,z", "--interpolation", "bicubic")
    bundle = imported(tmp_path, model(NCHW, *POOL, metadata=YOLO), *options)
    assert scores(bundle) == pytest.approx(COLOUR, abs=1e-3)
    assert (view_of(bundle), bundle.manifest.labels) == ((8, "crop", 1, "bicubic"), ("x", "y", "z"))
    assert not bundle.manifest.input.whole_if_wide


@pytest.mark.parametrize(
    ("processor", "view", "wanted"),
    [
        ({"size": 32}, (32, "squash", 1, "bilinear"), COLOUR / 127.5 - 1),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 28, "crop_pct": 0.875, **NORMALISED},
            (28, "crop", 0.875, "bicubic"),
            IMAGENET,
        ),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}, "do_normalize": False},
            (384, "squash", 1, "bicubic"),
            COLOUR / 255,
        ),
        (
            {"image_processor_type": "DeiTImageProcessor", "size": {"height": 32, "width": 32}, "crop_size": 28},
            (28, "squash", 0.875, "bicubic"),
            COLOUR / 127.5 - 1,
        ),
        (
            {"image_processor_type": "MobileViTImageProcessor", "size": 36, "crop_size": 32, "resample": 2},
            (32, "crop", 0.889, "bilinear"),
            COLOUR[::-1] / 255,
        ),
        (
            {"image_processor_type": "EfficientNetImageProcessor", "size": 32, "crop_size": 28, "resample": 0},
            (32, "squash", 1, "nearest"),
            (COLOUR / 255 - 0.5) * 4,
        ),
    ],
)
def test_a_hugging_face_export_is_prepared_as_the_files_beside_it_say(tmp_path, processor, view, wanted):
    config = {"model_type": "vit", "id2label": {"2": "lynx", "0": "empty", "1": "fox"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor), "utf-8-sig")
    (tmp_path / "onnx").mkdir()
    bundle = imported(tmp_path / "onnx", model(FREE, *POOL, input_name="pixel_values"))
    assert scores(bundle) == pytest.approx(wanted, abs=1e-2)
    assert (view_of(bundle), bundle.manifest.labels) == (view, ("empty", "fox", "lynx"))
    assert not bundle.manifest.rungs[0].guessed


def test_files_that_may_belong_to_another_model_leave_it_a_guess(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "no", "1": "yes"}}))
    (tmp_path / "preprocessor_config.json").write_text('{"size": 8}')
    manifest = imported(tmp_path, model(NCHW, *POOL)).manifest
    assert (manifest.labels, manifest.rungs[0].guessed) == (("0", "1", "2"), ("normalisation", "channel order", "fit"))
    (tmp_path / "preprocessor_config.json").write_text('{"size": "large"}')
    with pytest.raises(UsageError, match=r"preprocessor_config.json cannot be read .*\$.size"):
        imported(tmp_path, model(NCHW, *POOL))


CENTRES = np.float32([[60, 70, 110], [110, 70, 60], [130, 140, 180], [180, 140, 130]])


def nearest_centre(prepare):
    """The last layers of a model that finds which of CENTRES a frame is nearest to, if it is prepared in this way."""
    centres = np.float32([prepare(centre) for centre in CENTRES])
    return step("MatMul", centres.T), step("Sub", (centres**2).sum(axis=1) / 2)


def colours_in(folder, labelled=True, draw=lambda colour: frame(colour, (16, 16))):
    random = np.random.default_rng(0)
    for number in range(80):
        path = folder / "data" / (str(number % 4) if labelled else "") / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(draw(tuple(int(value) for value in CENTRES[number % 4] + random.normal(0, 8, 3))))
    return folder / "data"


def calibrated(folder, data, *options):
    words = [str(word) for word in (folder / "out.bundle", data, "--no-int8", "--no-copies", *options)]
    done = CliRunner().invoke(calibrate.command, words, catch_exceptions=False, standalone_mode=False)
    bundle = open_bundle(folder / "out.bundle")
    return bundle, " ".join(done.output.split())


@pytest.mark.parametrize(
    ("layout", "prepare"),
    [
        ((NCHW, *POOL), lambda colour: colour / 255),
        (([1, 3, 8, 8], POOL[0], step("Reshape", np.array([1, 3]))), lambda colour: colour / 127.5 - 1),
        ((NHWC, mean(1, 2)), lambda colour: colour[::-1] - np.float32([103.939, 116.779, 123.68])),
        ((NHWC, mean(1, 2)), lambda colour: colour),
    ],
)
def test_calibration_finds_the_normalisation_that_import_guessed_wrongly(tmp_path, layout, prepare):
    imported(tmp_path, model(*layout, *nearest_centre(prepare)))
    bundle, printed = calibrated(tmp_path, colours_in(tmp_path))
    centres = np.float32([prepare(centre) for centre in CENTRES])
    assert scores(bundle) == pytest.approx(centres @ prepare(COLOUR) - (centres**2).sum(axis=1) / 2, rel=1e-3, abs=1e-3)
    assert "was a guess. It is now" in printed and not bundle.manifest.rungs[0].guessed


def test_calibration_finds_a_crop_and_keeps_the_normalisation_that_was_given(tmp_path):
    def with_sides(colour):
        picture = opened(frame((colour[2] * 5 % 256, 0, colour[0] * 7 % 256), (48, 32)))
        picture.paste(colour, (7, 0, 41, 32))
        return saved(picture, "PNG")

    before = imported(tmp_path, model(NCHW, *POOL, *nearest_centre(lambda colour: colour / 255)), "--scale", 255)
    after, _ = calibrated(tmp_path, colours_in(tmp_path, draw=with_sides))
    assert (after.graphs, after.manifest.input.fit, after.manifest.input.whole_if_wide) == (before.graphs, "crop", True)


def test_without_labels_the_cloud_models_answers_choose_the_normalisation(tmp_path):
    source, data = model(NCHW, *POOL, *nearest_centre(lambda colour: colour / 255)), colours_in(tmp_path, False)
    cloud = imported(tmp_path, source, "--scale", 255, "--fit", "squash")
    cloud.save(tmp_path / "cloud.bundle")
    imported(tmp_path, source)
    bundle, _ = calibrated(tmp_path, data, "--cloud", tmp_path / "cloud.bundle")
    assert scores(bundle) == pytest.approx(scores(cloud), abs=1e-3)


def test_a_cloud_model_whose_guess_is_wrong_stops_calibration(tmp_path):
    onnx.save(model(NCHW, *POOL, *nearest_centre(lambda colour: colour / 255)), tmp_path / "cloud.onnx")
    imported(tmp_path, str(tmp_path / "cloud.onnx")).save(tmp_path / "cloud.bundle")
    colour_bundle(weights=np.eye(3, 4), labels=tuple("0123")).save(tmp_path / "out.bundle")
    with pytest.raises(OfframpError, match=r"guessed wrongly .* with RGB, pixels from 0 to 1"):
        calibrated(tmp_path, colours_in(tmp_path), "--cloud", tmp_path / "cloud.bundle")
