import signal

import numpy as np
import pytest
import timm
import torch
from click.testing import CliRunner
from PIL import Image

from gateway.errors import OfframpError, UsageError
from gateway.model.bundle import FINGERPRINT_BYTES, fingerprint, open_bundle
from gateway.model.ladder import normal_rule
from gateway.model.runner import Runner
from offramp.commands.train import command
from offramp.export.int8 import quantised
from offramp.kinds.image import recipe as image
from offramp.kinds.image.augment import shifted
from offramp.kinds.image.backbone import with_exits
from offramp.train import loop
from rig.models import COLOURS, colour_bundle, frame
from rig.oldest_runtime import assert_same_on_oldest_runtime

torch.set_num_threads(1)


def photograph(folder, counts, side=16, seed=0):
    """Blotchy frames, each with a cast of its folder's colour."""
    random = np.random.default_rng(seed)
    for label, count in counts.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 140, (4, 4, 3), np.uint8).repeat(side // 4, 0).repeat(side // 4, 1)
            pixels[..., COLOURS.index(label)] += 100
            Image.fromarray(pixels).save(folder / label / f"{number}.png")
    return folder


@pytest.fixture
def data(tmp_path):
    return photograph(tmp_path / "data", dict.fromkeys(COLOURS, 40))


def words(data, output, *options, epochs=12):
    return [str(word) for word in (data, "--input", "image", "-o", output, "--epochs", epochs, "--no-int8", *options)]


def train(data, output, *options, epochs=12):
    result = CliRunner().invoke(command, words(data, output, *options, epochs=epochs), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return open_bundle(output), result.output


def recall(bundle, folder, label):
    frames = [file.read_bytes() for file in (folder / label).iterdir()]
    answers = Runner(bundle).climb(frames, normal_rule(bundle.manifest))
    return np.mean([bundle.manifest.labels[answer.probabilities.argmax()] == label for answer in answers])


def test_a_folder_becomes_a_calibrated_ladder_that_knows_new_frames(data, tmp_path):
    (data / "red" / "cut.png").write_bytes(frame("red")[:40])
    (data / "red" / "notes.txt").write_text("bring a ladder")
    bundle, said = train(data, tmp_path / "door.bundle", epochs=30)
    assert "cut.png" in said and "notes.txt" in said
    assert (bundle.manifest.name, len(bundle.graphs)) == ("door", 3)
    held_out = bundle.manifest.calibration.samples
    assert 21 <= held_out <= 27
    assert len(bundle.trained_on) == (120 - held_out) * FINGERPRINT_BYTES
    assert sum(fingerprint(file.read_bytes()) in bundle.trained_on for file in data.glob("*/*")) == 120 - held_out
    fresh = photograph(tmp_path / "fresh", dict.fromkeys(COLOURS, 10), seed=1)
    assert [recall(bundle, fresh, label) for label in COLOURS] == [1, 1, 1]
    frames = [*(file.read_bytes() for file in fresh.glob("*/*")), frame("white")]
    *known, stranger = Runner(bundle).climb(frames, normal_rule(bundle.manifest))
    assert not any(answer.unfamiliar for answer in known)
    assert (stranger.unfamiliar, stranger.sure) == (True, False)
    assert not list(tmp_path.glob("*checkpoint*"))
    assert_same_on_oldest_runtime(bundle, quantised(bundle, [file.read_bytes() for file in fresh.glob("*/*")]))


def test_thermal_frames_that_use_few_of_their_65536_values_are_told_apart(tmp_path):
    random = np.random.default_rng(0)
    for label, warmth in (("empty", 0), ("warm", 100)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(40):
            counts = random.normal(7950, 5, (4, 4)).repeat(4, 0).repeat(4, 1)  # all within one step of 256
            counts[number % 8 :][:6, 5:11] += warmth
            Image.fromarray(counts.astype(np.uint16)).save(tmp_path / "data" / label / f"{number}.png")
    bundle, _ = train(tmp_path / "data", tmp_path / "x.bundle")
    assert min(recall(bundle, tmp_path / "data", label) for label in ("empty", "warm")) > 0.9


def test_an_interrupted_run_resumes_and_ends_where_an_unbroken_one_does(data, tmp_path, monkeypatch):
    unbroken, _ = train(data, tmp_path / "a.bundle")
    assert train(data, tmp_path / "seeded.bundle", "--seed", 1)[0].hash != unbroken.hash
    steps = []

    def interrupting(batch, flip):
        steps.append(1)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGINT)
        return shifted(batch, flip)

    monkeypatch.setattr(image, "shifted", interrupting)
    with pytest.raises(OfframpError, match="same command again"):
        train(data, tmp_path / "b.bundle")
    left = (tmp_path / "b.bundle.checkpoint").read_bytes()
    resumed, said = train(data, tmp_path / "b.bundle")
    assert "after step 5" in said and "steps: 7 of 7" in said
    assert resumed.hash == unbroken.hash

    (tmp_path / "b.bundle.checkpoint").write_bytes(left)
    assert "other data or options" in train(data, tmp_path / "b.bundle", epochs=1)[1]
    (tmp_path / "b.bundle.checkpoint").write_bytes(left[:1000])
    assert "damaged" in train(data, tmp_path / "b.bundle", epochs=1)[1]


def test_a_teacher_alone_can_teach_from_unlabelled_frames(data, tmp_path):
    loose = tmp_path / "loose"
    loose.mkdir()
    for file in data.glob("*/*"):
        (loose / f"{fingerprint(file.read_bytes()).hex()}.png").write_bytes(file.read_bytes())
    colour_bundle("large").save(tmp_path / "large.bundle")
    bundle, _ = train(loose, tmp_path / "x.bundle", "--teacher", tmp_path / "large.bundle", epochs=30)
    assert bundle.manifest.labels == COLOURS
    assert (bundle.manifest.cloud.name, bundle.manifest.calibration.labelled) == ("large", False)
    assert [recall(bundle, data, label) for label in COLOURS] == [1, 1, 1]
    with pytest.raises(OfframpError, match="no sample has a label"):
        train(loose, tmp_path / "y.bundle")


def test_a_student_is_calibrated_on_what_its_teacher_never_saw(data, tmp_path):
    teacher, _ = train(data, tmp_path / "large.bundle", "--no-exits", epochs=1)
    assert len(teacher.graphs) == 1
    student, _ = train(data, tmp_path / "x.bundle", "--teacher", tmp_path / "large.bundle", "--hold-out", 0.4, epochs=1)
    assert student.trained_on == teacher.trained_on
    assert student.manifest.calibration.samples == teacher.manifest.calibration.samples


def test_rare_classes_are_drawn_more_often_and_level_ones_once_each():
    def drawn(classes, balance):
        lessons = loop.Lessons(np.arange(len(classes)), np.zeros(len(classes)), np.array(classes))
        return loop.draw(lessons, balance, np.random.default_rng(0))

    assert sorted(drawn([0, 1, 2] * 50, 0.5)) == list(range(150))
    assert (drawn([0] * 900 + [1] * 100, 0.5) >= 900).sum() == 250
    assert (drawn([0] * 900 + [1] * 100, 1) >= 900).sum() == 500


@pytest.mark.parametrize(
    ("counts", "message"),
    [({"red": 40}, "two classes"), ({"red": 4, "blue": 4}, "calibration needs")],
)
def test_too_little_data_is_refused_before_training(tmp_path, counts, message):
    with pytest.raises(OfframpError, match=message):
        train(photograph(tmp_path / "few", counts), tmp_path / "x.bundle")
    assert not list(tmp_path.glob("x.*"))


def test_a_teacher_must_know_the_classes(data, tmp_path):
    colour_bundle(labels=("red", "green", "cyan")).save(tmp_path / "large.bundle")
    with pytest.raises(UsageError, match=r'--teacher .*"blue"'):
        train(data, tmp_path / "x.bundle", "--teacher", tmp_path / "large.bundle")


def test_larger_frames_fine_tune_mobilenet_on_the_whole_frame(tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, exportable=True))
    data = photograph(tmp_path / "data", dict.fromkeys(COLOURS, 12), side=64)
    bundle, said = train(data, tmp_path / "x.bundle", epochs=1)
    spec = bundle.manifest.input
    assert "mobilenetv3_small_100" in said
    assert (len(bundle.graphs), spec.width, spec.fit) == (3, 128, "squash")
    assert_same_on_oldest_runtime(bundle)


@pytest.mark.parametrize("name", ["resnet10t", "efficientnet_lite0", "convnext_atto", "regnety_002", "mobilenetv2_050"])
def test_a_backbone_in_segments_computes_what_it_did_whole(name):
    model = timm.create_model(name, num_classes=0).eval()
    frames = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    wanted = model(((torch.from_numpy(frames) / 255 - mean) / deviation).permute(0, 3, 1, 2))
    network = with_exits(model, True, 5, frames).eval()
    assert [logits.shape for logits in network(torch.from_numpy(frames))] == [(2, 5)] * 3
    assert torch.allclose(torch.nn.Sequential(*network.segments)(torch.from_numpy(frames)), wanted, atol=1e-4)
