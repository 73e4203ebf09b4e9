"""`offramp import`, and int8."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from gateway.errors import OfframpError
from gateway.model.bundle import open_bundle
from gateway.model.ladder import softmax
from gateway.model.runner import Runner
from offramp.export.int8 import quantised
from rig.oldest_runtime import assert_same_on_oldest_runtime
from rig.onnx_files import COLOUR, IMAGENET, NCHW, NHWC, POOL, imported, mean, model, scores, step
from rig.pictures import gap, saved, scene

# Keras's `Resizing` and `Rescaling`, as tf2onnx writes them.
RESIZING = (
    step("Transpose", perm=[0, 3, 1, 2]),
    step("Resize", np.float32([]), np.float32([]), np.array([1, 3, 6, 10]), mode="linear"),
    step("Transpose", perm=[0, 2, 3, 1]),
)
RESCALING = step("Mul", np.array(1 / 255, np.float32))
CASES = {
    "NCHW is normalised for ImageNet": (model(NCHW, *POOL), [], IMAGENET),
    "NHWC": (model(NHWC, mean(1, 2)), ["--scale", 255], COLOUR / 255),
    "uint8": (model(NHWC, step("Cast", to=1), mean(1, 2), dtype=np.uint8), [], COLOUR),
    "float16": (model(NCHW, *POOL, dtype=np.float16), ["--scale", 1], COLOUR),
    "a mean in pixel values": (model(NCHW, *POOL), ["--mean", 127.5, "--std", 127.5], COLOUR / 127.5 - 1),
    "BGR": (model(NCHW, *POOL), ["--bgr", "--mean", "10,20,30"], [40, 80, 170]),
    "its own rescaling": (model(NHWC, RESCALING, mean(1, 2)), [], COLOUR / 255),
    "resizing before rescaling": (model([1, None, None, 3], *RESIZING, RESCALING, mean(1, 2)), [], COLOUR / 255),
    "its own mean in pixel values": (model(NHWC, step("Sub", np.float32([120])), mean(1, 2)), [], COLOUR - 120),
    "its own mean and deviation": (
        model(NCHW, step("Sub", np.float32([0.5])), step("Div", np.float32([0.25])), *POOL),
        [],
        (COLOUR / 255 - 0.5) * 4,
    ),
    "named axes": (model(["batch_size", "num_channels", "height", "width"], *POOL), ["--size", 8], IMAGENET),
    "a free size": (model(["n", 3, "h", "w"], *POOL), ["--size", "12x6"], IMAGENET),
    "a declared batch": (model([1, 3, 8, 8], *POOL), [], IMAGENET),
    "a built-in batch": (model([1, 3, 8, 8], POOL[0], step("Reshape", np.array([1, 3]))), [], IMAGENET),
    "a built-in batch of 4": (model([4, 3, 8, 8], POOL[0], step("Reshape", np.array([4, 3]))), [], IMAGENET),
    "scores with spare axes": (model(NCHW, POOL[0]), [], IMAGENET),
    "an old opset": (model(NCHW, *POOL, opset=7), [], IMAGENET),
    "an operator of a new opset": (
        model(NCHW, step("RMSNormalization", np.full(8, 2, np.float32)), *POOL, opset=23),
        [],
        2 * np.sign(IMAGENET),
    ),
    "the newest opset": (model(NCHW, *POOL, opset=onnx.defs.onnx_opset_version()), [], IMAGENET),
}


@pytest.mark.parametrize("case", CASES)
def test_an_onnx_file_is_fed_what_it_expects(tmp_path, case):
    source, options, wanted = CASES[case]
    bundle = imported(tmp_path, source, *options)
    assert scores(bundle) == pytest.approx(wanted, abs=1e-3)


def test_a_model_that_resizes_any_image_is_given_the_size_that_it_resizes_to(tmp_path):
    spec = imported(tmp_path, CASES["resizing before rescaling"][0]).manifest.input
    assert (spec.width, spec.height) == (10, 6)


def test_imported_and_int8_bundles_run_on_the_oldest_onnx_runtime(tmp_path):
    bundles = [imported(tmp_path, source, *options) for source, options, _ in CASES.values()]
    kernel = np.random.default_rng(0).normal(0, 0.1, (8, 3, 3, 3)).astype(np.float32)
    layers = (step("Conv", kernel), step("Relu"), step("MaxPool", kernel_shape=[2, 2]), step("HardSwish"), *POOL)
    for opset in range(21, onnx.defs.onnx_opset_version() + 1):
        bundles.append(imported(tmp_path, model(NCHW, *layers, opset=opset), "--scale", 255, "--fit", "squash"))
    bundles.append(quantised(bundles[-1], [saved(scene(8, 8, seed), "PNG") for seed in range(5)]))
    assert bundles[-1].graphs != bundles[-2].graphs
    assert_same_on_oldest_runtime(*bundles)


def test_probabilities_are_not_put_through_a_second_softmax(tmp_path):
    bundle = imported(tmp_path, model(NCHW, *POOL, step("Softmax")))
    assert softmax(scores(bundle)) == pytest.approx(softmax(IMAGENET), abs=1e-5)


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_a_binary_classifier_gets_both_its_classes(tmp_path, last):
    source = model(NCHW, *POOL, step("MatMul", np.float32([[1], [0], [0]])), step(last))
    bundle = imported(tmp_path, source, "--labels", "empty,animal")
    assert softmax(scores(bundle))[1] == pytest.approx(1 / (1 + np.exp(-IMAGENET[0])), abs=1e-5)


def test_a_grey_model_with_no_channel_axis_gets_grey_pixels(tmp_path):
    assert scores(imported(tmp_path, model(["n", 8, 6], mean(1)))) == pytest.approx([124 / 255] * 6, abs=1e-5)


@pytest.mark.parametrize(("shape", "options"), [(["n", 2, 3], []), (["n", 3, 2], ["--layout", "channels-last"])])
def test_a_sensor_model_takes_windows_of_named_channels(tmp_path, shape, options):
    source = model(shape, mean(shape.index(3)))
    bundle = imported(tmp_path, source, "--input", "sensor", "--channels", "x,y", "--mean", "1,10", *options)
    spec = bundle.manifest.input
    assert (spec.channels, spec.window) == (("x", "y"), 3)
    assert Runner(bundle).logits([spec.encode(np.float32([[1, 10], [2, 20], [3, 30]]))])[0].tolist() == [[1, 10]]


def test_a_scikit_learn_model_keeps_its_class_names(tmp_path):
    source = model([None, 2], step("Softmax"), step("ZipMap", classlabels_strings=["idle", "running"]))
    bundle = imported(tmp_path, source, "--input", "sensor")
    assert bundle.manifest.labels == ("idle", "running")
    assert softmax(Runner(bundle).logits([np.float32([0, 1]).tobytes()])[0])[0, 1] == pytest.approx(0.7311, abs=1e-4)


def test_weights_in_a_second_file_are_folded_in_without_torch(tmp_path):
    source = model(NCHW, *POOL, step("MatMul", np.eye(3, dtype=np.float32)))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    script = "import sys; sys.modules['torch'] = None; from offramp.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", script, "import", tmp_path / "m.onnx", "-o", tmp_path / "a.bundle"], check=True
    )
    (tmp_path / "m.data").unlink()
    assert scores(open_bundle(tmp_path / "a.bundle")) == pytest.approx(IMAGENET, abs=1e-3)
    with pytest.raises(OfframpError, match="weights must be in a file beside it"):
        imported(tmp_path, str(tmp_path / "m.onnx"))


def test_several_sources_make_a_ladder_of_whole_networks(tmp_path):
    onnx.save(model(["n", 3, 16, 16], *POOL, step("Neg")), tmp_path / "large.onnx")
    bundle = imported(tmp_path, model(NCHW, *POOL), tmp_path / "large.onnx", "--labels", "a,b,c")
    assert (bundle.manifest.name, [rung.input.width for rung in bundle.manifest.rungs]) == ("out", [8, 16])
    assert scores(bundle) == pytest.approx(-IMAGENET, abs=1e-3)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("resnet18", [], "for a timm model, write timm:NAME"),
        (__file__, [], "not an ONNX file"),
        (model(["n", 3, "h", "w"], *POOL), [], "choose one with --size"),
        (model(["n", 6], step("Identity")), [], "add --input sensor"),
        (model(NCHW, step("Identity")), [], "only classifiers"),
        (model(NCHW, *POOL, step("ArgMax", axis=1)), [], "without its last ArgMax"),
        (model(NCHW, *POOL), ["--labels", "a,b"], "names 2 classes"),
        (model(NCHW, *POOL), ["--mean", "1,2"], "--mean has 2 values"),
        (model(NCHW, step("Unheard")), [], "ONNX Runtime cannot run it"),
        (model(["n", 2, "t"], mean(2)), ["--input", "sensor", "--window", 100_000], "at most 65,536 readings"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(tmp_path, source, options, cause):
    with pytest.raises(OfframpError, match=cause):
        imported(tmp_path, source, *options)
    assert not (tmp_path / "out.bundle").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"crop_mode": "squash", "crop_pct": 0.9, "interpolation": "bilinear"},
        {"crop_mode": "border", "crop_pct": 1.0},
    ],
)
def test_a_timm_model_answers_as_it_does_with_timms_own_preprocessing(tmp_path, settings):
    import timm
    import torch

    torch.manual_seed(0)
    module = timm.create_model("test_efficientnet")
    torch.nn.init.normal_(module.get_classifier().weight)
    module(torch.randn(4, 3, 64, 64))  # a step of the batch norms, or every input would score alike
    torch.save(module.eval().state_dict(), tmp_path / "pytorch_model.bin")
    module.pretrained_cfg = module.pretrained_cfg | settings
    config = {"architecture": "test_efficientnet", "num_classes": 1000, "pretrained_cfg": module.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    bundle = imported(tmp_path, f"timm:local-dir:{tmp_path}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    wanted = module(transform(scene())[None]).detach().numpy()
    assert Runner(bundle).logits([saved(scene(), "PNG")])[0] == pytest.approx(wanted, abs=0.02 * wanted.std().item())
    unnormalised = timm.data.create_transform(**timm.data.resolve_model_data_config(module), normalize=False)
    assert gap(bundle.manifest.input.decode(saved(scene(), "PNG")), unnormalised(scene()).permute(1, 2, 0).numpy()) < 1
    wide = scene(640, 360)
    wide.paste("red", (0, 0, 16, 360))
    assert bundle.manifest.input.decode(saved(wide, "PNG"))[80, 0].tolist() == [255, 0, 0]
    assert bundle.manifest.labels[281] == "tabby"
    assert len(set(bundle.manifest.labels)) == 1000
    assert_same_on_oldest_runtime(bundle)


def test_an_int8_rung_is_smaller_and_scores_nearly_the_same(tmp_path):
    random = np.random.default_rng(0)
    first, second = (random.normal(0, 0.1, (64, inputs, 3, 3)).astype(np.float32) for inputs in (3, 64))
    options = ("--mean", 0.45, "--std", 0.22, "--fit", "squash")
    bundle = imported(tmp_path, model(NCHW, step("Conv", first), step("Relu"), step("Conv", second), *POOL), *options)
    samples = [saved(scene(8, 8, seed), "PNG") for seed in range(20)]
    small = quantised(bundle, samples)
    assert len(small.graphs[0]) < len(bundle.graphs[0]) / 3
    wanted = Runner(bundle).logits(samples)[0]
    assert Runner(small).logits(samples)[0] == pytest.approx(wanted, abs=0.1 * wanted.std().item())
    assert quantised(small, samples) == small
