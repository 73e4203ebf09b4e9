"""Video files in classify, evaluate, calibrate and replay."""

import json
from dataclasses import replace

import msgspec
import pytest

from gateway.inputs.image.spec import ImageInput
from gateway.model.manifest import LocalRung
from offramp.video.files import is_video
from offramp.video.visits import Appearance, MarkedVisit, score
from rig.models import yard_bundle
from rig.site import offramp, wait_for
from rig.video import BLUE, RED, crossing, jpeg, write_video, yard


def two_visits(t):
    return yard(t, crossing(t, 2, 6) + crossing(t, 13, 17, BLUE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    (folder / "scenes").mkdir()
    write_video(folder / "scenes/gate.mp4", two_visits, 19, fps=5)
    write_video(folder / "scenes/Empty.mkv", yard, 3, fps=5)
    yard_bundle().save(folder / "yard.bundle")
    yard_bundle("large").save(folder / "large.bundle")
    return folder


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_classify_prints_an_event_for_each_visit(folder):
    events = lines(offramp("classify", "yard.bundle", "scenes", "--look", "motion", "--events", "--json", cwd=folder))
    assert [(event["file"], event["label"]) for event in events] == [
        ("scenes/gate.mp4", "red"),
        ("scenes/gate.mp4", "blue"),
    ]
    assert [event[key] for event in events for key in ("start_s", "end_s")] == pytest.approx(
        [2.6, 5.8, 13.6, 16.8], abs=0.5
    )


def test_a_video_whose_tags_are_not_utf_8_gives_the_same_results(folder, tmp_path):
    clean = (folder / "scenes/gate.mp4").read_bytes()
    assert b"VideoHandler" in clean  # the name of the track
    (tmp_path / "gate.mp4").write_bytes(clean.replace(b"VideoHandler", "Einfahrt Süd".encode("latin-1")))
    command = "classify", folder / "yard.bundle", "gate.mp4", "--look", "motion", "--events", "--json"
    events = lines(offramp(*command, cwd=tmp_path))
    assert len(events) == 2 and events == lines(offramp(*command, cwd=folder / "scenes"))


def test_classify_asks_the_cloud_about_crops_outside_what_is_ignored(folder):
    options = ["--look", "motion", "--threshold", "1", "--cloud", "large.bundle", "--ignore", "0,0,0.5,0,0.5,1,0,1"]
    results = lines(offramp("classify", "yard.bundle", "scenes/gate.mp4", *options, cwd=folder))
    assert {result["decided_by"] for result in results} == {"cloud"}
    assert min(result["box"][0] for result in results) >= 0.5 and results[0]["time_s"] >= 4


def test_classify_looks_at_pictures_as_one_stream_and_names_a_bad_file(folder, tmp_path):
    for n in range(12):
        (tmp_path / f"{n:02}.jpg").write_bytes(jpeg(yard(n, [(RED, 100, 50, 80, 80)] * (n >= 6))))
    (tmp_path / "cut.mp4").write_bytes((folder / "scenes/gate.mp4").read_bytes()[:3000])
    done = offramp("classify", folder / "yard.bundle", ".", "--look", "changes", cwd=tmp_path)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(result["file"], result["label"]) for result in results] == [("00.jpg", "nothing"), ("07.jpg", "red")]
    assert done.returncode == 1 and "cut.mp4: not a video, or a damaged one" in done.stderr


def test_evaluate_counts_visits_false_events_and_bytes(folder):
    visits = folder / "scenes/visits.csv"
    visits.write_text("scene,label,start_s,end_s,required\ngate,Red,2,6,1\nempty.mkv,green,1,2,\nempty,red,1,2,0\n")
    options = ["yard.bundle", "scenes", "--look", "motion", "--threshold", "1", "--cloud", "large.bundle"]
    (figures,) = lines(offramp("evaluate", *options, "--json", cwd=folder))
    assert [figures[key] for key in ("visits", "found", "events", "false_events", "events_per_visit")] == [
        2,
        1,
        2,
        1,
        1,
    ]
    assert figures["sent_bytes"] > 500 * figures["offloaded"] > 0
    text = offramp("evaluate", *options, cwd=folder).stdout
    assert text.startswith("Found 1 of 2 visits") and "Missed: green in Empty" in text and "False: blue in gate" in text
    visits.write_text("scene,label,start_s,end_s\ngates,red,2,6\n")
    assert 'the scene "gates" is not a video' in offramp("evaluate", *options, cwd=folder).stderr


def test_an_event_has_a_second_of_slack_against_being_false_but_none_for_finding():
    visits = [MarkedVisit("red", 10, 12, "gate", required=True), MarkedVisit("blue", 0, 5, "gate", required=False)]
    scored = score([Appearance("red", 12.5, 13), Appearance("red", 14, 15), Appearance("blue", 1, 2)], visits)
    assert (scored.visits, scored.missed, scored.false_events) == (1, visits[:1], [Appearance("red", 14, 15)])


def test_calibrate_takes_the_samples_of_a_video(folder, tmp_path):
    options = ["--cloud", "large.bundle", "--look", "frames", "--no-copies", "--no-int8", "-o", tmp_path / "new.bundle"]
    done = offramp("calibrate", "yard.bundle", "scenes/gate.mp4", *options, cwd=folder)
    assert done.returncode == 0 and "the video gives 95 samples" in done.stderr


def test_calibrate_and_evaluate_see_a_videos_whole_frame_as_a_camera_does_although_the_bundle_crops(tmp_path):
    for label, (sides, centre) in {"red": (RED, BLUE), "blue": (BLUE, RED)}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        things = [(sides, 0, 0, 320, 180), (centre, 100, 30, 120, 120)]
        write_video(tmp_path / "data" / label / "a.mp4", lambda t, things=things: yard(t, things), 8, fps=5)
    for name in ("small", "large"):
        bundle, rung = yard_bundle(name), LocalRung(input=ImageInput(16, 16, fit="crop", crop_share=0.5))
        replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, rungs=(rung,))).save(
            tmp_path / f"{name}.bundle"
        )
    options = ["small.bundle", "data", "--cloud", "large.bundle", "--look", "frames"]
    done = offramp("calibrate", *options, "--no-copies", "--no-int8", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (figures,) = lines(offramp("evaluate", *options, "--json", cwd=tmp_path))
    assert (figures["accuracy"], figures["cloud_accuracy"]) == (1, 1)


def test_replay_publishes_a_video_as_a_camera_would(folder, site, broker):
    probe = site.probe(broker, "cameras/#")
    done = offramp(
        "replay", folder / "scenes/Empty.mkv", "--topic", "cameras/+", "--broker", broker.url, "--rate", "100"
    )
    assert done.returncode == 0
    wait_for(lambda: len(probe.on("cameras/Empty")) == 15)
    assert probe.messages[0].payload.startswith(b"\xff\xd8")


@pytest.mark.parametrize("suffix", ["mov", "ts", "m2ts", "avi", "flv", "h264", "mpg"])
def test_a_video_is_known_by_its_content(tmp_path, suffix):
    assert is_video(write_video(tmp_path / f"a.{suffix}", yard, 0.1, fps=25).rename(tmp_path / "a"))
