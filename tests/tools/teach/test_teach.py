"""`offramp teach`, with tiny models that load as the real ones do."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from gateway.errors import OfframpError
from gateway.model.bundle import open_bundle
from gateway.model.runner import Runner
from offramp.cli import offramp
from offramp.teach.cache import cache_folder
from rig.models import frame
from rig.oldest_runtime import assert_same_on_oldest_runtime
from rig.pictures import opened, saved
from rig.taught import shade

GREY, YELLOW = frame((128, 128, 128)), frame((215, 215, 40))


@pytest.fixture(autouse=True)
def _own_folders(models, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(models / "cache"))
    monkeypatch.chdir(tmp_path)


def run(*words):
    done = CliRunner().invoke(offramp, [str(word) for word in words], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.fixture
def teach(models):
    options = ["--cloud-model", models / "siglip", "--network", models / "backbone", "-o", "yard.bundle"]
    return lambda *words: run("teach", *options, *words)


@pytest.fixture
def classify(tmp_path):
    def classified(frames, *options):
        files = [tmp_path / f"{at}.png" for at in range(len(frames))]
        for file, data in zip(files, frames, strict=True):
            file.write_bytes(data)
        return [json.loads(line) for line in run("classify", "yard.bundle", *files, *options).stdout.splitlines()]

    return classified


def labels(results):
    return [result["label"] for result in results]


def scene(colour, seed):
    """Larger than a crop."""
    values = np.random.default_rng(seed).integers(20, 60, (4, 4, 3)) + 160 * np.array(colour)
    return saved(Image.fromarray(values.astype(np.uint8)).resize((240, 240)))


def save_examples(folder, examples):
    for label, pictures in examples.items():
        (folder / label).mkdir(parents=True)
        for at, data in enumerate(pictures):
            (folder / label / f"{at}.jpg").write_bytes(data)
    return folder


@pytest.fixture
def parts(tmp_path):
    colours = {"good": (0, 1, 0), "bad": (1, 0, 0)}
    return save_examples(tmp_path / "parts", {k: [scene(v, seed) for seed in range(12)] for k, v in colours.items()})


def test_words_give_two_bundles_that_run_with_no_calibration(teach, classify, tmp_path):
    teach("red", "Sky=blue,a blue")
    manifest = open_bundle(tmp_path / "yard.bundle").manifest
    assert (manifest.labels, manifest.cloud.name) == (("red", "Sky", "nothing"), "yard-cloud")
    assert manifest.taught.from_words
    frames = [shade("red", 0), shade("blue", 0), GREY]
    assert labels(classify(frames, "--cloud", "yard-cloud.bundle")) == ["red", "Sky", "nothing"]
    assert labels(classify(frames)) == ["unknown"] * 3


def test_the_worker_s_int8_network_gives_the_embeddings_of_its_source(teach, models, tmp_path):
    import torch
    from transformers import AutoModel

    teach("red")
    bundle = open_bundle(tmp_path / "yard-cloud.bundle")
    assert b"MatMulInteger" in bundle.graphs[0]
    frames = [scene((1, 0, 0), 0), scene((0, 1, 1), 1), GREY]
    pixels = torch.from_numpy(np.stack([bundle.manifest.input.decode(data) for data in frames])).permute(0, 3, 1, 2)
    wanted = AutoModel.from_pretrained(models / "siglip").get_image_features(pixels / 127.5 - 1).pooler_output
    wanted = torch.nn.functional.normalize(wanted).detach().numpy()
    assert (Runner(bundle).outputs(frames)[-1].embedding * wanted).sum(axis=1).min() > 0.99
    assert_same_on_oldest_runtime(bundle, open_bundle(tmp_path / "yard.bundle"))


def test_other_words_reuse_the_networks_and_a_damaged_cache_is_made_again(teach, tmp_path):
    teach("red")
    first = open_bundle(tmp_path / "yard-cloud.bundle")
    assert "Exporting" not in teach("green", "yellow").stderr
    second = open_bundle(tmp_path / "yard-cloud.bundle")
    assert second.graphs == first.graphs
    assert second.hash != first.hash
    for file in cache_folder().iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert "Exporting" in teach("red").stderr
    assert open_bundle(tmp_path / "yard-cloud.bundle").graphs == first.graphs


def test_examples_give_a_gateway_that_answers_alone_and_knows_what_it_has_not_seen(teach, classify, parts):
    (parts / "good" / "cut.jpg").write_bytes(scene((0, 1, 0), 0)[:300])
    done = teach("--examples", parts)
    assert "cut.jpg" in done.stderr
    assert "the gateway alone  100% (" in done.stdout
    assert "The cloud model is no better" in done.stdout
    frames = [scene((0, 1, 0), 50), scene((1, 0, 0), 51), scene((0, 0, 1), 52)]
    for options in [(), ("--cloud", "yard-cloud.bundle")]:
        results = classify(frames, *options)
        assert labels(results) == ["good", "bad", "unknown"]
        assert [result.get("unfamiliar", False) for result in results] == [False, False, True]
    assert [result["decided_by"] for result in results] == ["edge", "edge", "cloud"]


def test_whole_frames_teach_a_pipeline_that_has_a_region(teach, classify, tmp_path):
    def beside_blue(colour, seed):
        whole = Image.new("RGB", (480, 240), "blue")
        whole.paste(opened(scene(colour, seed)))
        return saved(whole)

    colours, region = {"good": (0, 1, 0), "bad": (1, 0, 0)}, ("--region", "0,0,0.45,1")
    examples = {label: [beside_blue(colour, seed) for seed in range(12)] for label, colour in colours.items()}
    teach("--examples", save_examples(tmp_path / "frames", examples), *region)
    assert labels(classify([beside_blue(colour, 50) for colour in colours.values()], *region)) == ["good", "bad"]


def test_whole_frames_teach_a_pipeline_that_ignores_a_part(teach, classify, tmp_path):
    def beside_sign(colour, sign, seed):
        whole = Image.new("RGB", (480, 240), sign)
        whole.paste(opened(scene(colour, seed)))
        return saved(whole)

    # What is ignored would give the opposite answer.
    looks, ignore = {"good": ((0, 1, 0), "red"), "bad": ((1, 0, 0), "lime")}, ("--ignore", "0.3,0,1,1")
    examples = {label: [beside_sign(*look, seed) for seed in range(12)] for label, look in looks.items()}
    teach("--examples", save_examples(tmp_path / "frames", examples), *ignore)
    later = {label: [beside_sign(*look, 50)] for label, look in looks.items()}
    assert labels(classify([*later["good"], *later["bad"]], "--look", "frames", *ignore)) == ["good", "bad"]
    run("evaluate", "yard.bundle", save_examples(tmp_path / "later", later), *ignore, "--decisions", "later.jsonl")
    assert labels(map(json.loads, (tmp_path / "later.jsonl").read_text().splitlines())) == ["bad", "good"]


def test_a_class_folder_with_no_usable_example_is_named(teach, parts):
    save_examples(parts, {"dented": [], "rusty": [GREY[:60]]})
    printed = teach("--examples", parts).stderr
    assert all(f"{parts / name}: no usable example" in printed for name in ("dented", "rusty"))


def test_words_and_enough_examples_of_each_class_rest_on_the_examples(teach, classify, parts, tmp_path):
    teach("good", "bad", "--examples", parts)
    manifest = open_bundle(tmp_path / "yard.bundle").manifest
    assert (manifest.labels, manifest.taught.from_words) == (("good", "bad", "nothing"), False)
    assert labels(classify([scene((0, 1, 0), 50), scene((1, 0, 0), 51)])) == ["good", "bad"]


def test_examples_of_visitors_without_the_empty_scene_leave_the_words_to_decide(teach, classify, parts):
    assert "an empty scene will get one of the other classes" in teach("good", "bad", "--examples", parts).stdout
    (parts / "good").rename(parts / "fox")
    assert "The words decide" in teach("fox", "bad", "--examples", parts).stdout
    assert labels(classify([GREY])) == ["unknown"]


def test_one_example_corrects_the_words_only_for_pictures_like_it(teach, classify, tmp_path):
    frames = [YELLOW, shade("red", 0), GREY]
    teach("red", "yellow", "--examples", save_examples(tmp_path / "wrong", {"Nothing": [YELLOW]}))
    assert labels(classify(frames, "--cloud", "yard-cloud.bundle")) == ["nothing", "red", "nothing"]


def test_evaluate_streams_the_pictures_that_it_was_not_taught_from(teach, parts):
    teach("--examples", parts)
    for at, colour in enumerate([(0, 1, 0), (0, 1, 0), (0, 1, 0), (0, 0, 1)]):
        (parts / "good" / f"new-{at}.jpg").write_bytes(scene(colour, 50 + at))
    options = ("--cloud", "yard-cloud.bundle", "--json", "--report", "report.html")
    figures = json.loads(run("evaluate", "yard.bundle", parts, *options).stdout)
    shares = [figures[name] for name in ("accuracy", "offload_share", "unfamiliar_share")]
    assert (figures["samples"], shares) == (4, [0.75, 0.25, 0.25])
    page = " ".join(re.sub("<[^>]*>", " ", Path("report.html").read_text()).split())
    assert all(text in page for text in ("Accuracy 75.0%", "good 4 75.0% 25.0%", "good unknown 1"))


def test_a_taught_bundle_is_not_calibrated(teach, parts):
    teach("red")
    with pytest.raises(OfframpError, match="needs no calibration"):
        run("calibrate", "yard.bundle", parts, "--cloud", "yard-cloud.bundle")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ((), "say what to look for"),
        (("red", "RED"), "given twice"),
        (("red,green",), "put spaces between classes"),
        (("person", "intruder"), "look the same to the model"),
        (("red=",), "no phrase"),
        (("=red",), "cannot name a class"),
        (("Unknown",), "another name"),
        (("nothing",), "only one class"),
        (("red", "--cloud-model", "./missing"), "neither a folder nor"),
        (("red", "--cloud-model", "."), "is not a SigLIP"),
        (("red", "--network", "."), "is not a convolutional network"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(teach, tmp_path, words, complaint):
    with pytest.raises(OfframpError, match=complaint):
        teach(*words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [("teach", "red"), ("train", ".", "--input", "image"), ("import", "model.onnx")])
def test_a_file_that_is_no_bundle_is_not_replaced(command):
    Path("labels.csv").write_text("file,label")
    with pytest.raises(OfframpError, match="not a bundle"):
        run(*command, "-o", "labels.csv")
    assert Path("labels.csv").read_text() == "file,label"


def test_a_class_with_too_few_examples_is_named(teach, parts):
    (parts / "odd").mkdir()
    shutil.copy(parts / "good" / "0.jpg", parts / "odd")
    with pytest.raises(OfframpError, match='"odd" has too few examples'):
        teach("--examples", parts)
