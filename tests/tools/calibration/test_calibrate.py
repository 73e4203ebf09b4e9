"""`calibrate` and `evaluate`, on real files and models."""

import contextlib
import dataclasses
import io
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from gateway.errors import OfframpError, UsageError
from gateway.inputs.sample import Copy
from gateway.inputs.sensor.spec import SensorInput
from gateway.model.bundle import Bundle, fingerprint, open_bundle
from gateway.model.ladder import normal_rule
from gateway.model.manifest import ALWAYS_LEAVE, Calibration, CloudRung, Plan
from gateway.model.route import route_to
from gateway.model.runner import Runner
from gateway.mqtt.requests import HEADER_BYTES
from gateway.settings.pipeline import PipelineSettings
from offramp import cli
from offramp.calibration.calibrate import cloud_model
from offramp.calibration.int8 import Quantised, try_int8
from offramp.calibration.scoring import Scorer, check_pair, label_indices
from offramp.data.example import Example
from offramp.data.framing import AS_STORED, Framing
from offramp.data.labels import read_labels
from offramp.evaluation.subjects import read_scores
from offramp.kinds import read_data
from rig.logits import made_scores
from rig.models import COLOURS, colour_bundle, frame, meter_bundle
from rig.site import offramp, wait_for

BLURRED = [[10, 2, 0], [0, 9, 2], [2, 0, 11]]  # right unless two colours are close


def run(*arguments):
    return CliRunner().invoke(cli.offramp, list(map(str, arguments)), catch_exceptions=False)


def evaluated(*arguments):
    return json.loads(run("evaluate", *arguments, "--json").stdout)


def write_frames(folder, count=150, names=COLOURS, encode=frame):
    for at, colour in enumerate(np.random.default_rng(0).integers(30, 226, (count, 3)).tolist()):
        file = folder / names[np.argmax(colour)] / f"{at}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encode(tuple(colour)))


def grainy(colour):
    """A frame that is large as it is, and small as a copy."""
    pixels = np.random.default_rng(colour).integers(-30, 30, (64, 64, 3)) + colour
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_bundle(weights=BLURRED).save(tmp_path / "small.bundle")
    colour_bundle("large", 40 * np.eye(3)).save(tmp_path / "large.bundle")
    return tmp_path


@pytest.fixture
def data(folder):
    write_frames(folder / "data")
    return folder / "data"


def test_the_command_writes_plans_that_come_close_to_the_cloud_for_fewer_offloads(folder, data):
    done = offramp("calibrate", "small.bundle", data, "--cloud", "large.bundle", "-o", "out.bundle", "--no-int8")
    assert done.returncode == 0
    assert "Scoring: 150 of 150" in done.stderr
    assert "ECE after" in done.stdout
    assert open_bundle(folder / "out.bundle").manifest.cloud.hash == open_bundle(folder / "large.bundle").hash
    figures = evaluated("out.bundle", data, "--cloud", "large.bundle")
    assert figures["edge_accuracy"] < 0.95 < 0.98 < figures["accuracy"]
    assert figures["offload_share"] < 0.7


def test_evaluate_predicts_the_runners_decisions_on_a_ladder(folder, data):
    first, second = (
        colour_bundle(weights=[[9, 4, 0], [0, 9, 4], [4, 0, 9]]),
        colour_bundle(weights=np.transpose(BLURRED)),
    )
    ladder = Bundle(replace(first.manifest, rungs=first.manifest.rungs * 2), first.graphs + second.graphs)
    ladder.save(folder / "ladder.bundle")
    run("calibrate", "ladder.bundle", data, "--cloud", "large.bundle", "--offload-share", 0.2)
    run("evaluate", "ladder.bundle", data, "--cloud", "large.bundle", "--decisions", "decisions.jsonl")
    predicted = [json.loads(line) for line in (folder / "decisions.jsonl").read_text().splitlines()]
    bundle = open_bundle(folder / "ladder.bundle")
    answers = Runner(bundle).climb(
        [(folder / each["file"]).read_bytes() for each in predicted], normal_rule(bundle.manifest)
    )
    assert [(each.exit, each.sure) for each in answers] == [(e["exit"], e["decided_by"] == "edge") for e in predicted]
    assert sum(each["decided_by"] == "cloud" for each in predicted) == 30


def test_a_small_copy_is_added_where_it_saves_bytes(folder):
    write_frames(folder / "data", 60, encode=grainy)
    run("calibrate", "small.bundle", "data", "--cloud", "large.bundle", "-o", "copy.bundle", "--tolerance", 2)
    copy, original = open_bundle(folder / "copy.bundle").manifest.cloud.rungs
    assert (copy.copy is not None, original.copy, original.blend) == (True, None, 0)
    figures = evaluated("copy.bundle", "data", "--cloud", "large.bundle")
    assert figures["sent_bytes"] < 0.7 * figures["offload_share"] * figures["all_cloud_sent_bytes"]


def test_a_live_gateway_decides_and_sends_what_evaluate_predicts(folder, site, broker, probe):
    write_frames(folder / "data", 40, encode=grainy)
    small, large = open_bundle(folder / "small.bundle"), open_bundle(folder / "large.bundle")
    rungs = (*(CloudRung(temperature=2, blend=0.4, copy=Copy("jpeg", quality)) for quality in (30, 70)), CloudRung())
    calibration = Calibration((Plan((0.8, 0.9, 0.8, ALWAYS_LEAVE), 1, 0, 0, 0),), 0, 40)
    manifest = replace(small.manifest, cloud=replace(cloud_model(large), rungs=rungs), calibration=calibration)
    Bundle(manifest, small.graphs).save(folder / "door.bundle")
    site.worker(broker, [folder / "large.bundle"])
    site.gateway(broker, '[pipelines.door]\ntopics = ["camera"]\nbundle = "door.bundle"\naudit = 0')
    run("evaluate", "door.bundle", "data", "--cloud", "large.bundle", "--decisions", "decisions.jsonl")
    predicted = [json.loads(line) for line in (folder / "decisions.jsonl").read_text().splitlines()]
    assert {each["rung"] for each in predicted} == {1, 2, 3, 4}
    wait_for(lambda: probe.status().get("online") and probe.status("w", "worker").get("online"))
    for each in predicted:
        probe.send("camera", (folder / each["file"]).read_bytes(), id=each["file"])
        result = probe.result(id=each["file"], final=True)
        assert (result["label"], result["decided_by"]) == (each["label"], each["decided_by"])
    requests = [len(message.payload) for message in probe.on("offramp/cloud/#") if len(message.payload) > 100]
    assert len(requests) == sum(each["rung"] - 1 for each in predicted)
    assert sum(requests) - HEADER_BYTES * len(requests) == sum(each["sent_bytes"] for each in predicted)


def test_no_copy_is_added_where_the_originals_are_as_small(folder, data):
    run("calibrate", "small.bundle", data, "--cloud", "large.bundle")
    assert len(open_bundle(folder / "small.bundle").manifest.cloud.rungs) == 1


def test_a_bad_file_is_named_and_skipped(folder, data):
    (data / "red" / "cut.png").write_bytes(grainy((200, 40, 40))[:500])
    done = run("calibrate", "small.bundle", data)
    assert "cut.png" in done.stderr
    assert open_bundle(folder / "small.bundle").manifest.calibration.samples == 150


@pytest.mark.parametrize("name", ["small.bundle", "large.bundle"])
def test_samples_that_either_model_was_trained_on_are_left_out(folder, data, name):
    seen = b"".join(fingerprint(file.read_bytes()) for file in sorted(data.glob("*/*"))[::3])
    dataclasses.replace(open_bundle(folder / name), trained_on=seen).save(folder / name)
    assert "Left out 50" in run("calibrate", "small.bundle", data, "--cloud", "large.bundle").stdout
    assert evaluated("small.bundle", data, "--cloud", "large.bundle")["samples"] == 100


def test_a_sample_that_a_gateway_would_refuse_is_skipped_for_a_trained_bundle_too(folder, data):
    bundle = dataclasses.replace(open_bundle(folder / "small.bundle"), trained_on=fingerprint(b"other"))
    examples = [Example(file) for file in sorted(data.glob("*/*"))[:3]] + [Example(data, fault="it holds NaN")]
    assert Scorer(bundle).score(examples).notes == ("Left out 1 of the samples: they could not be read.",)


def test_an_accent_is_the_same_however_it_is_spelt(folder):
    composed, decomposed = "h\u00e9ron", "he\u0301ron"
    examples = [Example(folder, composed), Example(folder, decomposed)]
    assert label_indices(examples, read_labels(f"fox,{decomposed}")).tolist() == [1, 1]


def test_labels_may_be_indices(folder, data):
    write_frames(folder / "numbered", names=("0", "1", "2"))
    assert evaluated("small.bundle", "numbered")["accuracy"] == evaluated("small.bundle", data)["accuracy"]


def test_an_unknown_label_is_named_with_the_nearest_class(folder):
    write_frames(folder / "data", 12, ("red", "Greeen", "blue"))
    with pytest.raises(UsageError, match=r'"Greeen" is not a class of the model; did you mean "green"\?'):
        run("calibrate", "small.bundle", "data")


def test_a_cloud_model_with_other_labels_is_refused(folder, data):
    colour_bundle("other", labels=("red", "blue", "green")).save(folder / "other.bundle")
    with pytest.raises(UsageError, match='class 1 is "blue", not "green"'):
        run("calibrate", "small.bundle", data, "--cloud", "other.bundle")


def test_unlabelled_frames_are_calibrated_for_agreement(folder):
    write_frames(folder / "data", names=("", "", ""))
    for command in (("calibrate", "--plans"), ("evaluate", "--report", "page.html")):
        printed = run(*command, "small.bundle", "data", "--cloud", "large.bundle").stdout
        assert "agreement" in printed and "accura" not in printed.lower()
    assert "accura" not in (folder / "page.html").read_text().lower()
    figures = evaluated("small.bundle", "data", "--cloud", "large.bundle")
    assert (figures["labelled"], figures["cloud_accuracy"]) == (False, 1)
    assert figures["accuracy"] > 0.98


def test_calibrate_begins_with_a_verdict_and_what_a_day_will_send(data):
    lines = run("calibrate", "small.bundle", data, "--cloud", "large.bundle", "--per-day", 1e6).stdout.splitlines()
    assert lines[0].startswith("Worth deploying: it is right on")
    sent, everything = map(float, re.findall(r"([\d.]+) MB", next(line for line in lines if "a day" in line)))
    assert everything == pytest.approx(np.mean([file.stat().st_size for file in data.glob("*/*")]), abs=0.1)
    assert 0 < sent < 0.8 * everything


def test_models_that_hardly_ever_agree_are_not_worth_deploying(folder):
    colour_bundle(weights=np.roll(BLURRED, 1, axis=1)).save(folder / "small.bundle")
    write_frames(folder / "data", names=("", "", ""))
    first, advice, *_ = run("calibrate", "small.bundle", "data", "--cloud", "large.bundle").stdout.splitlines()
    assert re.match(r"Not worth deploying.* of the samples go to the cloud.* agrees with the cloud's on \d\.\d%", first)
    assert "offramp teach" in advice


def test_a_model_that_only_guesses_is_not_worth_deploying(folder, data):
    colour_bundle(weights=np.ones((3, 3))).save(folder / "small.bundle")
    assert re.match("Not worth deploying.* guessing would get 33.3%", run("calibrate", "small.bundle", data).stdout)


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_a_headline_does_not_rest_on_some_classes_only(data, command):
    shutil.rmtree(data / "blue")
    first, advice, *rest = run(command, "large.bundle", data).stdout.splitlines()
    assert first.startswith("Too early to say: DATA has only 2 of the 3 classes") and "%" not in first
    assert '"blue"' in advice
    assert next(line for line in rest if line.startswith("  accuracy")).endswith("on only 2 of the 3 classes")
    assert evaluated("large.bundle", data)["missing_classes"] == ["blue"]


def test_classes_with_too_few_examples_are_named(data):
    for file in sorted(data.glob("blue/*"))[3:]:
        file.unlink()
    assert "recall of: blue (3)." in run("calibrate", "small.bundle", data).stdout


def test_too_little_data_is_said_to_be_so(folder, data):
    assert (
        "Too little data"
        in run("calibrate", "small.bundle", data, "--cloud", "large.bundle", "--guarantee", 0.9).stdout
    )
    write_frames(folder / "few", 4)
    with pytest.raises(OfframpError, match="at least 10 samples"):
        run("calibrate", "large.bundle", "few")


def test_calibrating_again_without_the_cloud_does_not_quietly_end_offloading(data):
    run("calibrate", "small.bundle", data, "--cloud", "large.bundle")
    with pytest.raises(UsageError, match="calibrated against large"):
        run("calibrate", "small.bundle", data)
    assert evaluated("small.bundle", data)["cloud_accuracy"] is None


def test_both_models_see_only_the_region(folder):
    def beside_red(colour):
        image, file = Image.new("RGB", (64, 48), "red"), io.BytesIO()
        image.paste(colour, (0, 0, 32, 48))
        image.save(file, "PNG")
        return file.getvalue()

    write_frames(folder / "data", 60, encode=beside_red)
    assert evaluated("small.bundle", "data", "--cloud", "large.bundle")["cloud_accuracy"] < 0.6
    inside = evaluated("small.bundle", "data", "--cloud", "large.bundle", "--region", "0,0,0.25,1")
    assert inside["cloud_accuracy"] > 0.9
    assert inside["edge_accuracy"] > 0.8


def test_a_threshold_by_hand_is_the_papers_rule(data):
    run("calibrate", "small.bundle", data, "--cloud", "large.bundle")
    figures = evaluated("small.bundle", data, "--cloud", "large.bundle", "--threshold", 0.4)
    paper = figures["baselines"]["calibrated_margin"]["at_threshold"][3]
    assert (0.4, figures["accuracy"], figures["offload_share"]) == (
        paper["threshold"],
        paper["accuracy"],
        paper["offload_share"],
    )


def test_saved_scores_give_the_temperature_and_a_curve_from_edge_to_cloud():
    scores = made_scores(2000, (1.5, 3), overconfidence=2)
    np.savez("s.npz", edge=scores.rungs[0].logits, cloud=scores.rungs[1].logits, labels=scores.labels)
    figures = evaluated("--scores", "s.npz")
    assert figures["temperature"] == pytest.approx(2, rel=0.1)
    assert figures["ece_after"] < figures["ece_before"] / 2
    assert [point["offload_share"] for point in figures["curve"]] == [step / 100 for step in range(101)]
    ends = [figures["curve"][at]["accuracy"] for at in (0, -1)]
    assert ends == pytest.approx([figures["edge_accuracy"], figures["cloud_accuracy"]])
    assert evaluated("--scores", "s.npz", "--temperature", 1)["ece_after"] == figures["ece_before"]
    assert "uncalibrated margin" in run("evaluate", "--scores", "s.npz", "--report", "s.html").stdout


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"cloud": np.eye(3)}, 'no array "edge"'),
        ({"edge": np.eye(3), "cloud": np.eye(4)}, "shape"),
        ({"edge": np.eye(3), "cloud": np.eye(3), "labels": [1, 2, 3]}, "from 0 to 2"),
        ({"edge": np.full((3, 3), np.nan), "cloud": np.eye(3)}, "not finite in row 0"),
        ({"edge": np.array([{}]), "cloud": np.eye(3)}, "pickle"),
    ],
)
def test_wrong_saved_scores_get_one_line(folder, arrays, complaint):
    np.savez("s.npz", **arrays)
    with pytest.raises(UsageError, match=complaint):
        read_scores(folder / "s.npz")


def test_damaged_saved_scores_are_read_whole_or_refused(folder):
    np.savez_compressed("s.npz", edge=np.eye(3), cloud=np.eye(3), labels=[0, 1, 2])
    whole = (folder / "s.npz").read_bytes()

    @given(st.integers(0, len(whole) - 1), st.binary(max_size=3))
    def check(at, damage):
        (folder / "s.npz").write_bytes(whole[:at] + damage + whole[at + 1 :])
        with contextlib.suppress(UsageError):
            assert read_scores(folder / "s.npz").truth.tolist() == [0, 1, 2]

    check()


def test_the_report_stands_alone_and_keeps_labels_as_text(folder):
    labels = ("<img src=x>", '"onload="x', "R&D")
    colour_bundle("<script>", BLURRED, labels).save(folder / "small.bundle")
    colour_bundle("large", labels=labels).save(folder / "large.bundle")
    write_frames(folder / "data", 60, labels)
    run("calibrate", "small.bundle", "data", "--cloud", "large.bundle")
    run("evaluate", "small.bundle", "data", "--cloud", "large.bundle", "--report", "report.html")
    names, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: names.extend([tag, *dict(attributes)])
    parser.handle_data = text.append
    parser.feed((folder / "report.html").read_text())
    assert not {"script", "img", "src", "href", "onload"} & set(names)
    assert names.count("role") == 6
    assert {*labels, "Exits by class", "Commonest confusions"} <= set(text)


@pytest.mark.parametrize(
    ("weights", "cost_ms", "kept"), [(BLURRED, 0.5, True), (BLURRED, 1.0, False), (np.ones((3, 3)), 0.5, False)]
)
def test_int8_is_kept_only_where_it_is_faster_and_within_the_tolerance(
    folder, data, monkeypatch, weights, cost_ms, kept
):
    def costing(bundle, cost_ms):
        rungs = (replace(bundle.manifest.rungs[0], cost_ms=cost_ms),)
        return Bundle(replace(bundle.manifest, rungs=rungs), bundle.graphs)

    small, candidate = (
        costing(open_bundle(folder / "small.bundle"), 1.0),
        colour_bundle(weights=np.multiply(weights, 1.01)),
    )
    monkeypatch.setattr("offramp.export.int8.quantised", lambda *_: candidate)
    monkeypatch.setattr("offramp.calibration.int8.timed", lambda bundle, *_: costing(bundle, cost_ms))
    scored = Scorer(small).score(read_data(data, small.manifest.input))
    assert try_int8(small, scored, 0.01, AS_STORED).bundle.graphs == (candidate if kept else small).graphs


def test_calibrating_in_place_keeps_the_float_model_where_int8_replaces_it(folder, data, monkeypatch):
    def as_int8(bundle, scored, *_):
        return Quantised(colour_bundle(weights=np.multiply(BLURRED, 1.01)), scored.scores, ())

    monkeypatch.setattr("offramp.calibration.calibrate.try_int8", as_int8)
    before = (folder / "small.bundle").read_bytes()
    assert "small.bundle.float" in run("calibrate", "small.bundle", data).stdout
    assert (folder / "small.bundle.float").read_bytes() == before != (folder / "small.bundle").read_bytes()


@pytest.mark.parametrize(
    ("channels", "window", "fits"), [("XYZ", 8, True), ("012", 8, True), ("zyx", 8, False), ("xyz", 16, False)]
)
def test_a_cloud_model_must_read_a_sensor_window_as_the_gateway_sends_it(channels, window, fits):
    edge = meter_bundle(window=8)
    rung = replace(edge.manifest.rungs[0], input=SensorInput(tuple(channels), window))
    with contextlib.nullcontext() if fits else pytest.raises(UsageError, match="meter sends 8 of x, y, z"):
        check_pair(edge, Bundle(replace(edge.manifest, rungs=(rung,)), edge.graphs))


def test_the_cloud_is_scored_on_the_bytes_that_a_gateway_sends(tmp_path):
    """A thermal frame's region is encoded between the gateway's levels, and not the cloud's."""
    small, large = colour_bundle(), colour_bundle("large")
    (rung,) = small.manifest.rungs
    thermal = replace(rung, input=replace(rung.input, levels=(0, 4095)))
    small = dataclasses.replace(small, manifest=replace(small.manifest, rungs=(thermal,)))
    Image.fromarray(np.random.default_rng(0).integers(0, 4096, (48, 64), np.uint16)).save(file := tmp_path / "a.png")
    region = (0, 0, 0.5, 1)
    scored = Scorer(small, large, Framing(region)).score([Example(file)])
    route = route_to("large", small.manifest, PipelineSettings(bundle="any", region=region))
    assert scored.scores.rungs[-1].sent_bytes.tolist() == [len(route.payload(file.read_bytes(), 1, 2_000_000))]
